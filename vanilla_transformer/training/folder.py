"""The output folder: the record of the run that it holds, and whether a command may resume that run."""

import json
import logging
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout
from safetensors import SafetensorError

from ..changes import changed_code
from ..data.directions import directions_of, tagged_targets
from ..data.mixture import Mixture
from ..data.report import dropped_jsonl
from ..errors import UserError
from ..inference.provenance import lineage
from ..runtime.checkpoints import delete_checkpoints
from ..runtime.files import write_atomically
from ..runtime.processes import ProcessGroup
from .prepared import PreparedData
from .presets import choose_settings
from .record import DataRecord, RunRecord, hardware, versions
from .request import Request
from .update.updates import Updater

logger = logging.getLogger(__name__)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints, self.metrics = path / "checkpoints", path / "metrics.jsonl"
        self.stages = self.checkpoints / "back-translation"
        self.dropped = path / "dropped.jsonl"
        self._record, self._lock = path / "run.json", FileLock(path / ".lock", timeout=0)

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

    def check_same_run(self, old: RunRecord, request: Request, mixture: Mixture) -> None:
        """Refuse, naming each difference, unless the request is for the run that `old` began."""
        values = {
            "`preset`": (old.preset, request.preset),
            "`from_model`": (old.from_model, request.from_model),
            "`revision`": (old.revision, request.revision),
            "model_class": (old.model_class, request.class_name),
            "`source`": (old.data.source, mixture.source),
            "`target`": (old.data.target, mixture.target),
            "`both_directions`": (old.data.both_directions, mixture.both_directions),
            "`clean`": (old.data.clean, request.reading["clean"]),
        }
        before, wanted = (
            old.settings | old.requested,
            asdict(choose_settings(request.preset, request.requested)),
        )
        for name in sorted(old.requested.keys() | request.requested.keys()):
            # Release 0.3 kept the number from a run.json, where a setting is now derived again.
            is_open = request.requested.get(name) in (None, request.left_open.get(name))
            if not (name in request.left_open and is_open and not old.left_open):
                values[f"`{name}`"] = before[name], wanted.get(name)
        differences = [
            f"{name} was {was} and is now {now}" for name, (was, now) in values.items() if was != now
        ]
        if old.data.fingerprint != mixture.fingerprint:
            differences.append(f"the data ({mixture.name}) is not the text that it was trained on")
        if differences:
            raise self.different_run("; ".join(differences))

    def different_run(self, how: str) -> UserError:
        return UserError(f"{self.path} holds a different run: {how}. Choose another `output`.")

    @contextmanager
    def locked(self, earlier: RunRecord | None, group: ProcessGroup) -> Iterator[None]:
        """Keep other commands out of the folder, which must still hold the record `earlier`."""
        try:
            group.on_main(lambda: self._acquire(earlier))
            yield
        finally:
            self._lock.release()

    def create(self) -> None:
        with self.writing():
            self.path.mkdir(parents=True, exist_ok=True)

    def _acquire(self, earlier: RunRecord | None) -> None:
        self.create()
        try:
            self._lock.acquire()
        except Timeout:
            raise UserError(f"Another command is training in {self.path} now.") from None
        if self.earlier_record() != earlier:
            raise UserError(f"Another command has just trained in {self.path}. Run this one again.")

    def write_record(self, record: RunRecord) -> None:
        text = json.dumps(record.to_json(), indent=2) + "\n"
        with self.writing():
            write_atomically(self._record, lambda partial: partial.write_text(text, encoding="utf-8"))

    def write_dropped(self, mixture: Mixture) -> None:
        """List the pairs that cleaning dropped, for the user to read."""

        def write(partial: Path) -> None:
            with partial.open("w", encoding="utf-8", newline="\n") as file:
                file.writelines(line + "\n" for corpus in mixture.corpora for line in dropped_jsonl(corpus))

        with self.writing():
            write_atomically(self.dropped, write)

    def clear_checkpoints(self) -> None:
        """Delete the run's own checkpoints. Any other file that is kept beside them stays."""
        shutil.rmtree(self.stages, ignore_errors=True)
        with suppress(OSError):
            delete_checkpoints(self.checkpoints)
            self.checkpoints.rmdir()

    def keep_users_files(self, names: Iterable[str]) -> None:
        """Rename any file that was put here while the run trained, and that saving would overwrite."""
        for path in filter(Path.is_file, map(self.path.joinpath, names)):
            backups = (path.with_name(f"{path.name}.{number}.bak") for number in count(1))
            kept = path.rename(next(backup for backup in backups if not backup.exists()))
            logger.warning("The model needs the name %s, so the file that had it is now %s.", path.name, kept)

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


def begin_record(
    request: Request, data: PreparedData, updater: Updater, is_over: bool, earlier: RunRecord | None
) -> RunRecord:
    """The record of a run that starts or resumes. `finish` adds its length and its scores."""
    mixture, group = data.mixture, updater.group
    if earlier and is_over:  # keep the hardware and versions that did the training
        return replace(earlier, license=request.license or earlier.license)
    parent, ancestors = request.from_model, earlier.lineage if earlier else []
    if parent and not earlier:
        ancestors = group.on_main(lambda: lineage(parent, request.revision))
    return RunRecord(
        command=request.command or request.as_call(),
        preset=request.preset,
        from_model=parent,
        revision=request.revision,
        lineage=ancestors,
        parent_scores=earlier.parent_scores if earlier else {},
        model_class=request.class_name,
        changed_code=changed_code(updater.model),
        license=request.license or (earlier.license if earlier else None),
        data=DataRecord(
            name=mixture.name,
            hub_id=mixture.corpora[0].hub_id,
            config=request.reading["config"],
            source=mixture.source,
            target=mixture.target,
            both_directions=mixture.both_directions,
            clean=request.reading["clean"],
            overlap_limit=mixture.overlap_limit,
            fingerprint=mixture.fingerprint,
            pairs=len(data.training.usable),
            validation_pairs=sum(map(len, data.scored["validation"].values())),
            skipped=data.training.skipped,
            corpora=mixture.parts,
            monolingual=mixture.files,
            directions=[list(direction) for direction in directions_of(updater.model.config)],
            tagged_targets=tagged_targets(updater.model.config),
        ),
        requested=request.requested,
        left_open=request.left_open,
        settings=asdict(updater.settings),
        parameters=updater.model.num_parameters(),
        processes=group.size,
        hardware=hardware(group),
        precision=group.precision,
        versions=versions(),
    )
