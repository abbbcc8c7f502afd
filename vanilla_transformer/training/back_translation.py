"""Back-translation (Sennrich et al. 2016), as further stages after an ordinary run.

1. A copy of the trained model learns the reverse direction, unless the model already has it.
2. It translates the monolingual text. Each translation is the source of a new pair, whose target is real.
3. Another copy of the trained model goes on training, on the real pairs and the new ones.
4. It ends on the real pairs alone, since the new ones have faulty sources and may be on other subjects.

Each stage that trains is a plain run, with a folder among the main run's checkpoints. So a run resumes at
any point.
"""

import json
import logging
import math
import time
from dataclasses import replace
from typing import Any

import numpy as np

from ..data.cache import cached_by_text
from ..data.mixture import Mixture
from .fine_tuning import FOR_NEW_MODELS, RATE_SHARE
from .fit import fit
from .machine_translation import machine_translate
from .run import ActiveRun
from .selection import Choice, Scorer, choose_weights, no_worse_than

logger = logging.getLogger(__name__)
# The length of each stage, as a multiple of the ordinary run's. Translating ends sooner if the text runs out.
REVERSE, TRANSLATING, MIXED, REAL = 0.5, 0.25, 0.75, 0.25
# Bounds on the lines to back-translate. Within them, as many are taken as the mixed stage can train on.
FEWEST_LINES, MOST_LINES = 1_000, 1_000_000
CHUNK = 1_000  # lines for each process, between looks at the clock
# The stages fine-tune, but copy these settings from the ordinary run in place of fine-tuning's defaults.
COPIED_SETTINGS = (
    "learning_rate",
    "batch_tokens",
    "bias_rate",
    "bias_decay",
    "spelling_rate",
    "augment",
    "replay",
    "anchor",
)

TranslatedTexts = list[list[tuple[str, str]]]  # for each of the mixture's monolingual texts


def leave_time_for_stages(run: ActiveRun) -> None:
    """The stages share a run's `minutes`, whereas they add to its `steps`."""
    if run.asked.minutes:
        stages = 1 + TRANSLATING + MIXED + REAL + (REVERSE if _needs_reverse(run.mixture) else 0)
        run.asked = replace(run.asked, minutes=run.asked.minutes / stages)


def back_translate(run: ActiveRun, without: Choice) -> Choice:
    """The best weights of the stages, or `without`, those of the ordinary run, if they are no better."""
    mixture, group = run.mixture, run.group
    if run.state.stopped and run.state.step != run.state.cooling_to:  # by the user, and not by `patience`
        logger.warning("The run was ended early, so the `monolingual` text was not used.")
        return without

    path = run.folder.stages / "translations.json"
    saved = group.on_main(lambda: json.loads(path.read_bytes()) if path.exists() else None)
    if saved is None:
        saved = _translate(run, _reverse_stage(run) if _needs_reverse(mixture) else run)
        group.on_main(lambda: run.folder.write_lines(path, [json.dumps(saved)]))

    logger.info("Training on the real pairs and the back-translated ones.")
    # The run's own rate would undo much of what the model has learnt.
    gentle = {"learning_rate": RATE_SHARE * run.settings.learning_rate, "dropout": run.settings.dropout}
    with_new_pairs = group.on_each(lambda: _with_new_pairs(mixture, saved["pairs"]))
    mixed = _stage(run, "mixed", run, with_new_pairs, MIXED, gentle)
    best = choose_weights(mixed)
    logger.info(f"Its validation BLEU is {best.scores['bleu']:.2f}. Training on the real pairs alone.")
    real = _stage(run, "real", mixed, mixture, REAL, gentle)
    best = no_worse_than(best, choose_weights(real), Scorer(real))
    run.state.seconds += saved["seconds"] + mixed.state.seconds + real.state.seconds
    run.record.back_translated = sum(map(len, saved["pairs"]))

    choice = no_worse_than(without, replace(best, step=run.state.step), Scorer(run))
    kept = choice is not without
    report = {"without": without.scores["bleu"], "with": (choice if kept else best).scores["bleu"]}
    run.record.back_translation = report | {"kept": kept}
    logger.log(
        logging.INFO if kept or not run.group.is_main else logging.WARNING,
        f"Validation BLEU is {report['with']:.2f} with back-translation and {report['without']:.2f} without, "
        f"so the model that was trained {'with' if kept else 'without'} it is saved.",
    )
    return choice


def _stage(
    run: ActiveRun, name: str, start: ActiveRun, mixture: Mixture, length: float, overrides: dict[str, Any]
) -> ActiveRun:
    """A plain run that fine-tunes `start`'s model on `mixture`, for `length` times as long as `run` took."""
    minutes = run.settings.minutes and length * run.settings.minutes
    requested = {key: value for key, value in run.request.requested.items() if key not in FOR_NEW_MODELS}
    requested |= {key: getattr(run.settings, key) for key in COPIED_SETTINGS} | overrides
    requested |= {"minutes": minutes, "steps": None if minutes else math.ceil(length * run.state.step)}
    request = replace(run.request, output=run.folder.stages / name, requested=requested | {"epochs": None})
    request = replace(request, from_model=None, revision=None, test=False, on_validation=None, tracker=[])
    stage = ActiveRun(replace(request, precision=run.group.precision), run.group)
    stage.parent, stage.mixture = start.translator(), replace(mixture, monolingual=[])
    fit(stage)
    return stage


def _needs_reverse(mixture: Mixture) -> bool:
    return any(direction not in mixture.train for direction, _ in mixture.monolingual)


def _reverse_stage(run: ActiveRun) -> ActiveRun:
    logger.info("Training a model in the reverse direction, to back-translate with.")
    mixture, free_to_forget = run.mixture, {"replay": 0.0, "anchor": 0.0}
    train = run.group.on_each(lambda: {way: mixture.reversed(way.reverse) for way, _ in mixture.monolingual})
    stage = _stage(run, "reverse", run, replace(mixture, train=train), REVERSE, free_to_forget)
    logger.info(f"Its validation BLEU is {choose_weights(stage).scores['bleu']:.2f}.")
    return stage


def _translate(run: ActiveRun, reverse: ActiveRun) -> dict[str, Any]:
    """Back-translate the lines in a fixed random order, until there are enough or the time is up.

    Returns the "pairs" of each file, and the "seconds" that they took, with those of a reverse stage.
    """
    data, settings, group = run.data, run.settings, run.group
    texts, translator = run.mixture.monolingual, reverse.translator()
    # The file and the row of each line
    rows = np.vstack([np.c_[np.full(len(x.usable), i), x.usable] for i, x in enumerate(data.monolingual)])
    pairs_seen = int(data.pairs_seen(MIXED * run.state.step))
    chosen = np.random.default_rng(settings.seed).permutation(rows)
    chosen = chosen[: np.clip(pairs_seen // 2, FEWEST_LINES, MOST_LINES)]  # the other half are real
    started, allowed = time.monotonic(), TRANSLATING * 60 * (settings.minutes or math.inf)
    pairs: TranslatedTexts = [[] for _ in texts]
    for start in range(0, len(chosen), CHUNK * group.size):
        chunk = chosen[start : start + CHUNK * group.size]
        for file, (back, text) in enumerate(texts):
            lines = [text[row]["target"] for row in chunk[chunk[:, 0] == file, 1].tolist()]
            pairs[file] += zip(machine_translate(translator, lines, back, group), lines, strict=True)
        if group.any(time.monotonic() - started > allowed):
            break
    done = sum(map(len, pairs))
    reason = "" if done == len(rows) else ": a longer run would use more"
    logger.info(f"Back-translated {done:,} of {len(rows):,} lines{reason}.")
    seconds = group.max(time.monotonic() - started) + (0 if reverse is run else reverse.state.seconds)
    return {"pairs": pairs, "seconds": seconds}


def _with_new_pairs(mixture: Mixture, made: TranslatedTexts) -> Mixture:
    """The real pairs are repeated until they are about as many as the new ones."""
    train = dict(mixture.train)
    for direction, real in mixture.train.items():
        files = zip(mixture.monolingual, made, strict=True)
        if pairs := [pair for (back, _), pairs in files if back.reverse == direction for pair in pairs]:
            repeated = [real] * max(1, round(len(pairs) / len(real)))
            train[direction] = mixture.extended(repeated, cached_by_text(pairs, "The back-translation"))
    return replace(mixture, train=train)
