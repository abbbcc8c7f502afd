"""The output folder: whose run it holds, and whether a command may go on with it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from safetensors import SafetensorError

from ..errors import UserError
from ..runtime.files import write_atomically
from .recipes import make_recipe, recorded_settings

FORMAT_VERSION = 1
Record = dict[str, Any]


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints, self.metrics = path / "checkpoints", path / "metrics.jsonl"
        self._record, self._lock = path / "run.json", FileLock(path / ".lock", timeout=0)

    def earlier_record(self) -> Record | None:
        """The record of the run that is here, or None if the folder is new or empty."""
        if not self._record.exists():
            if self.path.is_file() or {p.name for p in self.path.glob("*")} - {".lock", ".partial"}:
                raise UserError(f"{self.path} is not empty and holds no run. Choose another --output.")
            return None
        try:
            record = json.loads(self._record.read_text(encoding="utf-8"))
            if record["format_version"] <= FORMAT_VERSION and "requested" in record:
                return record
        except (ValueError, KeyError, TypeError):
            pass
        raise UserError(f"{self._record} is damaged, or is not from this release. Choose another --output.")

    def check_same_run(self, old: Record, new: Record) -> None:
        """Refuse, naming each difference, unless `new` asks for the run that `old` began."""
        wanted = asdict(make_recipe(new["preset"], new["requested"]))
        values = {name: (old[name], new[name]) for name in ("preset", "from")}
        values |= {name: (old["data"][name], new["data"][name]) for name in ("source", "target")}
        for name in sorted(old["requested"].keys() | new["requested"].keys()):
            values[name] = old["requested"].get(name, recorded_settings(old).get(name)), wanted[name]
        differences = [
            f"{name} was {was} and is now {now}" for name, (was, now) in values.items() if was != now
        ]
        if old["data"]["fingerprint"] != new["data"]["fingerprint"]:
            differences.append(f"the data ({new['data']['name']}) is not the text that it was trained on")
        if differences:
            raise UserError(
                f"{self.path} holds a different run: {'; '.join(differences)}. Choose another --output."
            )

    def claim(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire()
        except Timeout:
            raise UserError(f"Another command is training in {self.path} now.") from None

    def release(self) -> None:
        self._lock.release()

    def write_record(self, record: Record) -> None:
        text = json.dumps(record, indent=2) + "\n"
        with self.writing():
            write_atomically(self._record, lambda partial: partial.write_text(text, encoding="utf-8"))

    @contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, SafetensorError) as error:
            raise UserError(
                f"Cannot write to {self.path}: {error}. Earlier checkpoints are kept: "
                "make room, and run the same command again."
            ) from error
