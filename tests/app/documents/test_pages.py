"""Markdown and HTML as site generators and manuals have them."""

import pytest
from lxml import etree
from markdown_it import MarkdownIt
from stub_translation import dog, texts, translated, written

from vanilla_transformer.app.documents import read_document
from vanilla_transformer.data.directions import Direction

render = MarkdownIt().render


@pytest.mark.parametrize(
    "text",
    [
        "{{< highlight toml >}}\nthe cat\n\ncat = 1\n{{< /highlight >}}",
        "{% highlight ruby %}\nthe cat\n{% endhighlight %}",
        "- dog\n\n  {% codeblock %}\n  the cat\n\n  the cat\n  {% endcodeblock %}",
        '{{< file name="a" >}}\ncat = "big"\n[cat]\ncat: big\n{{< /file >}}',
        "{{< note >}}\nA dog runs.\n{{< /note >}}",
        "dog {{< highlight go >}}the cat{{< /highlight >}} dog",
        "Write `{{< highlight >}}`, dog.\n\ndog\n\nThen `{{< /highlight >}}`.".replace(
            "Write", "dog"
        ).replace("Then", "dog"),
        "import Tabs from '@theme/Tabs';\nimport cat from 'cat';",
        "export const Cat = () => (\n  <b>the cat</b>\n\n  cat\n);",
        "<Tabs values={[{label: 'the cat'}]}\n  big>\n\ndog\n\n</Tabs>",
        '[dog]({{< ref "the cat.md" >}}) and [dog]({{ site.cat }}/cat)'.replace(" and", ","),
        '!!! note "dog"\n\n    dog\n\n    - dog\n\n    ```\n    cat\n    ```\n\n    ??? tip\n        dog',
        '=== "dog"\n    dog\n\n        cat',
        ":::tip[dog]\ndog\n:::",
        "::: cat.cat\n    options: cat",
        "dog[^cat]\n\n[^cat]: dog\n    dog\n\n    dog",
        "dog\n:   dog\n\n    dog",
        "".join(f"{'  ' * depth}- dog\n" for depth in range(30)),
        '![dog](cat.png "dog")\n\n[![dog](cat.png)](cat "dog") <img alt="dog" src="cat.png">',
        '> <p title="dog"\n>    class="cat">dog</p>',
        "dog &#123;&#123; dog &#10;&#10; &lt;",
    ],
)
def test_code_is_kept_and_prose_is_translated(tmp_path, text):
    text = f"dog\n\n{text}\n\ndog\n"
    found = translated(written(tmp_path, "a.md", text), lambda x: dog(x).replace("cat", "Katze"))
    assert found == dog(text)


@pytest.mark.parametrize(
    "body", ["A dog runs.\n\nA dog sits.\n", "Note this: a dog\n\n# A dog\n", "# A dog\n\n- dog\n"]
)
def test_prose_between_two_rules_is_no_front_matter(tmp_path, body):
    text = f"---\n{body}\n---\n\ndog\n"
    assert translated(written(tmp_path, "a.md", text), dog) == dog(text)


def test_what_is_nested_too_deeply_is_counted(tmp_path, caplog):
    path = written(tmp_path, "a.md", ">" * 150 + " cat\n\ndog\n")
    assert [line for line, _ in read_document(path, "utf-8", Direction("en", "de")).left] == [1]
    assert "line 1: a text is left untranslated" in caplog.text and texts(path) == ["dog"]


def test_a_link_to_a_heading_still_leads_there(tmp_path):
    links = "[a](#the-black-dog) [b](#the-dog-1) [c](#x)"
    text = f"{links}\n\n# The *black* dog!\n\nThe dog\n---\n\n# The dog\n\n# X\n"
    written(tmp_path, "part/b.md", "[d](../a.md#a-dog-ä) [e](c.md#the-dog)")
    page = render(translated(written(tmp_path, "a.md", f"{text}\n## A dog Ä\n"), dog))
    headings = etree.HTML(page).xpath("//h1 | //h2")
    assert [x.xpath("string(a/@id)") for x in headings] == ["the-black-dog", "", "the-dog-1", "", "a-dog-ä"]


def test_a_page_for_hugo_gets_its_anchors_without_html(tmp_path):
    text = "{{< toc >}}\n\n[a](#the-dog) [b](#own)\n\n# The dog\n\n# Own dog {#own}\n"
    found = translated(written(tmp_path, "a.md", text), dog)
    assert found.endswith("# The Hund {#the-dog}\n\n# Own Hund {#own}\n")


@pytest.mark.parametrize(
    "text",
    ['<a href="x">\nblack\n</a> dog runs', "<!-- a --> <b>black</b> *dog*", "> <span>\n> black</span> dog"],
)
def test_an_html_block_stays_one_when_its_words_change_places(tmp_path, text):
    document = read_document(written(tmp_path, "a.md", text), "utf-8", Direction("en", "de"))
    found = document.write([["Der ", *unit.pieces] for unit in document.units])
    types = [[token.type for token in MarkdownIt().parse(each)] for each in (text, found)]
    assert "Der" in found and "html_block" in types[0] and types[0] == types[1]


@pytest.mark.parametrize(
    "text",
    [
        "<p>dog &#123;&#123; a &#125;&#125; dog &#x40; &#123;% &#60;</p>",
        "<p>dog&#160;dog &own; &#169;</p>",
        "<p>dog\xa0dog</p>",
        "{% highlight js %}\nif (a <b) the cat\n{% endhighlight %}<p>dog</p>",
        '<img alt="dog &quot;dog&quot;" src="cat">',
        '<p title=\'dog\'>dog <input placeholder="dog {{ cat }}" value="cat"></p>',
        '<meta name="description" content="dog"><link title="cat"><input type=submit value="dog">',
        '<p translate="no" title="cat"><img alt="cat"></p><textarea placeholder="dog">cat</textarea>',
        '<p>dog <i lang="fr">cat</i></p>',
    ],
)
def test_html_keeps_its_spelling_and_its_attributes_of_text_are_translated(tmp_path, text):
    found = translated(written(tmp_path, "a.html", text), lambda x: dog(x).replace("cat", "Katze"))
    assert found == dog(text)


def test_what_the_model_writes_is_no_template_and_stays_in_its_attribute(tmp_path):
    path = written(tmp_path, "a.xhtml", "<p title=dog>dog <img alt='dog'/></p>")
    new = "{{ a }} {% b \"c' \xa0<"
    found = translated(path, lambda text: new if "dog" in text else text)
    root = etree.fromstring(found)
    assert (
        root.text == root.get("title") == root[0].get("alt") == new
        and "{{" not in found
        and "{%" not in found
    )


@pytest.mark.parametrize(
    "target, tag, new",
    [
        ("de", '<html lang="en-US" xml:lang=en>', '<html lang="de" xml:lang=de>'),
        ("pt_BR", "<html lang='en' dir='ltr'>", "<html lang='pt-BR' dir='ltr'>"),
        ("ar", '<html lang="en">', '<html lang="ar" dir="rtl">'),
        ("he", '<html dir="ltr" lang="en">', '<html dir="rtl" lang="he">'),
        ("", '<html lang="en">', '<html lang="en">'),
    ],
)
def test_a_page_names_its_new_language(tmp_path, target, tag, new):
    assert translated(written(tmp_path, "a.html", f"{tag}<p>a</p>"), target=target) == f"{new}<p>a</p>"


def test_a_button_may_be_part_of_a_sentence(tmp_path):
    text = "Press <button>Save</button> or <my-key>Enter</my-key> now."
    assert texts(written(tmp_path, "a.html", f"<p>{text}</p>")) == [text]
