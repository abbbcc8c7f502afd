"""A model's files, in a folder or on the Hub, and what they say of its data and its ancestors.

Nothing here imports PyTorch or Transformers.
"""

import json
import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import xxhash

from ..ancestors import HUB_OPTIONS, Lineage, short_name, with_parent
from ..errors import UserError
from ..lineage import Card, ancestor, summarised, whole_files, words
from ..runtime.files import check_utf8

SECTION = "vanilla_transformer"  # the part that we add to a CTranslate2 export's config.json

HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
MOST_GENERATIONS = 20  # how far back to follow cards that name only their parent


class ModelFiles:
    """A folder, or one commit of a repository on the Hub. `options` are those of `from_pretrained`."""

    def __init__(self, name: str | Path, options: dict[str, Any]) -> None:
        self.name, self.is_local = str(name), os.path.exists(name)
        check_utf8(self.name, "The model's path")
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


def read_card(files: ModelFiles) -> Card:
    return Card.read(files.find("README.md"))


def trained_on(name: str | Path, revision: str | None = None) -> str:
    """What a model was trained on, in a line for the people who use it. It is "" if nothing says."""
    files = ModelFiles(name, {"revision": revision})
    with suppress(OSError, ValueError, KeyError, TypeError):
        return (files.json("config.json") or {})[SECTION]["trained_on"]  # of an export
    with suppress(OSError, ValueError, KeyError, TypeError):
        run = files.json("run.json") or {}
        counts: dict[str, int] = {}
        for corpus in run["data"].get("corpora") or [run["data"]]:  # each is listed once for each direction
            title = corpus["hub_id"] or short_name(corpus["name"])
            title = "synthetic sample sentences" if corpus["name"] == "sample" else title
            counts[title] = max(counts.get(title, 0), corpus["pairs"])
        listed = ", ".join(f"{title} ({count:,} sentence pairs)" for title, count in counts.items())
        return listed + (f", starting from the model {short_name(run['from'])}" if run.get("from") else "")
    with suppress(OSError, ValueError):
        card = read_card(files)
        heading = re.search(r"(?m)^#{1,3} (.+)", card.text)
        title = heading[1].strip() if heading else ""
        listed = ", ".join(words(card.metadata.get("datasets")))
        return f"{listed} ({title})" if listed and title else listed or title
    return ""


def lineage(name: str | Path, revision: str | None = None, _depth: int = 0) -> Lineage:
    """The model, then its parent, and so on."""
    files = ModelFiles(name, {"revision": revision})
    card, run, config = read_card(files), {}, {}
    with suppress(UserError):
        config = files.json("config.json") or {}
        run = (files.is_local and files.json("run.json")) or {}
    own, *ancestors = with_parent(
        files.name, files.find, run.get("lineage") or config.get("lineage"), whole_files
    )
    found = summarised([own | {"license": run.get("license")}, *ancestors])
    # Other people's cards, and those of release 0.2, name only the parent.
    on_hub = list(filter(is_on_hub, words(card.metadata.get("base_model"))))
    parent = next(iter(on_hub or words(run.get("from"))), files.name)
    if found[1:] or parent == files.name or _depth == MOST_GENERATIONS:
        return found
    return [*found, *lineage_if_found(parent, is_hub_id=bool(on_hub), _depth=_depth + 1)]


def lineage_if_found(name: str, is_hub_id: bool, _depth: int = 0) -> Lineage:
    """The lineage of a model that may have been moved or deleted. Its name is then all that is known."""
    if is_hub_id or os.path.isdir(name):
        with suppress(UserError):
            return lineage(name, None, _depth)
    return [ancestor({"name": name, "hub_id": name} if is_hub_id else {"name": short_name(name)})]


def is_on_hub(name: str) -> bool:
    return bool(HUB_ID.fullmatch(name)) and not os.path.exists(name)
