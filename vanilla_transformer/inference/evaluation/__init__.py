"""Scoring models on a split of a corpus, or files of translations: what the `evaluate` command does."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sacrebleu.metrics import BLEU

from ...data.cache import scan
from ...data.corpus import Corpus, load_corpus, log_notes
from ...data.directions import (
    LEADING_TAG,
    Direction,
    asked_target,
    choose_direction,
    choose_directions,
    directions_of,
    tagged_targets,
)
from ...data.holdout import hold_out, reverse
from ...data.languages import base_language
from ...data.readers.paths import find_files
from ...data.readers.wmt import Version
from ...data.sources import Data, corpora_in
from ...errors import UserError
from ...runtime.output import Output
from ...runtime.processes import ProcessGroup
from ..engine import SegmentTooLong
from ..metrics import check_plain, make_bleu
from ..translator import BareTranslator
from .comparison import check_comparable, compare, report_failures
from .references import aligned, further_references, read_texts

logger = logging.getLogger(__name__)
LONGEST_WORDS = 18  # characters on average; more means that the text is not split at spaces

Files = Sequence[str | Path]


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


def evaluate_models(
    models: Sequence[BareTranslator],
    data: Data,
    split: str | None = None,
    *,
    baselines: Sequence[BareTranslator] = (),
    references: Files = (),
    tokenize: str | None = None,
    report: bool = False,
    memory: Any = None,
    output: str | Path | None = None,
    overwrite: bool = False,
    source: str | None = None,
    target: str | None = None,
    beams: int | None = None,
    length_penalty: float | None = None,
    data_config: str | None = None,
    group: ProcessGroup | None = None,
    **reading: Any,
) -> dict[str, Any]:
    """`Translator.evaluate` for several runs of a model, and of its baseline: one `Translator` for each seed.

    `bleu`, `chrf` and `perplexity` are then means, beside `bleu_sd` and so on, and the `runs`. `p_value`
    covers the choice of seeds as well as of sentences. The processes of a `group` share the sentences.
    """
    _check_runs(models, report=report, output=output)
    group = group or ProcessGroup(models[0].model.device)
    config, reading["config"] = models[0].model.config, data_config
    target = target or group.on_each(lambda: _tags_target(config, data, split, source, reading))
    reading |= languages_to_score(config, source, target)
    if output:
        remembered = [] if memory is None else corpora_in(memory)
        read = [Path(x) for x in (*corpora_in(data), *references, *remembered) if isinstance(x, str | Path)]
        destination = group.on_main(lambda: Output(Path(output), read=read, overwrite=overwrite))
        group.on_main(destination.warn_if_taken)
    test = group.on_each(lambda: load_test_set(data, split, references, **reading))
    bleu = _bleu_for(test.references, ["the references"] * len(test.references), test.target, tokenize)
    check_plain(test.sources, "the sources", tokenize, role="src")
    if not tagged_targets(config) and LEADING_TAG.match(test.sources[0]):
        logger.warning("The first source starts with a tag, but the model's config lists none.")
    if baselines:
        check_comparable(len(test.sources))
    search: dict[str, Any] = {"beams": beams, "length_penalty": length_penalty}
    ours = [search | _direction(each.model.config, test, "model") for each in models]
    theirs = [search | _direction(each.model.config, test, "baseline") for each in baselines]
    if memory is not None:
        translator: Any = models[0]  # a `Translator`: only the application knows memories
        memory = group.on_each(lambda: translator.open_memory(memory, Direction(test.source, test.target)))
        ours = [options | {"memory": memory} for options in ours]

    def translate(translator: BareTranslator, options: dict[str, Any]) -> list[str]:
        return group.share_out(partial(translator.translate_whole, **options), test.sources)

    runs = [*map(translate, models, ours)]
    if output:
        group.on_main(lambda: destination.write("".join(f"{x}\n" for x in runs[0]).encode()))
    others = [*map(translate, baselines, theirs)]
    perplexities = _perplexities([*models, *baselines], [*ours, *theirs], len(models), test, group)

    def score() -> dict[str, Any]:
        scores = compare(runs, others, test.references, bleu, perplexities)
        scores |= {"sentences": len(test.sources), "split": test.split, "synthetic": test.synthetic}
        if memory is not None:
            new = [i for i, text in enumerate(test.sources) if not _is_in(memory, text, test)]
            sides = [[[lines[i] for i in new] for lines in side] for side in (runs, others, test.references)]
            unmatched = compare(sides[0], sides[1], sides[2], bleu) | {"sentences": len(new)} if new else None
            scores["memory"] = {"matched": len(test.sources) - len(new), "unmatched": unmatched}
        if report:
            scores["report"] = report_failures(runs[0], test.references, bleu, test.sources)
        return scores

    return group.on_main(score)


def _perplexities(
    translators: list[BareTranslator], ways: list[dict], runs: int, test: TestSet, group: ProcessGroup
) -> list[float]:
    """Each one's perplexity for a token of the first references, the end tokens included.

    The first `runs` are the model's. The baseline's do not compare if the tokens differ, and are left out.
    """

    def log_probabilities(translator: BareTranslator, way: dict, pairs: Sequence[Any]) -> list[Any]:
        sources, targets = ([pair[side] for pair in pairs] for side in (0, 1))
        with suppress(SegmentTooLong):  # a reference, as the sources have been translated
            return translator._log_probabilities(sources, targets, way.get("source"), way.get("target"))
        return [None] * len(pairs)

    pairs = list(zip(test.sources, test.references[0], strict=True))
    found = [
        group.share_out(partial(log_probabilities, *x), pairs) for x in zip(translators, ways, strict=True)
    ]
    if any(sentence is None for each in found for sentence in each):
        logger.warning("A reference is too long to be scored, so there is no perplexity.")
        return []
    is_alike = len({tuple(map(len, each)) for each in found}) == 1
    means = [np.concatenate(each).mean(dtype=np.float64) for each in found[: None if is_alike else runs]]
    return np.exp(-np.array(means)).tolist()


def evaluate_files(
    hypotheses: Files,
    references: Files,
    *,
    baselines: Files = (),
    target: str | None = None,
    tokenize: str | None = None,
    report: bool = False,
    encoding: str = "utf-8",
) -> dict[str, Any]:
    """As `evaluate_models`, for files: one for each run, and each reference.

    A file has a line for each sentence, or is JSON Lines or one of WMT's test sets.
    """
    _check_runs(hypotheses, report=report)
    written, given = (
        [(path, text) for path in paths for text in read_texts(path, role, target, encoding)]
        for role, paths in [("hyp", [*hypotheses, *baselines]), ("ref", references)]
    )
    texts = aligned(written + given)
    runs, theirs, expected = (
        texts[: len(hypotheses)],
        texts[len(hypotheses) : len(written)],
        texts[len(written) :],
    )
    target = target or next((text.language for _, text in given if isinstance(text, Version)), None)
    bleu, count = _bleu_for(expected, [path for path, _ in given], target, tokenize), len(texts[0])
    for (path, _), lines in zip(written, texts, strict=False):
        check_plain(lines, path, tokenize, role="hyp")
    scores = compare(runs, theirs, expected, bleu) | {"sentences": count, "split": None, "synthetic": False}
    return scores | ({"report": report_failures(runs[0], expected, bleu)} if report else {})


def _bleu_for(
    references: list[list[str]], names: Sequence[object], language: str | None, tokenize: str | None
) -> BLEU:
    """The measure for these references, if BLEU can mean something on them."""
    for lines, name in zip(references, names, strict=True):
        check_plain(lines, name, tokenize)
    bleu = make_bleu(language, tokenize, references[0])
    sentences = [line for lines in references for line in lines]
    if sentences and not any(map(str.strip, sentences)):
        raise UserError(f"Every line of {names[0]} is blank, so there is nothing to score against.")
    text = " ".join(references[0][:1000])
    if (
        not (base_language(language) or tokenize)
        and len(text) > LONGEST_WORDS * len(bleu.tokenizer(text).split()) > 0
    ):
        raise UserError(
            f"The text of {names[0]} has so few spaces that BLEU cannot find its words. Give its language as "
            "`target`, or `tokenize` char."
        )
    if sentences and all(len(bleu.tokenizer(line).split()) < bleu.max_ngram_order for line in sentences):
        logger.warning(
            "No reference has four words, so BLEU is near 0 even for perfect translations. Use chrF."
        )
    return bleu


def _check_runs(runs: Sequence[Any], **for_one_run: Any) -> None:
    if isinstance(runs, str) or not runs:
        raise TypeError("Pass a list, with at least one run to score.")
    for name, value in for_one_run.items():
        if value and len(runs) > 1:
            raise UserError(f"`{name}` is for one run, but {len(runs)} were given.")


def _is_in(memory: Any, text: str, test: TestSet) -> bool:
    """Whether it has an exact match, or one that differs only in case, spaces and punctuation."""
    match = memory.match(text, source=test.source, target=test.target)
    if match is None:
        return False
    ours, stored = ([*filter(str.isalnum, each.casefold())] for each in (text, match.source))
    return match.score == 1 or ours == stored


def languages_to_score(config: Any, source: str | None, target: str | None) -> dict[str, Any]:
    """The keywords for `load_test_set`. A model with one direction may be scored on other languages."""
    if config.directions:
        chosen = choose_direction(config, source, target)
        known = directions_of(config)
        backward = chosen.reverse in known[: known.index(chosen)]
        return {"source": source or chosen.source, "target": target or chosen.target, "backward": backward}
    return {"source": source or config.source_language, "target": target or config.target_language}


def _tags_target(
    config: Any, data: Data, split: str | None, source: str | None, reading: dict[str, Any]
) -> str | None:
    """The target that the sources' own tag names, if nothing else chooses the direction."""
    with suppress(UserError):
        choose_direction(config, source, None)
        return None
    item, tried = corpora_in(data)[0], set()
    for direction in choose_directions(config, source, None) if tagged_targets(config) else ():
        with suppress(UserError):  # the corpus lacks these languages
            if isinstance(item, str) and not find_files(Path(item), *direction):
                return None  # it is on the Hub, which is not asked for each direction
            if direction.source not in tried:
                _, pairs = _scored_pairs(item, load_corpus(item, **reading | direction._asdict()), split)
                if target := asked_target(config, [text for text, _ in scan(pairs)]):
                    return target
                tried.add(direction.source)
    return None


def _scored_pairs(item: Any, corpus: Corpus, split: str | None) -> tuple[str, Any]:
    if split is None and not isinstance(item, str | Path | Mapping):  # they were picked to be scored
        return "all", corpus.splits["train"]
    return corpus.evaluation_split(split)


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
    names, sources, references = [], [], []
    for item, corpus in zip(items, loaded, strict=True):
        name, pairs = _scored_pairs(item, corpus, split)
        if backward and isinstance(item, str | Path):
            _warn_if_unnamed(item, corpus, reading)
        if name == "validation" and corpus.holds_out:
            if backward:  # Training held pairs out of the reversed corpus. Repeat that to get the same ones.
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
    languages, encoding = (loaded[0].source, loaded[0].target), reading.get("encoding", "utf-8")
    sets = [
        references,
        *further_references(more_references, items, (sources, references), languages, encoding),
    ]
    synthetic = any(corpus.name == "sample" for corpus in loaded)
    name = " + ".join(dict.fromkeys(names))
    return TestSet(name, *languages, synthetic, sources, sets)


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


def _direction(config: Any, test: TestSet, role: str) -> dict[str, str]:
    """The keywords that make a model translate the test set's way."""
    if config.directions:
        return choose_direction(config, test.source, test.target)._asdict()
    known, asked = (config.source_language, config.target_language), (test.source, test.target)
    if all(known) and [*map(base_language, known)] != [*map(base_language, asked)]:
        logger.warning("The %s translates %s to %s, but is scored on %s to %s.", role, *known, *asked)
    return {}
