import re
from contextlib import contextmanager
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import pytest
from opus import save_opus

from vanilla_transformer import Translator, VanillaTransformerConfig
from vanilla_transformer.errors import UserError
from vanilla_transformer.explain import explain

MARKUP = '</script><img src=x onerror="alert(1)"><!-- $n & שלום 猫'
LEARNED = {"position_encoding": "learned", "max_position_embeddings": 14}
MODEL = Path(__file__).parents[2] / "model_cards" / "multi30k-en-de"
SPILLING = "all => all.filter(e => e.scrollWidth > e.clientWidth + 1).map(e => e.textContent)"
WIDE = "Donaudampfschifffahrt" * 3
SHORT = "A boy jumps into the pool."
LONG = (
    "A young woman in a black jacket and two small children with colorful backpacks are walking past a "
    "construction worker who is repairing the sidewalk while an old man watches them from a wooden bench."
)


@contextmanager
def tab(browser, path, **device):
    """Opens HTML from a file. The test fails on any console message, error, dialog or other request."""
    page, problems = browser.new_page(**device), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda problem: problems.append(problem))
    page.on("request", lambda request: request.url == path.as_uri() or problems.append(request.url))

    def open_page(html, section=""):
        path.write_text(html, encoding="utf-8")
        page.goto(path.as_uri() + section)
        for frame in page.main_frame.child_frames or [page.main_frame]:
            frame.wait_for_selector("body:not([aria-busy])")
        return page

    yield open_page
    page.close()
    assert problems == []


@pytest.fixture
def visit(browser, tmp_path):
    with tab(browser, tmp_path / "page.html") as open_page:
        yield open_page


@pytest.fixture(scope="module")
def traces():
    translator = Translator.from_pretrained(MODEL, device="cpu")
    return {text: explain(translator, text) for text in (SHORT, LONG)}


@pytest.fixture(scope="module")
def shared(browser, traces, tmp_path_factory):
    """The short sentence's page with a mouse, and the long one's with a touch screen too."""
    folder = tmp_path_factory.mktemp("pages")
    with (
        tab(browser, folder / "short.html") as short,
        tab(browser, folder / "long.html", has_touch=True) as long,
    ):
        yield {SHORT: short(traces[SHORT].to_html()), LONG: long(traces[LONG].to_html())}


def afresh(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.keyboard.press("Escape")
    for picker in ("#encoder-layer", "#encoder-head", "#decoder-layer", "#decoder-head"):
        page.eval_on_selector(picker, "s => { if (s.selectedIndex) { s.selectedIndex = 0; s.onchange() } }")
    return page


def parsed(text):
    return float(text.replace("−", "-").replace("∞", "inf"))


def tip(page):
    """The number in the tip, once the browser has sent its scroll events."""
    page.evaluate("new Promise(requestAnimationFrame)")
    assert page.is_visible("#tip")
    return parsed(page.inner_text("#tip b"))


def near(value, decimals):
    return pytest.approx(float(value), abs=0.501 / 10**decimals)


def cell(plot, shape, row, column):
    box = plot.bounding_box()
    return {"x": (column + 0.5) * box["width"] / shape[1], "y": (row + 0.5) * box["height"] / shape[0]}


def value_under_pointer(page, section, figure, shape, row, column):
    plot = page.locator(f"{section} .plot").nth(figure)
    plot.hover(position=cell(plot, shape, row, column))
    return tip(page)


def boxes(page, selector):
    return page.eval_on_selector_all(selector, "all => all.map(e => e.getBoundingClientRect().toJSON())")


def overlap(a, b):
    return (
        a["left"] < b["right"]
        and b["left"] < a["right"]
        and a["top"] < b["bottom"]
        and b["top"] < a["bottom"]
    )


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


@pytest.mark.parametrize("width", [390, 1024, 1440])
@pytest.mark.parametrize("text", [SHORT, LONG], ids=["short", "long"])
def test_text_wraps_tokens_are_whole_and_only_pictures_scroll(shared, text, width):
    page = afresh(shared[text], width)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    too_small = """all => all.filter(e => getComputedStyle(e).overflowX != "visible")
        .filter(e => e.scrollWidth > e.clientWidth + 1 || e.scrollHeight > e.clientHeight + 1)
        .map(e => e.id || e.className)"""
    scrolling = set(page.eval_on_selector_all("body :not(svg, svg *, select)", too_small))
    assert scrolling <= ({"beams", "pane"} if width == 390 else {"beams"})
    assert page.eval_on_selector_all(".beam, .choice, .rows, .side, figcaption, td, p", SPILLING) == []


def test_a_tap_shows_a_value_that_follows_the_head_until_a_tap_elsewhere(shared, traces):
    page, weights = afresh(shared[LONG], 390), traces[LONG]["decoder.0.cross_attention.weights"]
    plot, column = page.locator("#alignment .plot"), weights.shape[2] - 1
    page.eval_on_selector("#alignment .pane", "pane => pane.scrollLeft = pane.scrollWidth")
    plot.tap(position=cell(plot, weights.shape[1:], 20, column))
    assert tip(page) == near(weights[0, 20, column], 3)
    (box,) = boxes(page, "#tip")
    assert box["left"] >= 0 and box["right"] <= 390
    page.select_option("#decoder-head", "2")
    assert tip(page) == near(weights[1, 20, column], 3)
    page.tap("#source-attention h3")
    assert page.is_hidden("#tip")


def test_tab_reaches_every_picture_and_shows_a_value(shared):
    page, read = afresh(shared[SHORT], 390), 0
    page.focus("nav a:last-child")
    state = """() => [document.activeElement.matches(".readable"), !document.getElementById("tip").hidden]"""
    for _ in range(page.locator("section :is(.readable, select, input, button)").count()):
        page.keyboard.press("Tab")
        on_picture, has_tip = page.evaluate(state)
        assert on_picture == has_tip
        read += has_tip
    assert read == page.locator(".plot").count() + 4  # the circle, the alignment, the choices and the beams


def test_arrow_keys_move_through_a_picture_and_scroll_it(shared, traces):
    page, trace = afresh(shared[LONG], 390), traces[LONG]
    weights = trace["encoder.0.self_attention.weights"][0]
    page.locator("#attention .plot").nth(1).focus()
    moves = {"ArrowUp": (0, 0), "ArrowRight": (0, 1), "Shift+ArrowDown": (10, 1), "End": (10, -1)}
    for key, place in moves.items():
        page.keyboard.press(key)
        assert tip(page) == near(weights[place], 3)
    page.locator("#beams .readable").press("End")
    page.keyboard.press("ArrowDown")
    assert tip(page) == near(trace.search[-1][1].log_probability, 3)
    page.keyboard.press("Escape")
    assert page.is_hidden("#tip")


@pytest.mark.parametrize("side", ["encoder", "decoder"])
def test_a_heads_button_keeps_the_focus(shared, side):
    page = afresh(shared[SHORT], 1024)
    page.locator(f"#{side}-heads button").nth(2).press("Enter")
    assert page.input_value(f"#{side}-head") == "3"
    assert page.inner_text(f"#{side}-heads [aria-pressed=true]:focus").strip() == "head 3"


def test_the_tip_follows_the_layer_and_the_scroll_under_a_still_mouse(shared, traces):
    page, trace = afresh(shared[SHORT], 1440), traces[SHORT]
    before, after = (trace[f"encoder.{layer}.self_attention.scores"][0] for layer in (0, 1))
    page.focus("#encoder-layer")
    assert value_under_pointer(page, "#attention", 0, before.shape, 3, 1) == near(before[3, 1], 2)
    page.keyboard.press("ArrowDown")
    assert tip(page) == near(after[3, 1], 2)
    page.evaluate("y => scrollBy(0, y)", boxes(page, "#attention .plot")[0]["height"] / len(after))
    assert tip(page) == near(after[4, 1], 2)


@pytest.mark.parametrize("text", [SHORT, LONG], ids=["short", "long"])
def test_the_circles_numbers_never_overprint(shared, text):
    drawn = afresh(shared[text], 1024).evaluate("""() => Array.from({ length: 64 }, (_, i) => {
        Object.assign(document.getElementById("pair"), { value: i }).oninput();
        const texts = [...document.querySelectorAll("#circle text")];
        return [document.querySelector("output").value, texts.map(e => e.getBoundingClientRect().toJSON())];
    })""")
    for i, (shown, texts) in enumerate(drawn):
        assert shown == str(i) and len(texts) > 2  # two name the axes
        assert not any(overlap(a, b) for a, b in combinations(texts, 2))
    assert re.fullmatch(r"0–\d+", shared[text].text_content("#circle .value"))


def test_no_fainter_line_answers_for_a_thick_one(shared, traces):
    page = afresh(shared[SHORT], 1024)
    page.select_option("#decoder-layer", "3")
    page.locator("#alignment svg").scroll_into_view_if_needed()
    answers = page.eval_on_selector_all(
        "#alignment path[opacity]",
        """lines => lines.filter(line => line.getAttribute("stroke-width") > 2.5)
        .flatMap(line => Array.from({ length: 19 }, (_, step) => {
            const point = line.getPointAtLength(line.getTotalLength() * (step + 1) / 20);
            const { x: clientX, y: clientY } = point.matrixTransform(line.getScreenCTM());
            const move = { pointerType: "mouse", bubbles: true, clientX, clientY };
            document.elementFromPoint(clientX, clientY).dispatchEvent(new PointerEvent("pointermove", move));
            const answer = document.getElementById("tip").textContent.split(": ").at(-1);
            return [(line.getAttribute("stroke-width") - 1) / 5, Number(answer)];
        }))""",
    )
    assert len(answers) > 50 and all(answer > weight - 0.006 for weight, answer in answers)
    strongest = traces[SHORT]["decoder.2.cross_attention.weights"].mean(0).max().item()
    assert max(answers)[1] == pytest.approx(strongest, abs=0.006)


def test_each_finished_beam_shows_how_its_score_comes_about(shared, traces):
    page, trace = shared[LONG], traces[LONG]
    ended = [c for step in trace.search for c in step if c.kept and c.ids[-1] == trace.config.eos_token_id]
    ended = sorted(ended, key=lambda c: -c.score)[:8]
    for beam, row in zip(ended, page.locator("#finished .sum").all_inner_texts(), strict=True):
        total, penalty, length, score = map(parsed, re.findall(r"−?[\d.]+", row))
        assert (total, length, score) == (near(beam.log_probability, 3), len(beam.ids), near(beam.score, 3))
        assert total / penalty == near(score, 2)
    assert page.inner_text("#finished th") == "best"
    assert "cut off" not in page.inner_text("body") and "UTF-8" not in page.inner_text("body")


def test_the_beams_have_step_numbers_and_finished_marks(shared, traces):
    page, trace = shared[SHORT], traces[SHORT]
    assert page.locator("#beams .step").all_inner_texts() == [
        f"step {n + 1}" for n in range(len(trace.search))
    ]
    ended = [c.kept and c.ids[-1] == trace.config.eos_token_id for step in trace.search for c in step]
    assert ["✓" in text for text in page.locator("#beams .beam").all_inner_texts()] == ended and any(ended)


def test_the_search_stops_by_the_rule_that_the_page_gives(shared, traces):
    for text, trace in traces.items():
        assert "Once 4 beams have finished, the penalty for just one" in shared[text].inner_text("#stopping")
        scores, stops = [], []
        for length, step in enumerate(trace.search, 1):
            ends = {c.score for c in step if c.kept and c.ids[-1] == trace.config.eos_token_id}
            scores += ends
            best_open = max((c.log_probability for c in step if c.kept and c.score not in ends), default=-1e9)
            longest = length + 1 if len(scores) >= 4 else len(trace["encoder.ids"]) + 50
            stops.append(best_open / ((5 + longest) / 6) ** trace.length_penalty <= max(scores, default=-1e9))
        assert stops.index(True) == len(trace.search) - 1


def test_pointing_at_a_word_of_the_alignment_shows_its_strongest_link(shared, traces):
    page, weights = afresh(shared[SHORT], 390), traces[SHORT]["decoder.0.cross_attention.weights"].mean(0)
    for side, strongest in enumerate([weights[:, 2].max(), weights[2].max()]):
        page.locator("#alignment .side").nth(side).locator(".token").nth(2).hover()
        assert (
            tip(page) == pytest.approx(strongest.item(), abs=0.006) and page.locator(".linked").count() == 2
        )


def test_the_page_explains_a_tag_and_what_translate_would_give(visit, shared):
    translator, text = (
        Translator.from_pretrained(MODEL.with_name("sorbian"), device="cpu"),
        "Lies <b>a.example/x</b>!",
    )
    page = visit(explain(translator, text, source="de", target="hsb").to_html())
    assert [page.text_content("#usual")] == translator.translate([text], source="de", target="hsb")
    assert "bare model" in page.inner_text("#bare") and ">>hsb<<, is not part of" in page.inner_text("#tag")
    assert shared[SHORT].locator("#usual, #tag").count() == 0


@pytest.fixture(scope="module")
def everyday():
    return Translator.from_pretrained(MODEL.with_name("everyday-en-de"), device="cpu")


def test_the_page_opens_on_a_layer_at_work_and_says_when_one_is_idle(visit, everyday):
    trace = explain(everyday, "My sister is reading a book.", target="de")  # as in the README
    assert all((trace[f"encoder.{layer}.feed_forward.relu"] > 0).any(-1).sum() >= 8 for layer in range(4))
    names = "encoder.0.self_attention.weights", "encoder.0.feed_forward.relu"
    weights, units = (trace[name].clone() for name in names)
    weights[..., 0], weights[..., 1:], units[1:] = 1, 0, 0
    idle = dict(zip(names, (weights, units), strict=True))
    page = visit(replace(trace, tensors=trace.tensors | idle).to_html())
    layer, head = (int(page.input_value(f"#encoder-{picker}")) - 1 for picker in ("layer", "head"))
    assert layer > 0 and trace[f"encoder.{layer}.self_attention.weights"][head].mean(0).max() < 0.5
    assert (trace[f"encoder.{layer}.feed_forward.relu"] > 0).any(-1).all()
    assert "idle" not in page.inner_text("body") and "placeholder" not in page.inner_text("body")
    page.select_option("#encoder-layer", "1")
    text = page.inner_text("#encoder")
    assert "Every head of layer 1 is nearly idle" in text and "rests on >>de<<" in text
    assert "no unit is on for 8 of the 9 tokens" in text


def test_the_decoder_opens_on_a_head_at_work_and_says_when_one_is_idle(visit, traces):
    name = "decoder.2.cross_attention.weights"
    weights = traces[SHORT][name].clone()
    weights[0, :, :-1], weights[0, :, -1] = 0, 1
    page = visit(replace(traces[SHORT], tensors=traces[SHORT].tensors | {name: weights}).to_html())
    assert (page.input_value("#decoder-layer"), page.input_value("#decoder-head")) == ("3", "2")
    page.select_option("#decoder-head", "1")
    assert re.search("Head 1 is nearly idle.* rests on </s>", page.inner_text("#decoder"))


def test_a_placeholder_is_explained_where_one_is_shown(visit, everyday):
    page = visit(explain(everyday, "Hello ⟦6⟧.", target="de").to_html())
    assert all("⟦6⟧ is a placeholder" in page.inner_text(section) for section in ("#input", "#output"))


def test_an_opus_mt_model_is_described_as_it_is(visit, tmp_path):
    translator = Translator.from_pretrained(save_opus(tmp_path / "opus", max_position_embeddings=20))
    text = visit(explain(translator, "The man.", beams=1).to_html()).inner_text("body")
    assert "swish(yW" in text and "max(0" not in text and "a learned bias after each of attention's" in text
    assert "start token <pad>" in text and "▁" not in text


def test_zero_has_no_sign(shared):
    for page in shared.values():
        for layer in "123":
            page.select_option("#encoder-layer", layer)
            assert not re.search(r"−0\.0+\b", page.inner_text("body"))


def test_no_line_crosses_the_cosine_charts_numbers(shared, traces):
    page, cosines = shared[SHORT], traces[SHORT]["similarity.without"][-1]
    texts, lines = boxes(page, "#mean-cosines text"), boxes(page, "#mean-cosines :is(polyline, path)")
    assert lines and not any(overlap(text, line) for text in texts for line in lines)
    assert not any(overlap(a, b) for a, b in combinations(texts, 2))
    mean = (cosines.sum() - len(cosines)) / (cosines.numel() - len(cosines))
    assert parsed(page.text_content("#mean-cosines .without text:last-child")) == near(mean, 2)


def test_an_address_with_a_section_lands_on_it(visit, traces):
    page = visit(traces[SHORT].to_html(), "#output")
    assert boxes(page, "#output")[0]["top"] == pytest.approx(0, abs=1)


@pytest.fixture(scope="module")
def awkward(browser, untrained, tmp_path_factory):
    """On a phone: bytes, a token wider than the screen, and a model that never ends its translation."""
    translator = untrained(vocab_size=700, **LEARNED)
    translator.tokenizer.add_tokens([WIDE])
    translator.model.generation_config.suppress_tokens = [translator.model.config.eos_token_id]
    path = tmp_path_factory.mktemp("pages") / "awkward.html"
    with tab(browser, path, viewport={"width": 390, "height": 800}) as open_page:
        yield open_page(explain(translator, f"😀 كل {WIDE}").to_html())


def test_a_cut_off_translation_says_so(awkward):
    assert "cut off at the length limit of 14 tokens" in awkward.inner_text("header")
    assert awkward.locator("#finished th").all_inner_texts() == ["cut off, used", *["cut off"] * 3]


def test_bytes_name_their_character_on_every_axis(awkward):
    assert "UTF-8 bytes" in awkward.inner_text("#input")
    for axis in ("#embeddings .rows", "#attention .columns", "#alignment .side"):
        assert "<0xF0> of 😀" in awkward.inner_text(axis) and "<0x84> of ل" in awkward.inner_text(axis)


def test_a_token_wider_than_the_screen_is_whole_and_does_not_widen_the_page(awkward):
    assert WIDE in awkward.inner_text("#attention .rows")
    assert awkward.evaluate("document.documentElement.scrollWidth") <= 390
    assert awkward.eval_on_selector_all(".rows, .side, .pair", SPILLING) == []


def test_markup_in_the_text_stays_text(untrained, visit):
    page = visit(explain(untrained(), MARKUP).to_html())
    assert page.text_content("#text") == MARKUP
    assert page.locator("img").count() == 0


def test_two_traces_share_a_notebook(untrained, visit):
    translator, texts = untrained(**LEARNED), ['"<b>', "A dog"]
    page = visit("".join(explain(translator, text)._repr_html_() for text in texts))
    assert [page.frame_locator("iframe").nth(i).locator("#text").text_content() for i in (0, 1)] == texts
    frame = page.main_frame.child_frames[0]
    frame.click("nav a:last-child")  # it must not load the notebook into the frame
    frame.wait_for_function(
        "() => Math.abs(document.getElementById('output').getBoundingClientRect().top) < 1"
    )


def test_twenty_words_on_base_stay_under_five_megabytes(untrained):
    base = VanillaTransformerConfig()
    shape = ("vocab_size", "d_model", "d_ff", "num_heads", "encoder_layers", "decoder_layers")
    translator = untrained(**{name: getattr(base, name) for name in shape})
    text = "I know that the old man has seen a small dog, and that two young women have bought seven balls."
    trace = explain(translator, text, beams=1)
    assert len(text.split()) == 20
    assert len(trace["output.ids"]) == len(trace["encoder.ids"]) + 50  # the longest translation there can be
    assert len(trace.to_html().encode()) < 5_000_000


def test_saving_makes_the_folder_and_reports_a_bad_path(untrained, tmp_path):
    trace = explain(untrained(**LEARNED), "A dog")
    trace.save(tmp_path / "new" / "page.html")
    assert (tmp_path / "new" / "page.html").read_text(encoding="utf-8") == trace.to_html()
    trace.save(tmp_path / "new" / "page.html")
    (tmp_path / "index.html").write_text("<p>Mine")
    with pytest.raises(UserError, match="not a page that explain wrote"):
        trace.save(tmp_path / "index.html")
    assert (tmp_path / "index.html").read_text() == "<p>Mine"
    with pytest.raises(UserError, match="cannot be written"):
        trace.save(tmp_path)
