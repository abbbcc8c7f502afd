"""After the last update: the final scores, what they say of the model, and saving it with its card."""

import logging
import shutil
from itertools import count
from pathlib import Path
from random import Random
from statistics import fmean

import numpy as np

from ..inference.engine import ALPHA
from ..inference.model_files import vocabulary_digest
from ..inference.pytorch.generation import generation_config
from ..runtime.files import flush_to_disk
from ..sharing.card import CURVE, write_card
from .monitor import greedy_search
from .presets import PRESETS, fitted_rate
from .run import ActiveRun, set_weights
from .selection import LEAST_BLEU, Choice, Scorer, Scores, fit_length_penalty
from .settings import ResolvedSettings

logger = logging.getLogger(__name__)
PLACEHOLDER_TRIALS = 50  # sentences
LEAST_COPIED = 0.9  # the share of them that must keep their placeholders
LEAST_CHRF = 35  # translations of short labels can be good with a BLEU near 0
# A model has learnt nothing if the right source makes a reference's tokens no likelier than a wrong one does.
LEAST_GAIN = 0.05  # in a token's log-probability
FEW_UPDATES = 200
HIGH_RATE, LOW_RATE = 3, 100  # how many times above or below the usual rate is suspect


def finish(run: ActiveRun, choice: Choice) -> None:
    """Score the chosen weights, and save them with their card and their record."""
    record, state = run.record, run.state
    set_weights(run.model, choice.weights)
    if run.data.augmentation:
        run.model.config.placeholders = run.group.on_main(lambda: _learnt_placeholders(run))
    choice = _with_fitted_length_penalty(run, choice)
    judged = {"validation": choice}
    if run.request.test:
        judged["test"] = Scorer(run, "test").judge(choice.weights, choice.step)
    record.status, record.stopped_early = "finished", state.stopped
    record.steps, record.minutes = state.step, state.seconds / 60
    record.epochs = state.step / len(run.data.sampler)
    record.saved_step, record.kept_parent, record.kept_change = choice.step, choice.step == 0, choice.share
    record.scores = {split: each.scores for split, each in judged.items()}
    if record.parent_scores:
        from .fine_tuning import compare_with_parent

        compare_with_parent(run, judged)
    if record.teacher:
        from .distillation import measure

        record.teacher = run.teacher | {"student": measure(run, run.translator())}
    record.verdict = _verdict(run, choice.scores)
    run.group.on_main(lambda: _save(run))


def _learnt_placeholders(run: ActiveRun) -> list[str]:
    """The vocabulary's placeholders, if the model has learnt to copy them in validation sentences."""
    augmentation, validation = run.data.augmentation, run.data.validation
    if not augmentation or not augmentation.placeholders:
        return []
    rows = np.resize(np.random.default_rng(0).permutation(validation.usable), PLACEHOLDER_TRIALS).tolist()
    changes = [augmentation.with_placeholder] * len(rows)
    pairs = augmentation.apply([validation[row] for row in rows], changes, [Random(0)] * len(rows))
    sources = [source.tolist() for source, _ in pairs]
    tokens = {run.tokenizer.encode(text)[0] for text in augmentation.placeholders}
    found = greedy_search(run.model.eval(), run.tokenizer, sources)
    copied = [
        [x for x in source if x in tokens] == [x for x in target if x in tokens]
        for source, target in zip(sources, found, strict=True)
    ]
    return augmentation.placeholders if fmean(copied) >= LEAST_COPIED else []


def _with_fitted_length_penalty(run: ActiveRun, choice: Choice) -> Choice:
    """A penalty that the user chose is not fitted, and nor is a parent's or the paper's."""
    record, settings = run.record, run.settings
    is_chosen = "length_penalty" in record.requested and "length_penalty" not in record.left_open
    if is_chosen or record.from_model or settings.length_penalty == ALPHA or settings.beams == 1:
        return choice
    fitted, alpha = fit_length_penalty(Scorer(run), choice, settings.length_penalty)
    if alpha != settings.length_penalty:
        record.fitted_length_penalty, search = alpha, (settings.beams, alpha, settings.max_length)
        run.model.generation_config = generation_config(run.model.config, run.tokenizer, *search)
        logger.info(
            f"The model's length penalty is {alpha}, which scores higher than {settings.length_penalty}."
        )
    return fitted


def _verdict(run: ActiveRun, scores: Scores) -> str | None:
    """Why the run's model, with these validation scores, is not usable. None if it may be."""
    if scores["bleu"] >= LEAST_BLEU or scores["chrf"] >= LEAST_CHRF:
        return None
    figures = f"BLEU {scores['bleu']:.1f}, chrF {scores['chrf']:.1f}"
    scorer = Scorer(run)
    gain = scorer.log_probability({}) - scorer.log_probability({}, with_wrong_sources=True)
    cause = _likely_cause(run.settings, run.state.step)
    if gain < LEAST_GAIN and scores["sentences"] > 1:
        cause = cause or "Check with the `data` command that the pairs line up, and that there are thousands."
        return (
            f"The model has learnt nothing: its translations do not depend on the source ({figures}). {cause}"
        )
    cause = cause or "It needs more pairs that are like them, in subject and in length."
    return f"The model is not usable on text like its validation sentences ({figures}). {cause}"


def _likely_cause(settings: ResolvedSettings, steps: int) -> str | None:
    usual = fitted_rate(PRESETS["small"].learning_rate or 0, steps, settings.d_model, settings.d_ff)
    if settings.optimizer == "adam":  # the peak of the paper's equation 3
        usual = (settings.d_model * (PRESETS["base"].warmup or 1)) ** -0.5
    if not usual / LOW_RATE <= settings.learning_rate <= usual * HIGH_RATE:
        return (
            f"The likely cause is its learning rate of {settings.learning_rate:.2g}: try about {usual:.1g}."
        )
    if steps < max(FEW_UPDATES, settings.warmup):
        return f"The likely cause is that it made only {steps:,} updates: train for longer."
    return None


def _save(run: ActiveRun) -> None:
    """The record is written last: until it says "finished", the same command redoes these steps."""
    model, tokenizer, record, folder = run.model, run.tokenizer, run.record, run.folder
    with folder.writing():
        # If config.json exists, an interrupted save wrote the card and the curve, not the user.
        if not (folder.path / "config.json").exists():
            _keep_users_file(folder.path / "README.md")
            _keep_users_file(folder.path / CURVE)
        model.lineage = record.lineage
        model.config.vocabulary_digest = vocabulary_digest(tokenizer)
        model.save_pretrained(folder.path)
        del model.config.vocabulary_digest  # a later save may go with another tokenizer
        tokenizer.save_pretrained(folder.path)
        for weights in folder.path.glob("model*.safetensors"):  # safetensors makes them private
            shutil.copymode(folder.path / "config.json", weights)
        write_card(folder.path, record.to_json())
        for path in filter(Path.is_file, folder.path.glob("[!.]*")):
            flush_to_disk(path)
    folder.write_record(record)
    folder.clear_checkpoints(record.keep_checkpoints)


def _keep_users_file(path: Path) -> None:
    """Rename a file that was put here while the run trained, and that saving would overwrite."""
    if path.is_file():
        backups = (path.with_name(f"{path.name}.{number}.bak") for number in count(1))
        kept = path.rename(next(backup for backup in backups if not backup.exists()))
        logger.warning("The model needs the name %s, so the file that had it is now %s.", path.name, kept)
