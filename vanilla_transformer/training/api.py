"""`train`. A run flows forward once: request → corpus → tokens → plan → model → updates → scores → card."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator

from ..data.cache import scan
from ..data.corpus import log_notes
from ..data.directions import as_trained, choose_direction, main_directions
from ..data.holdout import OVERLAP_LIMIT
from ..data.mixture import Mixture, load_mixture
from ..data.sources import Data
from ..errors import UserError
from ..inference.metrics import check_language, check_plain
from ..inference.translator import BareTranslator
from ..modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration
from ..runtime.checkpoints import has_checkpoint
from ..runtime.console import few_warnings, no_progress_bars, showing_messages
from ..runtime.devices import memory_bytes, out_of_memory_advice
from ..runtime.processes import asked_precision, join_process_group
from . import presets
from .finish import finish
from .fit import fit
from .monitor import check_trackers
from .request import Request, SettingsSource
from .run import ActiveRun
from .selection import choose_weights

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """A finished run, as `train` returns it.

    output: Its folder.
    scores: For "validation", and "test" if it was asked for: "bleu", "chrf" and their signatures.
    record: What `run.json` holds.
    examples: A few validation sources of the first direction, to try it on.
    is_main: Under a launcher, whether this process is the one that should report.
    url: The model's page on the Hub, if it was pushed.
    """

    output: Path
    scores: dict[str, dict[str, Any]]
    record: dict[str, Any] = field(repr=False)
    bare: BareTranslator = field(repr=False)
    examples: list[str] = field(repr=False)
    is_main: bool = field(repr=False)
    url: str | None = field(repr=False)

    @cached_property
    def translator(self) -> Any:
        """The saved model as a `Translator`, ready to use."""
        from .. import Translator  # only now is the application imported

        return Translator(self.bare.model, self.bare.tokenizer)


def train(
    data: Data | None,
    output: str | Path,
    *,
    source: str | Sequence[str] | None = None,
    target: str | Sequence[str] | None = None,
    both_directions: bool = False,
    monolingual: str | Path | Sequence[str | Path] | None = None,
    clean: bool = False,
    preset: str | None = None,
    settings: SettingsSource | Sequence[SettingsSource] | None = None,
    from_model: str | Path | None = None,
    revision: str | None = None,
    continue_from: str | Path | None = None,
    teacher: str | Path | Sequence[str | Path] | None = None,
    model_class: type[VanillaTransformerForConditionalGeneration] | None = None,
    on_validation: Callable[[dict[str, float]], object] | None = None,
    test: bool = False,
    data_config: str | None = None,
    source_column: str | None = None,
    target_column: str | None = None,
    encoding: str = "utf-8",
    quotes: str | None = None,
    device: str | torch.device | None = None,
    precision: str | None = None,
    compile: bool | None = None,
    accelerator: Accelerator | None = None,
    attn_implementation: str | None = None,
    micro_batch_tokens: int | None = None,
    save_every: int | None = None,
    keep_checkpoints: int | None = None,
    tracker: str | Sequence[str] | None = None,
    license: str | None = None,
    push_to_hub: str | None = None,
    private: bool = False,
    command: str | None = None,
    **overrides: Any,
) -> Run:
    """Train a translator and save it in `output`. The same call again resumes the run, or returns it.

    Each flag of `vanilla-transformer train` is a keyword. `--from` is `from_model`, and `--continue` is
    `continue_from`.

    Args:
        data: What `--data` takes, a `Dataset` or `DatasetDict`, a list of (source, target) pairs, or a list
            of any of these. With a `teacher` and `monolingual` text, it may be None.
        source, target: Language codes. Either may list several, as in "hsb,dsb".
        monolingual: A file, or several, of text in a target language, to back-translate and train on. With a
            `teacher`, it may be in a source language.
        preset: By default "small", or "medium" for 150,000 pairs or more with a GPU or 600 `minutes`.
        clean: Drop bad training pairs, and list them in `dropped.jsonl`.
        settings: A TOML or JSON file, a finished run's `run.json`, or a dict. Keywords override it.
        model_class: A subclass to train in the stock model's place.
        on_validation: Gets each validation's row of `metrics.jsonl`, in the main process. If it returns
            True, the run ends there, and is scored and saved.
        accelerator: Your own, to make the updates. Its device, precision and dynamo backend are used, and its
            trackers get the metrics.
        command: How the card says the model was trained. By default, this call.
        overrides: Any field of `training.settings.Settings`, such as `minutes`, `dropout` or `d_model`.

    Raises:
        UserError: For a mistake in the data or the settings. It is a `ValueError`.
        KeyboardInterrupt: After Ctrl-C or SIGTERM, once a checkpoint is saved.
    """
    request = Request(**locals())
    with (
        showing_messages(),
        no_progress_bars(),
        join_process_group(precision, device, compile, accelerator) as group,
        # The run's seed must not fix the caller's random numbers.
        torch.random.fork_rng([group.device] if group.device.type == "cuda" else [], device_type="cuda"),
        torch.enable_grad(),
    ):
        request.precision = asked_precision(precision, accelerator)
        request.requested, request.left_open = group.on_main(request.read_settings)
        run = ActiveRun(request, group)
        _check_before_reading_data(run)
        if request.continue_from:
            from . import continuing

            continuing.inherit(run, request.continue_from)
        is_finished = run.earlier is not None and run.earlier.status == "finished"
        is_begun = is_finished or group.on_main(lambda: has_checkpoint(run.folder.checkpoints))
        is_begun |= run.previous.get("has_checkpoint", False)
        if request.from_model and not is_begun:  # a checkpoint holds all that a run needs of its parent
            from .opening import open_model

            run.parent = open_model(run, request.from_model, revision)
        run.mixture = _load_corpus(run)
        if request.continue_from:
            continuing.check_same_text(run)
        elif request.is_preset_open and not (request.from_model or request.teacher):
            _choose_preset(run)
        if run.earlier:
            request.check_same_run(run.earlier, run.mixture)
        if is_finished:
            from .opening import reopen

            reopen(run)
        else:
            with run.folder.locked(run.earlier, group), out_of_memory_advice("Lower `micro_batch_tokens`."):
                _train_and_save(run)
        record = run.record
        if group.is_main:
            for remark in record.gains:
                logger.info("%s", remark)
            if record.verdict:
                logger.warning("%s", record.verdict)
        url = None
        if push_to_hub:
            from ..sharing.hub import push

            url = group.on_main(lambda: push(request.output, push_to_hub, private))
    examples = [text for text, _ in islice(scan(run.mixture.corpora[0].training_splits()[1]), 3)]
    return Run(
        request.output, record.scores, record.to_json(), run.translator(), examples, group.is_main, url
    )


def _train_and_save(run: ActiveRun) -> None:
    if run.request.teacher:
        from .distillation import distil

        distil(run)
    if run.mixture.monolingual:
        from .back_translation import back_translate, leave_time_for_stages

        leave_time_for_stages(run)
    fit(run)
    with few_warnings():
        choice = choose_weights(run)
        finish(run, back_translate(run, choice) if run.mixture.monolingual else choice)


def _check_before_reading_data(run: ActiveRun) -> None:
    """Refuse what cannot work, and read any record that the folder holds."""
    request, group = run.request, run.group
    group.on_each(lambda: run.asked.check_fits(memory_bytes(group.device)))
    group.on_main(lambda: check_trackers(request.tracker))
    run.earlier = group.on_main(run.folder.earlier_record)
    if repo := request.push_to_hub:
        from ..sharing.hub import check_access

        group.on_main(lambda: check_access(repo, request.private, request.license))


def _choose_preset(run: ActiveRun) -> None:
    """Choose a new model's size, unless a width was given. A run that has begun keeps its size."""
    request, group, pairs = run.request, run.group, sum(map(len, run.mixture.train.values()))
    if {"d_model", "d_ff"} & request.requested.keys():
        return
    preset = presets.default_preset(pairs, run.asked.minutes, not group.any(group.device.type != "cuda"))
    if (run.earlier.preset if run.earlier else preset) == "medium":
        request.preset = "medium"
        run.choose_settings()
        logger.info(f"With {pairs:,} pairs, the preset is medium. For a quicker model, set it to small.")
    if pairs >= presets.MEDIUM_PAIRS and (request.command or "").startswith("vanilla-transformer train"):
        request.command = f"{request.command} --preset {request.preset}"  # for any hardware


def _load_corpus(run: ActiveRun) -> Mixture:
    request = run.request
    options = _languages(run) | {
        name: getattr(request, name)
        for name in ("monolingual", "source_column", "target_column", "encoding", "quotes", "clean")
    }
    if request.data is None and not (request.teacher and request.monolingual):
        raise UserError("Give `data`. Only a `teacher` with `monolingual` text can do without it.")
    options |= {"has_teacher": bool(request.teacher), "config": request.data_config}
    limit = 0.0 if request.teacher else OVERLAP_LIMIT
    if before := run.earlier or run.previous_record:  # to go on with the same pairs
        limit = before.data.overlap_limit
    mixture = run.group.on_each(lambda: load_mixture(request.data, overlap_limit=limit, **options))
    for corpus in mixture.corpora:
        log_notes(corpus)
        if request.test and "test" not in corpus.splits:
            raise UserError(
                f"`test` was given, but {corpus.name} has no test split beside its training pairs."
            )
    for warning in mixture.warnings:
        logger.warning("%s", warning)
    for remark in mixture.remarks:
        logger.info("%s", remark)
    for split in request.scored_splits if request.data is not None else ():
        for direction, pairs in mixture.scored(split).items():
            sources, references = ([pair[side] for pair in scan(pairs)] for side in (0, 1))
            check_language(direction.target, references)
            check_plain(sources, f"the {split} sources", role="src", refuse=False)
            check_plain(references, f"the {split} references", refuse=False)
    if len(set(run.group.gather(lambda: mixture.fingerprint))) > 1:
        raise UserError(f"{mixture.name} is not the same text on every machine.")
    return mixture


def _languages(run: ActiveRun) -> dict[str, Any]:
    """The `source`, `target` and `both_directions` to train. Fine-tuning defaults to the parent's."""
    request, source, target, both = run.request, "", "", False
    if run.parent:
        directions = main_directions(config := run.parent.model.config)
        if request.source or request.target:
            with suppress(UserError):  # a direction that is new to the parent
                directions = [choose_direction(config, request.source, request.target)]
        source, target, both = as_trained(directions)
    elif run.earlier and request.from_model:
        data = run.earlier.data
        source, target, both = data.source, data.target, data.both_directions
    source, target = request.source or source, request.target or target
    if source and source == target and not (request.source and request.target):
        raise UserError(f"The model would translate {source} to {source}. Give both `source` and `target`.")
    both = request.both_directions or (both and not (request.source or request.target))
    return {"source": source or None, "target": target or None, "both_directions": both}
