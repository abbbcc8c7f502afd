import shutil

import pytest

from vanilla_transformer import VanillaTransformerConfig
from vanilla_transformer.errors import UserError
from vanilla_transformer.explain import explain
from vanilla_transformer.explain.page import label

MARKUP = '</script><img src=x onerror="alert(1)"><!-- $n & שלום 猫'
LEARNED = {"position_encoding": "learned", "max_position_embeddings": 14}


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens HTML from a file. The test fails on any console message, error, dialog or other request."""
    page, path, problems = browser.new_page(), tmp_path / "page.html", []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda problem: problems.append(problem))
    page.on("request", lambda request: request.url == path.as_uri() or problems.append(request.url))

    def open_page(html):
        path.write_text(html, encoding="utf-8")
        page.goto(path.as_uri())
        for frame in page.main_frame.child_frames or [page.main_frame]:
            frame.wait_for_selector("body:not([aria-busy])")
        return page

    yield open_page
    page.close()
    assert problems == []


def value_under_pointer(page, section, figure, shape, row, column):
    plot = page.locator(f"{section} .plot").nth(figure)
    box = plot.bounding_box()
    x, y = (column + 0.5) * box["width"] / shape[1], (row + 0.5) * box["height"] / shape[0]
    plot.hover(position={"x": x, "y": y})
    return float(page.inner_text("#tip b").replace("−", "-").replace("∞", "inf"))


def test_choosing_a_layer_and_head_shows_their_numbers(untrained, visit):
    trace = explain(untrained(num_heads=3, d_k=4, d_v=6, **LEARNED), "The dog sees a ball.")
    page = visit(trace.to_html())
    for layer, head in [(1, 2), (0, 1)]:
        for side in ("encoder", "decoder"):
            page.select_option(f"#{side}-layer", str(layer + 1))
        page.select_option("#encoder-head", str(head + 1))
        page.locator("#decoder-heads button").nth(head).click()
        for section, figure, name, rounding in [
            ("#qkv", 2, f"encoder.{layer}.self_attention.v", 0.00501),
            ("#attention", 0, f"encoder.{layer}.self_attention.scores", 0.00501),
            ("#masking", 2, f"decoder.{layer}.self_attention.masked_scores", 0.00501),
            ("#alignment", 0, f"decoder.{layer}.cross_attention.weights", 0.000501),
        ]:
            matrix = trace[name][head]
            shown = value_under_pointer(page, section, figure, matrix.shape, 3, 1)
            assert shown == pytest.approx(matrix[3, 1].item(), abs=rounding)
    mask = trace["decoder.0.self_attention.mask"]
    assert value_under_pointer(page, "#masking", 1, mask.shape, 1, 3) == float("-inf")


def test_markup_in_the_text_stays_text(untrained, visit):
    page = visit(explain(untrained(), MARKUP).to_html())
    assert page.text_content("#text") == MARKUP
    assert page.locator("img").count() == 0


def test_two_traces_share_a_notebook(untrained, visit):
    translator, texts = untrained(**LEARNED), ['"<b>', "A dog"]
    page = visit("".join(explain(translator, text)._repr_html_() for text in texts))
    assert [page.frame_locator("iframe").nth(i).locator("#text").text_content() for i in (0, 1)] == texts


def test_twenty_words_on_base_stay_under_five_megabytes(untrained):
    base = VanillaTransformerConfig()
    shape = ("vocab_size", "d_model", "d_ff", "num_heads", "encoder_layers", "decoder_layers")
    translator = untrained(**{name: getattr(base, name) for name in shape})
    text = "I know that the old man has seen a small dog, and that two young women have bought seven balls."
    trace = explain(translator, text, beams=1)
    assert len(text.split()) == 20
    assert len(trace["output.ids"]) == len(trace["encoder.ids"]) + 50  # the longest translation there can be
    assert len(trace.to_html().encode()) < 5_000_000


@pytest.mark.parametrize("kind", ["bpe", "byte-bpe"])
def test_tokens_are_labelled_as_text_and_stray_bytes_by_number(untrained, kind):
    tokenizer = untrained(kind).tokenizer
    labels = [label(tokenizer, token) for token in tokenizer("weiß 猫").input_ids]
    assert labels == [" weiß", " ", "<0xE7>", "<0x8C>", "<0xAB>", "</s>"]


def test_saving_makes_the_folder_and_reports_a_bad_path(untrained, tmp_path):
    trace = explain(untrained(**LEARNED), "A dog")
    trace.save(tmp_path / "new" / "page.html")
    assert (tmp_path / "new" / "page.html").read_text(encoding="utf-8") == trace.to_html()
    with pytest.raises(UserError, match="cannot be written"):
        trace.save(tmp_path)
