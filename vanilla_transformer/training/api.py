"""`train`, and the run that it returns."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from ..data.cache import scan
from ..data.corpus import Data
from ..data.directions import as_trained, main_directions
from ..data.mixture import Mixture, load_mixture
from ..errors import UserError
from ..inference.evaluation import log_notes
from ..inference.metrics import check_language
from ..inference.translator import Translator
from ..modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration
from ..runtime.checkpoints import has_checkpoint
from ..runtime.console import no_progress_bars, showing_messages
from ..runtime.devices import out_of_memory_advice
from ..runtime.processes import ProcessGroup, asked_precision, join_process_group
from ..sharing import hub
from .folder import RunFolder
from .presets import choose_settings
from .record import RunRecord
from .request import Request, SettingsSource, requested_settings
from .run import reopen, run_training
from .start import Trained, check_model_fits, share_model
from .trackers import check_trackers

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """A finished run, as `train` returns it.

    output: Its folder.
    scores: For "validation", and "test" if it was asked for: "bleu", "chrf" and their signatures.
    record: What `run.json` holds.
    translator: The saved model, ready to use.
    examples: A few validation sources of the first direction, to try it on.
    is_main: Under a launcher, whether this process is the one that should report.
    url: The model's page on the Hub, if it was pushed.
    """

    output: Path
    scores: dict[str, dict[str, Any]]
    record: dict[str, Any] = field(repr=False)
    translator: Translator = field(repr=False)
    examples: list[str] = field(repr=False)
    is_main: bool = field(repr=False)
    url: str | None = field(repr=False)


def train(
    data: Data,
    output: str | Path,
    *,
    source: str | Sequence[str] | None = None,
    target: str | Sequence[str] | None = None,
    both_directions: bool = False,
    monolingual: str | Path | Sequence[str | Path] | None = None,
    clean: bool = False,
    preset: str = "small",
    settings: SettingsSource | Sequence[SettingsSource] | None = None,
    from_model: str | Path | None = None,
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
    attn_implementation: str | None = None,
    micro_batch_tokens: int | None = None,
    save_every: int | None = None,
    tracker: str | Sequence[str] | None = None,
    license: str | None = None,
    push_to_hub: str | None = None,
    private: bool = False,
    command: str | None = None,
    **overrides: Any,
) -> Run:
    """Train a translator and save it in `output`. The same call again resumes the run, or returns it.

    Each flag of `vanilla-transformer train` is a keyword, and `--from` is `from_model`.

    Args:
        data: What `--data` takes, a `Dataset` or `DatasetDict`, a list of (source, target) pairs, or a list
            of any of these.
        source, target: Language codes. Either may list several, as in "hsb,dsb".
        monolingual: A file, or several, of text in a target language, to back-translate and train on.
        clean: Drop bad training pairs, and list them in `dropped.jsonl`.
        settings: A TOML or JSON file, a finished run's `run.json`, or a dict. Keywords override it.
        model_class: A subclass to train in the stock model's place.
        on_validation: Gets each validation's row of `metrics.jsonl`, in the main process. If it returns
            True, the run ends there, and is scored and saved.
        command: How the card says the model was trained. By default, this call.
        overrides: Any field of `training.settings.Settings`, such as `minutes`, `dropout` or `d_model`.

    Raises:
        UserError: For a mistake in the data or the settings. It is a `ValueError`.
        KeyboardInterrupt: After Ctrl-C or SIGTERM, once a checkpoint is saved.
    """
    for name, path in {"output": output, "from_model": from_model or ""}.items():
        if not isinstance(path, str | PathLike):
            raise UserError(f"`{name}` must be a path, not an object of type {type(path).__name__}.")
    if private and not push_to_hub:
        raise UserError("`private` goes with `push_to_hub`.")
    reading: dict[str, Any] = {"source_column": source_column, "target_column": target_column}
    reading |= {"config": data_config, "encoding": encoding, "quotes": quotes, "clean": bool(clean)}
    source, target = (x if x is None or isinstance(x, str) else ",".join(x) for x in (source, target))
    files = [monolingual] if isinstance(monolingual, str | Path) else list(monolingual or [])
    with (
        showing_messages(),
        no_progress_bars(),
        join_process_group(precision, device) as group,
        _own_random_state(group),
        torch.enable_grad(),
    ):
        requested = group.on_main(lambda: requested_settings(settings, overrides, bool(from_model)))
        parent = Path(from_model).expanduser().as_posix() if from_model else None
        keywords = {"source": source, "target": target, "preset": preset, "from_model": parent} | requested
        methods = {"both_directions": both_directions, "monolingual": list(map(str, files)), "clean": clean}
        keywords |= {name: value for name, value in methods.items() if value}
        request = Request(
            data=data,
            source=source,
            target=target,
            both_directions=bool(both_directions),
            monolingual=files,
            reading=reading,
            output=Path(output).expanduser(),
            preset=preset,
            requested=requested,
            from_model=parent,
            model_class=model_class,
            on_validation=on_validation,
            attn_implementation=attn_implementation,
            precision=asked_precision(precision),
            save_every=save_every,
            micro_batch_tokens=micro_batch_tokens,
            test=test,
            trackers=[tracker] if isinstance(tracker, str) else tracker or [],
            license=license,
            push_to_hub=push_to_hub,
            private=private,
            command=command or _describe_call(data, output, model_class, keywords),
        )
        return _carry_out(request, group)


def _carry_out(request: Request, group: ProcessGroup) -> Run:
    """Refuse whatever can be refused, cheapest first. Then start, resume or leave alone the run."""
    settings, folder = choose_settings(request.preset, request.requested), RunFolder(request.output)
    repo, private = request.push_to_hub, request.private
    group.on_each(lambda: check_model_fits(settings, group.device))
    group.on_main(lambda: check_trackers(request.trackers))
    earlier = group.on_main(folder.earlier_record)
    if repo:
        group.on_main(lambda: hub.check_access(repo, private, request.license))
    parent = _parent(request, folder, earlier, group)
    languages = _languages(request, parent, earlier)
    mixture = group.on_each(
        lambda: load_mixture(request.data, monolingual=request.monolingual, **languages, **request.reading)
    )
    _check_mixture(mixture, request.test, group)
    if earlier:
        folder.check_same_run(earlier, request, mixture)

    if earlier and earlier.status == "finished":
        record, translator = earlier, reopen(earlier, request, folder, group)
    else:
        with _claimed(folder, earlier, group), out_of_memory_advice("Lower `micro_batch_tokens`."):
            record, translator = run_training(mixture, settings, parent, request, folder, earlier, group)
    url = group.on_main(lambda: hub.push(folder.path, repo, private)) if repo else None
    examples = [text for text, _ in islice(scan(mixture.corpora[0].training_splits()[1]), 3)]
    return Run(folder.path, record.scores, record.to_json(), translator, examples, group.is_main, url)


def _parent(
    request: Request, folder: RunFolder, earlier: RunRecord | None, group: ProcessGroup
) -> Trained | None:
    """The model to fine-tune, unless the run is past needing it."""
    if not request.from_model:
        return None
    if earlier and (
        earlier.status == "finished" or group.on_main(lambda: has_checkpoint(folder.checkpoints))
    ):
        return None
    return share_model(request.from_model, request.model_class, group)


def _languages(request: Request, parent: Trained | None, earlier: RunRecord | None) -> dict[str, Any]:
    """Those asked for. Fine-tuning defaults to the model's directions."""
    source, target, both = "", "", False
    if parent:
        source, target, both = as_trained(main_directions(parent[0].config))
    elif earlier and request.from_model:
        source, target, both = earlier.data.source, earlier.data.target, earlier.data.both_directions
    source, target = request.source or source, request.target or target
    if source and source == target and not (request.source and request.target):
        raise UserError(f"The model would translate {source} to {source}. Give both `source` and `target`.")
    return {
        "source": source or None,
        "target": target or None,
        "both_directions": request.both_directions or (both and not (request.source or request.target)),
    }


def _check_mixture(mixture: Mixture, test: bool, group: ProcessGroup) -> None:
    for corpus in mixture.corpora:
        log_notes(corpus)
        if test and "test" not in corpus.splits:
            raise UserError(
                f"`test` was given, but {corpus.name} has no test split beside its training pairs."
            )
    for remark in mixture.remarks:
        logger.info("%s", remark)
    for direction in mixture.directions:
        check_language(direction.target)
    if len(set(group.gather(lambda: mixture.fingerprint))) > 1:
        raise UserError(f"{mixture.name} is not the same text on every machine.")


def _describe_call(data: Data, output: str | Path, model_class: type | None, keywords: dict[str, Any]) -> str:
    arguments = [repr(str(data)) if isinstance(data, str | Path) else "data", repr(str(output))]
    arguments += [f"{name}={value!r}" for name, value in keywords.items() if value is not None]
    if isinstance(model_class, type):
        arguments.append(f"model_class={model_class.__name__}")
    return f"train({', '.join(arguments)})"


@contextmanager
def _claimed(folder: RunFolder, earlier: RunRecord | None, group: ProcessGroup) -> Iterator[None]:
    group.on_main(lambda: folder.claim(earlier))
    try:
        yield
    finally:
        folder.release()


def _own_random_state(group: ProcessGroup) -> Any:
    """A run seeds PyTorch, which must not make the caller's next random numbers the same each time."""
    return torch.random.fork_rng([group.device] if group.device.type == "cuda" else [], device_type="cuda")
