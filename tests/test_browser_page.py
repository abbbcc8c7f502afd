"""scripts/browser.html in Chromium. A stand-in for transformers.js asks Python for each translation."""

from pathlib import Path

import pytest

from vanilla_transformer import Translator
from vanilla_transformer.sharing.onnx import _config

ROOT = Path(__file__).parents[1]
LIBRARY = "node_modules/@huggingface/transformers/dist/transformers.min.js"
STAND_IN = """
export const env = { backends: { onnx: { wasm: {} } } };
const file = async (name) => (await fetch(`model/${name}`)).json();
const tokenizer = (text) => ({ text, input_ids: { dims: [1, text.split(" ").length + 1] } });
Object.assign(tokenizer, { model_max_length: 40, batch_decode: (output) => [output.text] });
export const AutoTokenizer = { from_pretrained: () => file("tokenizer.json").then(() => tokenizer) };
export const AutoModelForSeq2SeqLM = {
  async from_pretrained() {
    const config = await file("config.json");
    async function generate(inputs) {
      const text = await window.answer(inputs.text), data = [...text.split(" "), config.eos_token_id];
      return { text, data: data.slice(0, inputs.max_new_tokens) };
    }
    return { config, generate };
  },
};
"""


class Site:
    """The page and the files beside it. The browser's requests are answered here, and reach no network."""

    def __init__(self, page, config):
        self.page, self.config, self.read = page, config, []
        page.route("**/*", self._serve)
        page.expose_function("answer", lambda text: self.read.append(text) or self.model(text))

    def _serve(self, route):
        match self.files.get(route.request.url.removeprefix("http://localhost/")):
            case None:
                route.fulfill(status=404, body="Not found")
            case dict() as content:
                route.fulfill(json=content)
            case content, kind:
                route.fulfill(body=content, content_type=kind)

    def open(self, model=lambda text: text.partition(" ")[2], files=None):
        """`model` makes a text of what it reads. By default it copies it, less the tag."""
        self.model = model
        self.files = {
            "": ((ROOT / "scripts/browser.html").read_text("utf-8"), "text/html"),
            LIBRARY: (STAND_IN, "text/javascript"),
            "model/config.json": self.config,
            "model/tokenizer.json": {},
        } | (files or {})
        self.page.goto("http://localhost/")
        self.page.wait_for_function("!document.getElementById('status').textContent.startsWith('Loading')")
        return self.page.text_content("#status")

    def translate(self, text, direction=0):
        """The translation, and its marked sentences."""
        self.read.clear()
        script = """async ([text, direction]) => {
            const $ = (id) => document.getElementById(id);
            [$("text").value, $("direction").selectedIndex] = [text, direction];
            await $("translate").onclick();
            return [$("translation").value, [...document.querySelectorAll("mark")].map((x) => x.textContent)];
        }"""
        return tuple(self.page.evaluate(script, [text, direction]))


@pytest.fixture(scope="module")
def translator():
    return Translator.from_pretrained(ROOT / "model_cards/everyday-en-de", device="cpu")


@pytest.fixture(scope="module")
def site(browser, translator):
    page, errors = browser.new_page(viewport={"width": 390, "height": 800}), []
    page.on("pageerror", lambda error: errors.append(error))
    yield Site(page, _config(translator.model))
    page.close()
    assert errors == []


@pytest.fixture(scope="module")
def greedy(translator):
    def model(text):
        inputs = translator.tokenizer([text], return_tensors="pt")
        (output,) = translator.model.generate(**inputs, num_beams=1, max_length=60)
        return translator.tokenizer.decode(output, skip_special_tokens=True)

    return model


def test_paragraphs_come_out_as_the_command_gives_them_with_one_beam(site, translator, greedy):
    site.open(greedy)
    for paragraph in [
        "This is Tom. That is Ann. She is 12. He is 14. They live in Boston.",
        "I need 1000000 dollars. My number is +49 30 1234567. Write to ann.lee@example.org, please.",
        "The address is https://example.com/a?b=1&c=2. Mr. Smith is here.\n\n  Open the file (main.py) now.",
    ]:
        (expected,) = translator.translate([paragraph], target="de", beams=1)
        assert site.translate(paragraph) == (expected, [])


@pytest.mark.parametrize(
    ("direction", "sentences"),
    [
        (0, "This is Tom. |That is Ann. |I am 12. |Bob is 14. |So am I. |Eve is too. |12 came."),
        (0, 'Mr. J. Smith came at 5 p.m. |He ran. |"Stop!" he said. |ok. |why?\n|A list\n|and more'),
        (0, "你好。|我们走！|好"),
        (1, "Am 3. Mai kommt Dr. Müller. |Er ist 12. |Max ist z. B. hier."),
    ],
)
def test_a_stop_ends_a_sentence_unless_it_is_an_abbreviations(site, direction, sentences):
    site.open()
    text = sentences.replace("|", "")
    assert site.translate(text, direction) == (text, [])
    assert [x.partition(" ")[2] for x in site.read] == [x.strip() for x in sentences.split("|")]


def test_whatever_is_not_a_word_is_set_aside_and_comes_back_as_text(site):
    site.open()
    for text, read in {
        "Call (555) 123-4567 or 030 1234567.": "Call ⟦0⟧ or ⟦1⟧.",
        'See "www.a.org/b_(c)?d=$&", or (a@b.org).': 'See "⟦0⟧", or (⟦1⟧).',
        "Hi {{name}}, run my_file.py for %d days 😀": "Hi ⟦0⟧, run ⟦1⟧ for ⟦2⟧ days ⟦3⟧",
        "A ⟦1⟧ and </s> and <img src=x onerror=alert(1)>": "A ⟦0⟧ and ⟦1⟧ and ⟦2⟧",
        "My 8-year-old's 3rd and/or 4th, e.g. at 221B": "My 8-year-old's 3rd and/or 4th, e.g. at ⟦0⟧",
        "我有1000000元。": "我有⟦0⟧元。",
    }.items():
        assert site.translate(text) == (text, []) and site.read == [f">>de<< {read}"]
    assert site.translate("https://example.com") == ("https://example.com", []) and site.read == []
    many = " and ".join(str(100 + n) for n in range(10))  # there are eight placeholders
    assert site.translate(many) == (many, []) and site.read[0].endswith("⟦7⟧ and 108 and 109")


@pytest.mark.parametrize(
    ("source", "written", "cause"),
    [
        ("Write to a@b.org now.", "Schreib mir doch jetzt.", "lost or changed “a@b.org”"),
        ("She is 12 now.", "Sie ist jetzt 120.", "lost or changed “12”"),
        ("I need 1000 now.", "Ich brauche ⟦0⟧ und ⟦0⟧.", "gained “1000”"),
        ("I need it now.", "Ich brauche ⟦6⟧ jetzt.", "gained “⟦6⟧”"),
        ("It costs $1,500.", "Es kostet ⟦0⟧.", "thousands in one language"),
        ("The dog runs and the cat sleeps.", "Der Hund.", "a part may be missing"),
        ("Go on.", "ja " * 60 + "ja", "length limit"),
    ],
    ids=["lost", "changed", "doubled", "invented", "separator", "short", "endless"],
)
def test_a_sentence_that_lost_something_is_marked(site, source, written, cause):
    site.open(lambda text: "Gut." if "Good" in text else written)
    translation, marked = site.translate(f"Good. {source} Good.")
    assert len(marked) == 1 and translation == f"Gut. {marked[0]} Gut."
    assert cause in site.page.text_content("#problems") and site.page.text_content("#status") != "Done."
    assert site.translate("Good.") == ("Gut.", []) and site.page.text_content("#status") == "Done."


@pytest.mark.parametrize("placeholders", [{}, {"placeholders": []}], ids=["older export", "none learnt"])
def test_without_placeholders_a_changed_number_is_marked(site, greedy, placeholders):
    config = {name: value for name, value in site.config.items() if name != "placeholders"} | placeholders
    site.open(greedy, {"model/config.json": config})
    translation, marked = site.translate("She is 12. I need 1000000 dollars.")
    assert len(marked) == 1 and translation == f"Sie ist 12. {marked[0]}" and "1000000" not in translation


def test_a_sentence_that_is_too_long_is_marked_and_the_rest_is_translated(site):
    site.open(lambda _: "Gut.")
    long = f"<img src=x> {'very ' * 40}{'long' * 40}."
    assert site.translate(f"Good. {long}\n\nGood.") == (f"Gut. {long}\n\nGut.", [long])
    assert "Divide it" in site.page.text_content("#problems") and site.page.locator("img").count() == 0
    assert site.page.evaluate("document.documentElement.scrollWidth") <= 390


@pytest.mark.parametrize(
    ("files", "cause", "remedy"),
    [
        ({"model/config.json": None}, "no model in model/", "--to onnx"),
        ({"model/config.json": {"model_type": "vanilla_transformer"}}, "not an export", "--to onnx"),
        ({"model/tokenizer.json": None}, "missing or damaged", "Export and install them again"),
        ({LIBRARY: None}, "library is missing", "npm install"),
    ],
)
def test_what_is_missing_is_named_with_its_remedy(site, files, cause, remedy):
    status = site.open(files=files)
    assert cause in status and remedy in status and site.page.is_disabled("#translate")
