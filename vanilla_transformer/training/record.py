"""A run's output folder, and the record of the run that `run.json` holds there."""

import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Self

import torch
import transformers
from filelock import FileLock, Timeout
from safetensors import SafetensorError

from ..errors import UserError
from ..runtime import __version__
from ..runtime.checkpoints import delete_checkpoints
from ..runtime.files import write_atomically
from ..runtime.processes import ProcessGroup
from .settings import Settings

FORMAT_VERSION = 1  # a release may add fields with defaults. Any other change needs a new version.


@dataclass(frozen=True, kw_only=True)
class DataRecord:
    name: str
    hub_id: str | None
    config: str | None
    source: str  # or several, with commas between
    target: str
    both_directions: bool = False
    clean: bool = False
    overlap_limit: float = 1.0  # as in `Mixture`. A run that records none kept any overlap.
    fingerprint: str  # of the training and validation text
    pairs: int  # that were trained on
    validation_pairs: int
    skipped: dict[str, int]
    corpora: list[dict[str, Any]] = field(default_factory=list)  # `Mixture.parts`
    monolingual: list[dict[str, Any]] = field(default_factory=list)  # name, language, lines and left_out
    directions: list[list[str]] = field(default_factory=list)  # each [source, target], with the parent's
    tagged_targets: list[str] | None = None  # the targets whose sources start with a tag


@dataclass(kw_only=True)
class RunRecord:
    format_version: int = FORMAT_VERSION
    status: str = "running"  # or "finished"
    command: str
    preset: str
    from_model: str | None  # "from" in the file
    revision: str | None = None  # of `from_model` on the Hub
    lineage: list[dict[str, Any]] = field(default_factory=list)  # its parent and ancestors, with their terms
    # The finished "run" that this one went on from: see `continuing.py`
    continued: dict[str, Any] = field(default_factory=dict)
    teacher: dict[str, Any] = field(default_factory=dict)  # see `distil`
    model_class: str | None = None  # the name of the subclass that was asked for
    changed_code: dict[str, str] = field(default_factory=dict)  # as in the model's config
    license: str | None
    data: DataRecord
    requested: dict[str, Any]  # the settings that the user laid over the preset
    # When a run.json is repeated: the settings that its run derived, with their values before deriving
    left_open: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any]  # all of them, resolved
    parameters: int
    processes: int
    hardware: str
    precision: str
    keep_checkpoints: int = 1
    versions: dict[str, str] = field(default_factory=dict)
    parent_scores: dict[str, dict[str, Any]] = field(default_factory=dict)  # in the parent's directions
    # Known once the run has finished
    steps: int | None = None
    epochs: float | None = None
    minutes: float | None = None
    stopped_early: bool = False
    saved_step: int | None = None  # the update whose weights were saved: before `steps` if the run overfitted
    kept_parent: bool = False  # no weights beat the parent's, so those were saved
    kept_change: float = 1.0  # the share of the change from the parent's weights that the saved ones have
    back_translation: dict[str, Any] | None = None  # validation BLEU "with" and "without", and "kept"
    back_translated: int = 0  # lines
    fitted_length_penalty: float | None = None  # saved in place of the `length_penalty` setting
    scores: dict[str, dict[str, Any]] = field(default_factory=dict)
    gains: list[str] = field(default_factory=list)  # over the parent, in sentences that say how sure they are
    verdict: str | None = None  # why the model is not usable, if it is not

    def to_json(self) -> dict[str, Any]:
        unknown = ("steps", "epochs", "minutes", "saved_step", "scores") if self.steps is None else ()
        content = {name: value for name, value in asdict(self).items() if name not in unknown}
        return {"from" if name == "from_model" else name: value for name, value in content.items()}

    @classmethod
    def from_json(cls, content: Any) -> Self:
        """Raises a `ValueError` for anything but a record of this release or an earlier one."""
        try:
            if content["format_version"] > FORMAT_VERSION:
                raise ValueError("it is from a newer release")
            parts = {
                "from_model": content["from"],
                "data": DataRecord(**_known(DataRecord, content["data"])),
                "requested": dict(content["requested"]),
                # A setting that is newer than the record has `Settings`' default, which is what the run did.
                "settings": asdict(Settings()) | content["settings"],
            }
            return cls(**_known(cls, content) | parts)
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"it is not a whole record of a run ({error})") from None


def _known(kind: type, content: dict[str, Any]) -> dict[str, Any]:
    names = {spec.name for spec in fields(kind)}
    return {name: value for name, value in content.items() if name in names}


def versions() -> dict[str, str]:
    return {
        "vanilla_transformer": __version__,
        "torch": str(torch.__version__),
        "transformers": transformers.__version__,
    }


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints, self.metrics = path / "checkpoints", path / "metrics.jsonl"
        self.stages = self.checkpoints / "back-translation"
        self._record = path / "run.json"

    def earlier_record(self) -> RunRecord | None:
        """The record of the run that is here, or None if the folder is new or empty."""
        if not self._record.exists():
            if self.path.is_file() or {p.name for p in self.path.glob("*")} - {".lock", ".partial"}:
                raise UserError(f"{self.path} is not empty and holds no run. Choose another `output`.")
            return None
        try:
            return RunRecord.from_json(json.loads(self._record.read_text(encoding="utf-8")))
        except (ValueError, RecursionError) as error:
            raise UserError(f"{self._record} cannot be read: {error}. Choose another `output`.") from None

    @contextmanager
    def locked(self, earlier: RunRecord | None, group: ProcessGroup) -> Iterator[None]:
        """Keep other commands out of the folder, which must still hold the record `earlier`."""
        lock = FileLock(self.path / ".lock", timeout=0)

        def acquire() -> None:
            with self.writing():
                self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except Timeout:
                raise UserError(f"Another command is training in {self.path} now.") from None
            if self.earlier_record() != earlier:
                raise UserError(f"Another command has just trained in {self.path}. Run this one again.")

        try:
            group.on_main(acquire)
            yield
        finally:
            lock.release()

    def write_record(self, record: RunRecord) -> None:
        self.write_lines(self._record, [json.dumps(record.to_json(), indent=2)])

    def write_lines(self, path: Path, lines: Iterable[str]) -> None:
        """The file appears whole or not at all."""

        def write(draft: Path) -> None:
            with draft.open("w", encoding="utf-8", newline="\n") as file:
                file.writelines(line + "\n" for line in lines)

        with self.writing():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, write)

    def clear_checkpoints(self, keep: int) -> None:
        """Delete all but the run's last `keep` checkpoints. Any other file that is beside them stays."""
        shutil.rmtree(self.stages, ignore_errors=True)
        with suppress(OSError):
            delete_checkpoints(self.checkpoints, keep)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Report a failure to write, such as a full disk, as a `UserError`."""
        try:
            yield
        except (OSError, SafetensorError) as error:
            raise UserError(
                f"Cannot write to {self.path}: {error}. Earlier checkpoints are kept: "
                "make room, and run the same command again."
            ) from error
