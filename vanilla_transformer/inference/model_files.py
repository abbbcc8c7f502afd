"""A model's files, in a folder or on the Hub. Nothing here imports PyTorch or Transformers."""

import json
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import xxhash

from ..ancestors import HUB_OPTIONS
from ..errors import UserError
from ..runtime.files import check_utf8

SECTION = "vanilla_transformer"  # the part that we add to a CTranslate2 export's config.json


class ModelFiles:
    """A folder, or one commit of a repository on the Hub. `options` are those of `from_pretrained`."""

    def __init__(self, name: str | Path, options: dict[str, Any]) -> None:
        self.name, self.is_local = str(name), os.path.exists(name)
        check_utf8(self.name, "The model's path")
        if self.name.endswith(".safetensors") and not self.is_local:
            raise UserError(f"There is no file {name}.")
        self.options = {
            key: value for key, value in options.items() if key in HUB_OPTIONS and value is not None
        }
        if self.is_local and self.options.get("revision", "main") != "main":
            raise UserError(f"`revision` is for a model on the Hub, but {name} is on this machine.")

    def find(self, file: str) -> Path | None:
        """The file's path on this machine, or None if the model has no such file."""
        if not self.is_local:
            return self._download(file)
        path = Path(self.name, self.options.get("subfolder", ""), file)
        return path if path.is_file() else None

    def require(self, file: str) -> Path:
        if (path := self.find(file)) is None:
            raise UserError(f"The model {self.name} has no {file}.")
        return path

    def json(self, file: str) -> dict[str, Any] | None:
        if (path := self.find(file)) is None:
            return None
        with self.reading(file):
            return read_json(path)

    def reading(self, file: str) -> AbstractContextManager[None]:
        return reading(self.name, file)

    def _download(self, file: str) -> Path | None:
        from huggingface_hub import errors, hf_hub_download, is_offline_mode

        try:
            path = Path(hf_hub_download(self.name, file, **self.options))
        except errors.RemoteEntryNotFoundError:
            return None
        except Exception as error:  # the client's errors share no base
            offline = is_offline_mode() or self.options.get("local_files_only")
            if offline and file != "config.json" and isinstance(error, errors.LocalEntryNotFoundError):
                return None
            raise UserError(
                f"The model {self.name} is not a folder here, and the Hub did not supply it: {brief(error)}"
            ) from error
        # The cache names a folder after the commit. Pin it, in case the branch moves meanwhile.
        commit = next((folder for folder in path.parents if folder.parent.name == "snapshots"), None)
        self.options |= {"revision": commit.name} if commit else {}
        return path


def is_export(name: str | Path, **hub_options: Any) -> bool:
    """Whether a folder or a Hub id holds a CTranslate2 model."""
    files = ModelFiles(name, hub_options)
    if files.is_local and files.find("model.bin"):
        return not files.find("model.safetensors")
    settings = files.json("config.json") or {}
    return "decoder_start_token" in settings and "model_type" not in settings


def needs_pytorch(name: str | Path, what: str) -> UserError:
    return UserError(f"{name} is a CTranslate2 export, and {what} needs the model that it was exported from.")


def check_options(name: str | Path, options: dict[str, Any], *also_used: str) -> None:
    """Refuse the options of `from_pretrained` that this kind of model would ignore."""
    used = (*HUB_OPTIONS, "trust_remote_code", *also_used)
    if unused := [key for key, value in options.items() if key not in used and value is not None]:
        raise UserError(f"{name} cannot be opened with {unused[0]}, which would have no effect on it.")


@contextmanager
def reading(model: str | Path, file: str) -> Iterator[None]:
    """Turn any failure into a message that names the file."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # `tokenizers` raises plain `Exception`
        raise UserError(f"{file} in {model} cannot be read: {brief(error)}") from error


def read_json(path: Path, kind: type = dict) -> Any:
    content = json.loads(path.read_text(encoding="utf-8"))
    if not isinstance(content, kind):
        raise ValueError(f"it must hold one JSON {'object' if kind is dict else 'list'}")
    return content


def brief(error: Exception) -> str:
    return " ".join(str(error).split())[:300] or type(error).__name__


def vocabulary_digest(tokenizer: Any) -> str:
    """A hash of the learnt tokens and their ids. Added tokens do not change it."""
    vocabulary = tokenizer.backend_tokenizer.get_vocab(with_added_tokens=False)
    return xxhash.xxh3_64_hexdigest(json.dumps(vocabulary, sort_keys=True).encode())
