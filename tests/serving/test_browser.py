"""The page, in a real browser."""

import json

import pytest
from runs import quick_train

from vanilla_transformer.data.sample import sample_splits

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
EN, DE = "The man sees the ball.", "Der Mann sieht den Ball."


@pytest.fixture
def page(browser, url):
    """On a phone. The test fails on any script error or dialog, and on a request to anywhere else."""
    page, problems = browser.new_page(viewport={"width": 390, "height": 800}), []
    for event in ("pageerror", "dialog"):
        page.on(event, lambda problem: problems.append(problem))
    page.on("request", lambda x: x.url.startswith("http://127.0.0.1:") or problems.append(x.url))
    page.goto(url)
    expect(page.locator("#trained")).to_have_text(": <i>samples</i>")
    yield page
    page.close()
    assert problems == []


def test_typing_translates_marks_doubts_and_copies(page):
    markup = "<img src=x onerror=alert(1)>"
    page.fill("#input", f"{EN} Привет, мир.\n{markup} https://example.com/{'long' * 40}")
    expect(page.locator("#output mark")).to_have_count(1)
    text = page.text_content("#output")
    assert text.startswith(DE) and markup in text and DE not in page.text_content("#output mark")
    assert "unlike what the model knows" in page.text_content("#reasons") and page.is_disabled("#swap")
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


def test_a_dropped_document_can_be_downloaded(page):
    drop = """([name, text]) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([text], name));
        document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true, cancelable: true}));
    }"""
    page.evaluate(drop, ["<b>notes.md", f"# {EN}\n"])
    with page.expect_download() as download:
        page.click("text=Download the translation of <b>notes.md")
    assert download.value.path().read_text() == f"# {DE}\n"
    page.set_input_files("#file", {"name": "a.pdf", "mimeType": "application/pdf", "buffer": b"%PDF"})
    expect(page.locator("#document")).to_contain_text("a.pdf is PDF")


def test_a_key_is_asked_for_and_the_direction_can_be_swapped(page, serving, tmp_path):
    run = quick_train(sample_splits()["train"][:60], tmp_path / "run", both_directions=True, steps=2)
    with serving(run.translator, api_key="secret") as url:
        page.goto(url)
        page.fill("#input", "A ball.")
        expect(page.locator("#error")).to_contain_text("needs an API key")
        page.fill("#key", "secret")
        expect(page.locator("#copy")).to_be_enabled()
        translation = page.text_content("#output")
        with page.expect_response("**/translate") as response:
            page.click("#swap")
        asked = json.loads(response.value.request.post_data)
        assert (asked["q"], asked["source"], asked["target"], response.value.ok) == (
            translation,
            "de",
            "en",
            True,
        )
