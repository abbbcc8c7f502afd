"""The page, in a real browser."""

import pytest
from asking import DE, EN

from vanilla_transformer import Translator
from vanilla_transformer.app.serving.corrections import open_corrections
from vanilla_transformer.data.directions import Direction

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
DROP = """([name, text]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([text], name));
    document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true, cancelable: true}));
}"""


@pytest.fixture
def page(browser, url):
    """On a phone. The test fails on any script error or dialog, and on a request to anywhere else."""
    page, problems = browser.new_page(viewport={"width": 390, "height": 800}), []
    for event in ("pageerror", "dialog"):
        page.on(event, lambda problem: problems.append(problem))
    page.on(
        "request",
        lambda x: x.url.removeprefix("blob:").startswith("http://127.0.0.1:") or problems.append(x.url),
    )
    page.goto(url)
    expect(page.locator("#trained")).to_have_text(": <i>samples</i>")
    yield page
    page.close()
    assert problems == []


def press(page, name):
    """Reach a control by Tab, and press Enter."""
    target = page.get_by_role("button", name=name).or_(page.get_by_role("link", name=name)).first
    target.wait_for()
    for _ in range(60):
        if target.evaluate("node => node === document.activeElement"):
            return page.keyboard.press("Enter")
        page.keyboard.press("Tab")
    pytest.fail(f"Tab does not reach {name}")


def downloaded(page):
    with page.expect_download() as download:
        press(page, "Download the translation")
    return download.value.suggested_filename, download.value.path().read_text("utf-8")


def test_typing_translates_marks_doubts_and_copies(page):
    markup = "<img src=x onerror=alert(1)>"
    page.fill("#input", f"{EN} Привет, мир.\n{markup} https://example.com/{'long' * 40}")
    expect(page.locator("#output mark")).to_have_count(1)
    text = page.text_content("#output")
    assert text.startswith(DE) and markup in text and DE not in page.text_content("#output mark")
    assert "unlike what the model knows" in page.text_content("#sentences") and page.is_disabled("#swap")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.click("#copy")
    expect(page.locator("#copy")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == text


def test_a_slow_old_answer_never_replaces_a_newer_one_and_errors_are_words(page):
    held = []
    page.route("**/translate", lambda route: held.append(route))
    for count, text in enumerate(["old", "new"], 1):
        page.fill("#input", text)
        while len(held) < count:
            page.wait_for_timeout(20)
    held[1].fulfill(json={"translatedText": "שלום!\nHello!"})
    expect(page.locator("#output")).to_contain_text("Hello!")
    held[0].fulfill(json={"translatedText": "old"})
    starts = """() => [0, 4, 6, 11].map((i) => {
        const range = new Range(), text = document.getElementById("output").firstChild;
        range.setStart(text, i); range.setEnd(text, i + 1);
        return range.getBoundingClientRect().left;
    })"""
    page.wait_for_timeout(50)
    hebrew, its_mark, english, its_own_mark = page.evaluate(starts)
    assert its_mark < hebrew and english < its_own_mark and english < its_mark
    page.route("**/translate", lambda route: route.abort())
    page.fill("#input", EN)
    expect(page.locator("#error")).to_contain_text("The server does not answer")
    assert page.text_content("#output") == ""


def test_a_slow_or_stopped_server_shows_work_times_out_and_can_be_tried_again(page):
    page.clock.install()
    page.route("**/translate", lambda route: None)
    page.fill("#input", EN)
    expect(page.locator("#progress")).to_contain_text("Translating")
    page.clock.fast_forward(31_000)
    expect(page.locator("#error")).to_contain_text("did not answer within 30 seconds")
    page.unroute("**/translate")
    press(page, "Try again")
    expect(page.locator("#output")).to_have_text(DE)
    expect(page.locator("#error, #progress")).to_have_text(["", ""])

    page.route("**/translate_file", lambda route: None)  # it may take minutes, so the server is checked
    page.route("**/health", lambda route: route.abort())
    page.evaluate(DROP, ["notes.md", EN])
    expect(page.locator("#document")).to_contain_text("Translating notes.md")
    page.clock.run_for(6000)
    expect(page.locator("#document")).to_contain_text("The server does not answer")
    page.unroute("**/translate_file")
    press(page, "Try again")
    assert downloaded(page) == ("notes.de.md", DE)


def test_a_document_lists_every_doubt_and_is_kept_in_the_page(page):
    page.evaluate(DROP, ["<b>notes.md", f"# {EN}\n\n" + "- Привет, мир.\n" * 25])
    rows = page.locator("#document-sentences li")
    expect(rows).to_have_count(25)
    assert all(
        x in rows.last.text_content() for x in ("line 27", "Привет, мир.", "unlike what the model knows")
    )
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.context.set_offline(True)
    assert downloaded(page)[1].startswith(f"# {DE}\n")


def test_a_file_that_fails_says_why_and_its_encoding_can_be_chosen(page):
    for name, content, cause in [
        ("a.png", b"\x89PNG", "these endings work: .txt"),
        ("a.txt", b"", "is empty"),
        ("a.txt", f"{EN}\n\n5 €\n".encode("cp1252"), "choose its encoding"),
    ]:
        page.set_input_files("#file", {"name": name, "mimeType": "text/plain", "buffer": content})
        expect(page.locator("#document")).to_contain_text(cause)
    page.select_option("#encoding", "windows-1252")
    assert downloaded(page) == ("a.de.txt", f"{DE}\n\n5 €\n")
    page.evaluate(DROP, ["b.txt", "5 €"])  # in UTF-8
    assert downloaded(page) == ("b.de.txt", "5 €")


def test_a_correction_is_made_by_keyboard_stays_text_and_can_be_taken_back(page, serving, exported, tmp_path):
    right = "<img src=x onerror=alert(1)> Er sieht ihn."
    with (
        open_corrections(tmp_path / "c.jsonl") as corrections,
        serving(Translator.from_pretrained(exported), memory=[], corrections=corrections) as url,
    ):
        page.goto(url)
        expect(page.locator("#input")).to_be_focused()
        page.keyboard.insert_text(EN)
        press(page, "Correct")
        page.keyboard.press("Control+a")
        page.keyboard.type(right)
        page.reload()  # the draft is still there
        press(page, "Save for everyone")
        expect(page.locator("#output")).to_have_text(right)
        expect(page.locator("#sentences .match")).to_contain_text("100% match")
        page.evaluate(DROP, ["notes.txt", f"{EN}\n"])
        assert downloaded(page)[1] == f"{right}\n"
        page.fill("#input", EN.replace("man", "woman"))
        expect(page.locator("#sentences .match")).to_have_text(f"83% match in the memory{EN}{right}")
        page.fill("#input", EN)
        page.press("#corrections summary", "Enter")
        press(page, "Take back")
        expect(page.locator("#output")).to_have_text(DE)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        press(page, "Undo")
        expect(page.locator("#output")).to_have_text(right)


def test_the_key_and_what_was_typed_outlast_swap_and_reload(page, serving, two_way, monkeypatch):
    monkeypatch.setattr("vanilla_transformer.app.serving.routes.SURE", 50)  # so small a model is seldom sure
    text = page.locator("#input")
    with serving(two_way, api_key="secret") as url:
        page.goto(url)
        expect(text).to_be_focused()
        page.keyboard.insert_text(EN)
        expect(page.locator("#error")).to_contain_text("needs an API key")
        page.fill("#key", "secret ")
        expect(page.locator("#copy")).to_be_enabled()
        translation = page.text_content("#output")
        for expected, source in [(translation, "de"), (EN, "en"), (translation, "de")]:
            press(page, "Swap the languages")
            expect(text).to_have_value(expected)
            expect(page.locator("#source")).to_have_value(source)
        text.fill(DE)
        page.reload()
        expect(page.locator("#copy")).to_be_enabled()
        assert (text.input_value(), page.input_value("#source")) == (DE, "de")
        press(page, "Bring back")
        expect(text).to_have_value(EN)
        expect(page.locator("#earlier .passage")).to_have_text([DE])

        text.fill(DE)
        press(page, "Swap: German to English")
        expect(page.locator("#offer")).to_be_hidden()
        assert (text.input_value(), page.input_value("#source")) == (DE, "de")
        page.evaluate(DROP, ["notes.txt", EN])
        expect(page.locator("#document")).to_contain_text("This looks like English, not German.")


@pytest.fixture(scope="module")
def keeping(serving, exported, tmp_path_factory):
    """A server that keeps corrections and needs a key, and those corrections."""
    with (
        open_corrections(tmp_path_factory.mktemp("kept") / "c.jsonl") as corrections,
        serving(Translator.from_pretrained(exported), memory=[], corrections=corrections, api_key="k") as url,
    ):
        yield url, corrections


@pytest.fixture
def corrections(page, keeping):
    """The page is on that server, has its key, and finds no corrections."""
    url, corrections = keeping
    for each in corrections.latest():
        corrections.withdraw(*each[:3])
    page.goto(url)
    page.fill("#key", "k")
    return corrections


def correct(row, text):
    row.get_by_role("button", name="Correct").click()
    row.locator("textarea").fill(text)
    row.get_by_role("button", name="Save for everyone").click()


def test_doubtful_sentences_come_first_and_the_rest_are_folded(page, corrections):
    page.fill("#input", f"{EN} " * 39 + "Привет, мир.")
    shown = page.locator("#review li:visible")
    expect(shown).to_have_count(1)
    correct(shown, "Hallo, Welt.")
    expect(shown).to_contain_text("100% match")  # it is no longer doubtful, but stays where it was
    expect(shown.get_by_role("button")).to_be_focused()
    page.get_by_text("39 more sentences").click()
    expect(shown).to_have_count(40)
    page.fill("#input", "Привет, друг. " * 40)
    expect(page.locator("#review .reason")).to_have_count(40)
    assert page.locator("#review").bounding_box()["height"] < 800


def test_download_gives_the_file_with_its_corrections(page, corrections):
    url = f"https://example.com/{'long' * 20}"  # too long to be shown in the editor
    page.evaluate(DROP, ["a.md", f"Привет, друг.\n\nПривет, [мир]({url}) `x`.\n"])
    rows = page.locator("#document-sentences li")
    correct(rows.first, "Hallo, Freund.")
    correct(rows.last, "<x 3/>, <1>Welt</1>, hallo.")
    assert downloaded(page)[1] == f"Hallo, Freund.\n\n`x`, [Welt]({url}), hallo.\n"
    page.click("#corrections summary")
    page.get_by_role("button", name="Take back").last.click()
    text = downloaded(page)[1]
    assert "Hallo, Freund." not in text and "[Welt]" in text


def test_an_encoding_that_is_chosen_after_a_file_is_for_the_next(page):
    sent = []
    page.on("request", lambda request: request.url.endswith("translate_file") and sent.append(request))
    page.evaluate(DROP, ["a.txt", "5 €"])
    assert downloaded(page)[1] == "5 €"
    page.select_option("#encoding", "windows-1252")
    assert downloaded(page)[1] == "5 €"
    page.set_input_files("#file", {"name": "b.txt", "mimeType": "text/plain", "buffer": b"6 \x80"})
    assert downloaded(page) == ("b.de.txt", "6 €") and len(sent) == 2


def test_undo_outlasts_a_second_click_another_take_back_and_a_failure(page, corrections):
    for text in ("One.", "Two.", "Three."):
        corrections.add(Direction("en", "de"), text, text.upper())
    page.click("#corrections summary")
    take_back, undo = (page.get_by_role("button", name=name) for name in ("Take back", "Undo"))
    take_back.first.evaluate("button => { button.click(); button.click() }")
    expect(take_back).to_have_count(2)
    take_back.first.click()
    expect(undo).to_have_count(2)
    expect(take_back).to_have_count(1)
    take_back.dispatch_event("click", {"detail": 2})  # the list has moved under a double click
    page.fill("#key", "wrong")
    undo.last.click()
    expect(page.locator("#taken-back")).to_contain_text("Invalid API key")
    page.fill("#key", "k")
    expect(page.locator("#taken-back .error")).to_have_count(0)
    undo.last.click()
    expect(undo).to_have_count(1)
    assert [each.text for each in corrections.latest()] == ["Three.", "One."]


def test_a_file_that_came_before_the_key_is_translated_once_that_is_given(page, keeping):
    page.goto(keeping[0])
    expect(page.locator("#key")).to_be_visible()
    page.evaluate(DROP, ["a.txt", EN])
    expect(page.locator("#document")).to_contain_text("needs an API key")
    page.locator("#key").fill("k")
    expect(page.locator("#document")).to_contain_text("Download the translation")
    expect(page.locator("#key")).to_be_focused()
    assert "API key" not in page.inner_text("main")


def test_the_editor_says_to_keep_the_tags_and_saves_nothing_without_them(page, corrections):
    page.fill("#input", "The man sees the <b>ball</b>.")
    row = page.locator("#sentences li")
    correct(row, "Er sieht <b>ihn.")
    expect(row).to_contain_text("Keep the tags, each with the words that it belongs to: <b> </b>")
    expect(row.get_by_role("alert")).to_contain_text("must have </b>")
    assert corrections.latest() == []
    row.locator("textarea").fill("Er sieht <b>ihn</b>.")
    press(page, "Save for everyone")
    expect(page.locator("#output")).to_have_text("Er sieht <b>ihn</b>.")
