"""Look for inputs on which our parsers and patterns take more than linear time.

Each trial repeats a few random fragments n times and then 10n times, and compares the processor time. A
suspect is tried again at a larger size, since a bounded repeat looks quadratic below its bound.
The status is 1 if anything is found. For example:
    python scripts/fuzz_time.py --seed 0 --trials 200 markdown html
"""

import argparse
import io
import logging
import random
import signal
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vanilla_transformer import Memory, Translator
from vanilla_transformer.app.documents import read_document
from vanilla_transformer.app.pipeline import Pipeline
from vanilla_transformer.app.text import icu
from vanilla_transformer.app.text.segments import join, segment
from vanilla_transformer.app.text.spans import protect
from vanilla_transformer.data.directions import Direction
from vanilla_transformer.errors import UserError
from vanilla_transformer.inference.engine import Hypothesis, Ids

SIZES = (1_500, 10_000)  # characters in the smaller input: of a trial, and of its confirmation
SUSPECT = 30  # linear time gives a ratio of 10, and quadratic time 100
TOO_QUICK, TIME_LIMIT = 0.03, 5  # seconds


def fragments(text: str) -> list[str]:
    """Separated by spaces. `␣` stands for a space."""
    return [each.replace("␣", " ") for each in text.split(" ")]


PROSE = fragments(
    "a A dog␣ Dog␣ ␣ ␣ . .␣ , ! - ' \" ( ) : ; / 1 1. é \u0301 狗 。 „ “ \n \n\n \t \r \xa0 ... 😀 \u200d"
)
SIGNS = fragments(
    "< > </ <b> </b> <a␣ <code> </code> <!-- --> { } {{ }} {% %} [ ] [[ ]( % %s %1$ $ $( @ # & &a \\ \\n"
)
SIGNS += fragments("* ** _ __ ~ ` | = + ^ a.b a_b a@ http:// www. :: (( << <sub> </sub> <rt> 🇩")
WORDS = 3 * fragments("a␣dog␣ Mr.␣Dog␣ DOG␣ 1,000␣ not␣ and␣ <b>dog</b>␣ %s␣")
HTML = SIGNS + fragments(
    '<p> </p> <a> </a> <li> <br> <script> <pre <![ <![CDATA[ <? <?php <% {#␣ &#1; a=" a=a␣ '
    '<img␣alt="a"> <meta␣ '
    "<p␣translate=no> <i␣lang=fr> <x-y> charset {{<␣a␣>}} {{<␣/a␣>}} {%␣a␣%} {%␣enda␣%} {%␣code␣%} ---\n"
)
MARKDOWN = HTML + fragments(
    '#␣ >␣ -␣ 1.␣ ␣␣␣␣ ![ [^ [a]: [^a]:␣ ](#a) $$ ``` |a| |-| !!!␣a\n ::: \n:␣ ===␣" import␣ '
    "<A␣a={ translate=no #␣a\n"
)
ICU = fragments("{n,plural, {n,select, a{ other{ a{dog} } }} { # '' '{ {a} {n,select,a{dog}}")
TIMES = "00:00:01.000 --> 00:00:02.000\n"
SUBTITLES = SIGNS + fragments("<i> </i> <v␣a> {\\an8} ♪ 00:01 <00:01.000> -->") + [TIMES, f"\n\n{TIMES}a"]
PO = SIGNS + ['"\n"', '"\nmsgstr ""\n\nmsgid "a', '"\nmsgstr ""\n\n#, c-format\nmsgid "a', "%(", "%0", "'{"]
XML_TEXT = fragments("a dog␣ ␣ . \n % %s { } &lt; &lt;a␣ &gt; &amp; \\ \" ' @ <!--a--> <![CDATA[a]]> http://")
XLIFF = XML_TEXT + fragments('<x␣id="1"/> <g␣id="1">a</g> <ph>&lt;br&gt;</ph> <sm␣id="1"␣translate="no"/>')
XLIFF += [
    '</source></trans-unit><trans-unit id="a"><source>a',
    '</source><target>b</target></trans-unit><trans-unit id="a"><source>a',
]
ANDROID = XML_TEXT + [
    "<b>a</b>",
    "<x:g>a</x:g>",
    '</item><item quantity="other">%d a',
    "</item></plurals><plurals><item>",
]
IN_QUOTES = fragments("a dog␣ ␣ % %s %1$ %#@ { {{ \\\\ \\n \\u00e4 /* // <a␣ _")
JSON = IN_QUOTES + ['","a":"', '","a_other":"{a} a']
APPLE = IN_QUOTES + ['";\n"a"="', '";', "*/"]
RUNS = ["<r><t>a</t></r>", "<r><t> </t></r>", "<r><rPr><b/></rPr><t>a </t></r>", "<r><tab/></r>", "</p><p>"]
RUNS += [f'<r><fldChar w:fldCharType="{kind}"/></r>' for kind in ("begin", "separate", "end")]
RUNS += ["<r><instrText>HYPERLINK </instrText></r>", "<hyperlink><r><t>a</t></r></hyperlink>"]
RUNS += ["<bookmarkStart/>", "<bookmarkEnd/>"]


def sentences(text: str) -> None:
    segments = segment(protect([text]), "de")
    join(segments, [each.sentence for each in segments], "de", "zh")


class CopyingEngine:
    """A model's tokenizer, with a search that returns its input, so that only our own code takes time."""

    def __init__(self, engine: Any) -> None:
        self.engine = engine

    def __getattr__(self, name: str) -> Any:
        return getattr(self.engine, name)

    def search(self, sources: Ids, *_: object) -> list[list[Hypothesis]]:
        return [[Hypothesis(tokens=list(source), score=-0.1)] for source in sources]

    def log_probabilities(self, sources: Ids, targets: Ids) -> list[np.ndarray]:
        return [np.full(len(target), -1.0) for target in targets]

    def attention(self, sources: Ids, targets: Ids) -> list[np.ndarray]:
        return [np.eye(len(target), len(source)) for source, target in zip(sources, targets, strict=True)]


@cache
def copying_pipeline() -> Pipeline:
    translator = Translator.from_pretrained(Path(__file__).parents[1] / "model_cards/multi30k-en-de")
    memory = Memory([("A dog has 2 <b>balls</b>.", "Ein Hund hat 2 <b>Bälle</b>.")], source="en", target="de")
    pipeline = translator.pipeline(glossary={"a dog": "ein Köter"}, memory=memory)
    return replace(pipeline, model=replace(pipeline.model, engine=CopyingEngine(pipeline.model.engine)))


def message(text: str) -> None:
    parsed = icu.split([text])
    parsed.join(parsed.texts)


def document(name: str, text: str, merge: bool = False) -> None:
    """Read a file, and write it with a letter added to each unit. With `merge`, also merge it into itself."""
    with tempfile.TemporaryDirectory() as folder, suppress(UserError):
        path = Path(folder, name)
        path.write_bytes(packed(text) if name.endswith(".docx") else text.encode())
        for existing in (None, path) if merge else (None,):
            read = read_document(path, "utf-8", Direction("en", "pl"), existing)
            read.write([[*unit.pieces, "a"] for unit in read.units])


def packed(body: str) -> bytes:
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("word/document.xml", body)
    return content.getvalue()


class Target(NamedTuple):
    run: Callable[[str], object]
    fragments: list[str]
    before: str = ""
    after: str = ""


UNIT = '<xliff><file><body><trans-unit id="a"><source>a', "</source></trans-unit></body></file></xliff>"
PLURALS = '<resources xmlns:x="x"><plurals><item>a', "</item></plurals></resources>"
TARGETS = {
    "spans": Target(lambda text: protect([text]), PROSE + SIGNS),
    "sentences": Target(sentences, 2 * PROSE + SIGNS),
    "pipeline": Target(lambda text: copying_pipeline().translate([[text]]), 3 * PROSE + SIGNS + WORDS),
    "icu": Target(message, PROSE + 4 * ICU),
    "text": Target(partial(document, "a.txt"), PROSE + fragments("> -␣ ␣␣␣ |") + ["A dog " * 8]),
    "markdown": Target(partial(document, "a.md"), PROSE + MARKDOWN),
    "html": Target(partial(document, "a.html"), PROSE + HTML),
    "srt": Target(partial(document, "a.srt"), PROSE + SUBTITLES, f"{TIMES}a\n\n{TIMES}a"),
    "vtt": Target(partial(document, "a.vtt"), PROSE + SUBTITLES, f"WEBVTT\n\n{TIMES}a"),
    "po": Target(
        partial(document, "a.po", merge=True), PROSE[:10] + PO, '#, c-format\nmsgid "a', '"\nmsgstr ""\n'
    ),
    "xliff": Target(partial(document, "a.xlf", merge=True), XLIFF, *UNIT),
    "docx": Target(
        partial(document, "a.docx"), RUNS, '<document xmlns="w" xmlns:w="w"><p>', "</p></document>"
    ),
    "i18next": Target(partial(document, "a.json", merge=True), JSON, '{"a":"a', '"}'),
    "android": Target(partial(document, "a.xml", merge=True), ANDROID, *PLURALS),
    "apple": Target(partial(document, "a.strings", merge=True), APPLE, '"a"="a', '";'),
}


class Recipe(NamedTuple):
    """An input is `start`, `first` many times, `middle`, `second` as many times, and `end`."""

    start: str
    first: str
    middle: str
    second: str
    end: str

    def text(self, size: int) -> str:
        n = size // len(self.first + self.second) + 1
        return self.start + self.first * n + self.middle + self.second * n + self.end


def draw(target: Target, generator: random.Random) -> Recipe:
    def some(*counts: int) -> str:
        return "".join(generator.choices(target.fragments, k=generator.choice(counts)))

    start, end = target.before + some(0, 1, 2), some(0, 1, 2) + target.after
    return Recipe(start, some(1, 1, 2, 2, 3, 4), some(0, 1), some(0, 0, 1, 2), end)


def seconds(target: Target, text: str) -> float:
    """The processor time that a text takes, up to the limit."""
    started = time.process_time()
    signal.signal(signal.SIGPROF, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_PROF, TIME_LIMIT)
    try:
        target.run(text)
    except KeyboardInterrupt:
        if time.process_time() - started < 0.9 * TIME_LIMIT:  # the user pressed Ctrl-C
            raise
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return time.process_time() - started


def finding(measure: Callable[[str], float], recipe: Recipe) -> str | None:
    """The times, if they grow faster than the input. `measure` gives the seconds that a text takes."""
    for size in SIZES:
        large = measure(recipe.text(10 * size))
        if large < TOO_QUICK:
            return None
        small = measure(recipe.text(size))
        if large < min(SUSPECT * small, 0.9 * TIME_LIMIT):
            return None
    return f"{small:.3f} s, then {large:.2f} s for {10 * size:,} characters"


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"by default, all: {', '.join(TARGETS)}")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--trials", type=int, default=200, help="for each target")
    args = parser.parse_args(arguments)
    if unknown := set(args.targets) - TARGETS.keys():
        parser.error(f"there is no target {unknown.pop()}")
    found = 0
    for name in args.targets or TARGETS:
        TARGETS[name].run(TARGETS[name].before + TARGETS[name].after)  # imports and loading are not timed
        generator = random.Random(f"{name} {args.seed}")
        for _ in range(args.trials):
            recipe = draw(TARGETS[name], generator)
            try:
                result = finding(partial(seconds, TARGETS[name]), recipe)
            except Exception as error:  # a crash is a finding too
                result = repr(error)[:200]
            if result:
                found += 1
                print(f"{name}: {result}: {tuple(recipe)}", flush=True)
    print(f"{found} found in {args.trials * len(args.targets or TARGETS):,} trials.")
    return int(found > 0)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    sys.exit(main())
