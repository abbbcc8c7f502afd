"""Sequence-level distillation (Kim and Rush 2016): a student trains on a teacher's translations.

Text is translated in chunks, which the processes share and each of which is cached. So a stopped run loses
little, and another student of the same teacher translates nothing again.
"""

import logging
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from datasets import Dataset

from ..data.cache import cached, cached_by_text, digest, file_hash, scan
from ..data.directions import Direction, choose_directions
from ..data.holdout import leave_out, reverse
from ..errors import UserError
from ..inference.confidence import DOUBTFUL
from ..inference.engine import default_search
from ..inference.model_files import is_export
from ..inference.translator import BareTranslator, Search
from ..runtime.checkpoints import checksum, unique_state
from ..runtime.console import StandardError, few_warnings
from .machine_translation import usable_translations
from .monitor import ProgressLine
from .run import ActiveRun
from .selection import Scorer

logger = logging.getLogger(__name__)
CHUNK = 2_000  # lines


def distil(run: ActiveRun) -> None:
    """Put the teacher's pairs in place of the run's own, and note in `run.teacher` what the teacher did."""
    request, mixture, teacher = run.request, run.mixture, Teacher(run)
    if run.before and run.before.teacher and run.before.teacher["digest"] != teacher.digest:
        raise UserError("The `teacher` is not the model that this run began with. Start a new run.")
    texts = [*mixture.train.items(), *mixture.monolingual]
    for direction, _ in texts:
        teacher.search(direction)  # refuse now what would stop it later
    run.mixture = replace(mixture, monolingual=[], as_read=mixture.fingerprint)
    if request.data is None:  # the held-out lines get the teacher's translations as their references
        lines, held_out = (corpus := mixture.corpora[0]).training_splits()
        references = teacher.translate(held_out, mixture.forward[0], least_confidence=0.0)
        run.mixture.corpora = [replace(corpus, splits={"train": lines, "validation": references})]
    measured = measure(run, teacher.translator)

    # Only monolingual text is also used the other way round, as a back-translation.
    sources = {way: teacher.translate(pairs, way, DOUBTFUL) for way, pairs in mixture.train.items()}
    made = [(way, teacher.translate(lines, way, DOUBTFUL)) for way, lines in mixture.monolingual]

    def new_pairs(direction: Direction) -> Dataset:
        parts = [sources[direction], *(pairs for way, pairs in made if way == direction)]
        parts += [reverse(pairs) for way, pairs in made if way == direction.reverse]
        return leave_out(parts, run.mixture.unseen())[0]

    run.mixture.train = run.group.on_each(lambda: {way: new_pairs(way) for way in sources})
    total, kept = (sum(len(pairs) for _, pairs in each) for each in (texts, [*sources.items(), *made]))
    logger.log(
        logging.WARNING if kept < total / 2 else logging.INFO,
        f"The teacher translated {total:,} lines. "
        f"Dropped {total - kept:,} that are blank, too long or doubtful.",
    )
    run.teacher = {
        "names": list(request.teacher),
        "digest": teacher.digest,
        "monolingual": [*map(str, request.monolingual)],
        "translated": total,
        "dropped": total - kept,
        "is_agreement": request.data is None,
        "teacher": measured,
    }


def measure(run: ActiveRun, translator: BareTranslator) -> dict[str, Any]:
    """A model's BLEU and speed on the test split or else on validation, and the size of its weights."""
    scorer = Scorer(run, split := run.request.scored_splits[-1], translator)
    with few_warnings():
        way, pairs = next(iter(scorer.pairs.items()))
        translator.translate_whole([pairs[0][0]], **way._asdict())  # the first call prepares the weights
        started, translations = time.monotonic(), scorer.translate({})
        seconds = run.group.max(time.monotonic() - started)
    scores = run.group.on_main(lambda: scorer.score(translations))
    if translator.is_export:
        size = (translator.model.folder / "model.bin").stat().st_size
    else:
        size = sum(x.nbytes for model in (translator.model, *translator._others) for x in model.parameters())
    speed = scores["sentences"] / seconds
    return {"split": split, "bleu": scores["bleu"], "megabytes": size / 1e6, "sentences_per_second": speed}


def side_by_side(facts: dict[str, Any]) -> str:
    """A table of what `measure` found, from a record's `teacher`."""
    score = "Agreement" if facts["is_agreement"] else "BLEU"
    row = "{bleu:10.2f}{megabytes:8.1f}{sentences_per_second:13,.0f}"
    rows = (f"\n{role.title():<10}{row.format(**facts[role])}" for role in ("teacher", "student"))
    return f"\n{facts['student']['split']:<10}{score:>10}      MB  Sentences/s{''.join(rows)}"


class Teacher:
    def __init__(self, run: ActiveRun) -> None:
        names, self.group = list(run.request.teacher), run.group

        def load() -> BareTranslator:
            device = None if is_export(names[0]) else run.group.device  # an export stays on the CPU
            return BareTranslator.from_pretrained(names, device=device)

        self.translator = run.group.on_each(load)
        self.digest, *others = set(run.group.gather(self._digest))
        if others:
            raise UserError("The `teacher` is not the same model on every machine.")

    def search(self, direction: Direction) -> Search:
        model = self.translator.model
        try:
            own = choose_directions(model.config, *direction)[0]
        except UserError as error:
            raise UserError(f"The `teacher` has to translate {direction}. {error}") from None
        return Search(self.translator._engine, own, *default_search(model))

    def translate(self, lines: Dataset, direction: Direction, least_confidence: float) -> Dataset:
        """Each source of `lines` with its translation, if that is usable."""
        search, group, stream = self.search(direction), self.group, StandardError()

        def translate_chunk(texts: list[str]) -> list[tuple[str, str]]:
            def read(_: Counter[str]) -> Iterator[tuple[str, str]]:
                found = usable_translations(search, search.whole_sources(texts), least_confidence)
                return (pair for pair in zip(texts, found, strict=True) if pair[1])

            key = ("taught", self.digest, search.direction, least_confidence, digest(texts))
            return list(scan(cached(key, read, "The teacher's translation")[0])) if texts else []

        def pairs() -> Iterator[tuple[str, str]]:
            sources = (source for source, _ in scan(lines))
            while texts := list(islice(sources, CHUNK * group.size)):
                mine = texts[CHUNK * group.rank : CHUNK * (group.rank + 1)]
                for chunk in group.gather(partial(translate_chunk, mine)):
                    yield from chunk
                progress.update(len(texts))

        shown = {"file": stream, "disable": not group.is_main, "mininterval": 0.2 if stream.isatty() else 30}
        with ProgressLine(
            desc=f"Translating {direction}", total=len(lines), unit="line", **shown
        ) as progress:
            made = cached_by_text(pairs(), "The teacher's translation")
        if not len(made):
            raise UserError(
                f"The `teacher` has no usable translation of any of {len(lines):,} lines, {direction}."
            )
        return made

    def _digest(self) -> str:
        """A hash of all that decides its translations."""
        translator = self.translator
        if translator.is_export:
            return digest(
                [file_hash(x) for x in sorted(translator.model.folder.glob("*.*")) if x.suffix != ".md"]
            )
        search = translator.model.generation_config.to_diff_dict() | {"transformers_version": None}
        facts = str([sorted(search.items()), sorted(translator.tokenizer.get_vocab().items())])
        weights = (unique_state(model).items() for model in (translator.model, *translator._others))
        return digest([checksum({name: x.cpu() for name, x in each}, facts) for each in weights])
