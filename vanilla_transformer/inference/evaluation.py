"""Translating a split, shared among the processes, and scoring it."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from ..data.cache import scan
from ..data.corpus import Corpus, Data, corpora_in, load_corpus
from ..data.directions import choose_direction, directions_of
from ..data.holdout import hold_out, reverse
from ..data.languages import base_language
from ..errors import UserError
from ..runtime.files import check_not_a_models_file
from ..runtime.lines import read_lines
from ..runtime.processes import ProcessGroup
from .metrics import check_comparable, check_language, compare

logger = logging.getLogger(__name__)


class Translates(Protocol):
    model: Any

    def translate(
        self, texts: Iterable[str], *, source: str | None, target: str | None, split_sentences: bool
    ) -> list[str]: ...


@dataclass(frozen=True)
class TestSet:
    """Sentences to score. None is ever skipped."""

    __test__ = False  # pytest would collect it

    split: str
    source: str
    target: str
    synthetic: bool
    sources: list[str]
    references: list[list[str]]  # one list of sentences for each reference


def languages_to_score(config: Any, source: str | None, target: str | None) -> dict[str, Any]:
    """Those of the data. A model with one direction may be scored on any, such as a related language."""
    if config.directions:
        chosen = choose_direction(config, source, target)
        known = directions_of(config)
        backward = chosen.reverse in known[: known.index(chosen)]
        return {"source": source or chosen.source, "target": target or chosen.target, "backward": backward}
    return {"source": source or config.source_language, "target": target or config.target_language}


def load_test_set(
    data: Data,
    split: str | None,
    more_references: Sequence[str | Path] = (),
    backward: bool = False,
    **reading: Any,
) -> TestSet:
    """Each corpus's split, one after another. `reading` is the keywords of `load_corpus`.

    `backward` is for the direction that a model learnt from reversed pairs.
    """
    items = corpora_in(data)
    loaded = [load_corpus(item, **reading) for item in items]
    check_language(loaded[0].target)
    names, sources, references = [], [], []
    for item, corpus in zip(items, loaded, strict=True):
        picked_to_be_scored = not isinstance(item, str | Path | Mapping)
        if split is None and picked_to_be_scored:
            name, pairs = "all", corpus.splits["train"]
        else:
            name, pairs = corpus.evaluation_split(split)
        if backward and isinstance(item, str | Path):
            _warn_if_unnamed(item, corpus, reading)
        if name == "validation" and corpus.holds_out:
            if backward:  # training drew them by the other side
                pairs = reverse(hold_out(reverse(corpus.splits["train"]), corpus.name)[1])
            if corpus is not loaded[0]:
                logger.warning(
                    "Pairs are held out of %s for scoring. `train` holds out none of an added corpus, so if "
                    "the model was trained on this one, the score is too high.",
                    corpus.name,
                )
        log_notes(corpus)
        if split is None and name == "validation":
            logger.warning("%s has no test split, so its validation split is scored.", corpus.name)
        names.append(name)
        for source, reference in scan(pairs):
            sources.append(source)
            references.append(reference)
    more = [list(read_lines(path, reading.get("encoding", "utf-8"))) for path in more_references]
    for path, lines in zip(more_references, more, strict=True):
        if len(lines) != len(sources):
            raise UserError(f"{path} has {len(lines):,} lines, but {len(sources):,} sentences are scored.")
    synthetic = any(corpus.name == "sample" for corpus in loaded)
    name = " + ".join(dict.fromkeys(names))
    return TestSet(name, loaded[0].source, loaded[0].target, synthetic, sources, [references, *more])


def _warn_if_unnamed(item: str | Path, corpus: Corpus, reading: dict[str, Any]) -> None:
    """A table with no header reads the same in both directions, so one of them is wrong."""
    if not (reading.get("source_column") or reading.get("target_column")):
        swapped: dict[str, Any] = reading | {"source": corpus.target, "target": corpus.source}
        with suppress(UserError):
            if "train" in corpus.splits and load_corpus(item, **swapped).fingerprint == corpus.fingerprint:
                logger.warning(
                    "%s does not name its languages, so its first side is read as %s. If that is %s, swap "
                    "them: in a table, with --source-column 2 --target-column 1.",
                    *(corpus.name, corpus.source, corpus.target),
                )


def check_output(output: str | Path | None, data: Data, references: Sequence[str | Path]) -> None:
    """Refuse to write over a file that is read: one of those named, one in a folder, or one with a prefix."""
    if output is None or not (file := Path(output).resolve()).exists():
        return
    check_not_a_models_file(file)
    for item in [*corpora_in(data), *references]:
        if isinstance(item, str | Path):
            path = Path(item).expanduser().resolve()
            has_prefix = file.parent == path.parent and file.name.startswith(
                (f"{path.name}.", f"{path.name}_")
            )
            if file.is_relative_to(path) or (has_prefix and not path.exists()):
                raise UserError(
                    f"{output} belongs to {item}, and would be overwritten. Choose another `output`."
                )


def log_notes(corpus: Corpus) -> None:
    """Say what a corpus's files held besides the pairs that were read."""
    for split, notes in corpus.notes.items():
        for what, count in notes.items():
            logger.info("%s: %s: %s", split, what, f"{count:,}")
    for remark in corpus.remarks:
        logger.warning("%s", remark)


def evaluate(
    test: TestSet,
    translator: Translates,
    baseline: Translates | None,
    group: ProcessGroup,
    output: str | Path | None = None,
    **search: Any,
) -> dict[str, Any]:
    """What `evaluate --json` prints."""
    options = search | _direction(translator.model.config, test, "model")
    if baseline:
        baseline_options = search | _direction(baseline.model.config, test, "baseline")
        check_comparable(len(test.sources))
    if output:
        group.on_main(lambda: Path(output).open("ab").close())  # fail before the work, and lose nothing yet
    translations = translate_whole(translator, test.sources, group, **options)
    if output:
        text = "".join(line + "\n" for line in translations)
        group.on_main(lambda: Path(output).write_bytes(text.encode()))
    others = translate_whole(baseline, test.sources, group, **baseline_options) if baseline else None
    scores = group.on_main(lambda: compare(translations, others, test.references, test.target))
    return scores | {"sentences": len(translations), "split": test.split, "synthetic": test.synthetic}


def translate_whole(
    translator: Translates, sources: Sequence[str], group: ProcessGroup, **search: Any
) -> list[str]:
    return group.share_out(
        lambda texts: translator.translate(texts, split_sentences=False, **search), sources
    )


def _direction(config: Any, test: TestSet, role: str) -> dict[str, str]:
    """The keywords that make a model translate the test set's way."""
    if config.directions:
        return choose_direction(config, test.source, test.target)._asdict()
    known, asked = (config.source_language, config.target_language), (test.source, test.target)
    if all(known) and [*map(base_language, known)] != [*map(base_language, asked)]:
        logger.warning("The %s translates %s to %s, but is scored on %s to %s.", role, *known, *asked)
    return {}
