"""Uploading a model or an export to the Hugging Face Hub."""

import hashlib
import json
import logging
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

from huggingface_hub import (
    CommitOperationAdd,
    CommitOperationDelete,
    HfApi,
    ModelCardData,
    get_session,
    get_token,
)
from huggingface_hub.errors import BadRequestError
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status

from ..ancestors import LICENCE_FILES
from ..configuration_vanilla_transformer import MODELING, VanillaTransformerConfig, copy_code
from ..errors import UserError
from ..inference import exported_model
from ..inference.exported_model import ExportConfig
from ..inference.loading import check_generation_config, check_weights, load_model, load_tokenizer
from ..inference.model_files import SECTION, ModelFiles
from ..inference.provenance import HUB_ID, lineage, read_card
from ..lineage import Card
from ..modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration as Model
from ..saving_variants import OUR_SOURCE, create_private, why_not_loadable
from .card import CURVE, LocalPaths, completed_card, first_absolute_path

logger = logging.getLogger(__name__)
OURS = VanillaTransformerConfig.model_type
WEIGHTS = ("model.safetensors", "model-*-of-*.safetensors", "model.safetensors.index.json")
SETTINGS = ("config.json", "generation_config.json")
TOKENIZER = ("tokenizer.json", "tokenizer_config.json", "vocab.json", "source.spm", "target.spm")
# Only these are uploaded, with the card and the code: a folder may also hold checkpoints, logs and data.
FILES = {
    OURS: (*WEIGHTS, *SETTINGS, *TOKENIZER),
    "marian": (*WEIGHTS, *SETTINGS, *TOKENIZER),
    "onnx": ("onnx/*.onnx", "onnx/*.onnx_data", *SETTINGS, *TOKENIZER),
    "ctranslate2": exported_model.FILES,
}

Uploads = dict[str, Path | bytes]  # by name in the repository


def check_access(repo: str, private: bool, license: str | None = None) -> None:
    """Find now whatever would stop `push` of a trained model later. A new repository is created, empty."""
    repo = _open_repository(repo, private)
    _existing_files(repo, OURS)
    if license is not None:
        with _hub_errors(f"The Hub does not accept the licence {license!r}"):
            _validate(ModelCardData(license=license))


def push(folder: Path, repo: str, private: bool) -> str:
    """Upload a model or an export in one commit, without local paths, and return its URL."""
    if not (folder / "config.json").is_file():
        raise UserError(f"{folder} is not a model's folder: it has no config.json.")
    files = ModelFiles(folder, {})
    names = [path.relative_to(folder).as_posix() for path in [*folder.glob("*"), *folder.glob("onnx/*")]]
    kind, paths = _kind(files, names), _local_paths(files)
    if kind not in FILES:
        raise UserError(f"{folder} is a model of type {kind}, not vanilla_transformer or one of its exports.")
    with TemporaryDirectory() as staging:
        wanted = [name for name in names if name in (CURVE, *LICENCE_FILES) or _belongs(name, kind)]
        found = {name: folder / name for name in wanted}
        if kind == OURS:
            _stage_code_and_settings(files, Path(staging))
            found |= {path.name: path for path in Path(staging).iterdir() if path.is_file()}
        else:
            _check_export(files, kind)
        uploads: Uploads = {name: _without_paths(path, paths) for name, path in found.items()}
        card = _card(files, kind)
        repo = _open_repository(repo, private)
        existing = _existing_files(repo, kind)
        with _hub_errors(f"The upload to {repo} failed. The model is safe in {folder}; try again"):
            uploads |= _cards(_public_card(card, repo, paths), repo, existing, paths)
            # A file left from the model that was there before could be loaded in place of a new one.
            stale = [name for name in existing if name not in uploads and _belongs(name, kind)]
            additions = [CommitOperationAdd(name, content) for name, content in uploads.items()]
            deletions = [CommitOperationDelete(name) for name in stale]
            HfApi().create_commit(repo, [*additions, *deletions], commit_message="Upload model")
    return f"{HfApi().endpoint}/{repo}"


def _kind(files: ModelFiles, names: list[str]) -> str:
    """A key of `FILES`, or another library's type of model."""
    settings = files.json("config.json") or {}
    if "model_type" not in settings:
        return "ctranslate2" if "model.bin" in names else "unknown"
    has_weights = any(name.endswith((".safetensors", ".bin")) for name in names)
    if not has_weights and any(name.endswith(".onnx") for name in names):
        return "onnx"
    return OURS if settings.get("changed_code") else str(settings["model_type"])


def _belongs(name: str, kind: str) -> bool:
    return any(fnmatch(name, pattern) for pattern in FILES[kind])


def _check_export(files: ModelFiles, kind: str) -> None:
    """Open an export, so that a damaged one is not published."""
    if kind == "ctranslate2":
        exported_model.ExportedModel(files.name)
    elif kind == "marian":
        _require_weights(files)
        load_model(files.name)


def _require_weights(files: ModelFiles) -> None:
    if not files.find("model.safetensors.index.json"):
        files.require("model.safetensors")


def _stage_code_and_settings(files: ModelFiles, staging: Path) -> None:
    """A stock model gets this package's code, whatever the folder holds. A changed one keeps its own."""
    _require_weights(files)
    folder, settings = Path(files.name), files.json("config.json") or {}
    changed = settings.get("changed_code") or {}
    with files.reading("config.json"):
        config = VanillaTransformerConfig.from_dict(dict(settings))
        modules = {reference.partition(".")[0] for reference in settings.get("auto_map", {}).values()}
    with files.reading("the model's code"):
        if problem := why_not_loadable(settings, folder):
            raise UserError(problem)
    if config.architectures == [Model.__name__] and not changed:
        check_weights(files, Model, config)
        check_generation_config(files, config)
    load_tokenizer(files, config, settings.get("vocabulary_digest")).save_pretrained(staging)

    own = [name for name in modules if name.isidentifier() and not name.endswith("_vanilla_transformer")]
    own_files = [file for module in own if (file := files.find(f"{module}.py"))]
    if "vocabulary_digest" in settings:
        config.vocabulary_digest = settings["vocabulary_digest"]
    config.save_pretrained(staging)
    if changed.keys() & OUR_SOURCE:  # our own source was edited
        own_files.append(folder / f"{MODELING}.py")
    for file in own_files:
        copy_code(file, staging)
    if own_files or changed:
        shutil.copyfile(folder / "config.json", staging / "config.json")


def _local_paths(files: ModelFiles) -> LocalPaths:
    """The folder's own path, and those in its run's record, which a card of release 0.2 quotes."""
    own = [str(Path(files.name).absolute()), str(Path(files.name).resolve())]
    with suppress(UserError, TypeError, AttributeError):  # a damaged record, which is not uploaded
        record = files.json("run.json") or {}
        if "lineage" not in record and (parent := read_card(files).metadata.get("base_model")):
            record["lineage"] = [{"hub_id": parent}] if HUB_ID.fullmatch(parent) else []
        return LocalPaths(record, own)
    return LocalPaths({}, own)


def _without_paths(file: Path, paths: LocalPaths) -> Path | bytes:
    """Settings are rewritten. Code cannot be, so a path in it is refused."""
    if file.suffix == ".py" and (path := first_absolute_path(file.read_text("utf-8", errors="replace"))):
        raise UserError(
            f"{file.name} is uploaded with the model, and would publish the local path {path}. "
            "Remove that from the copy in the model's folder, and push again."
        )
    if file.name.endswith("config.json"):
        settings = json.loads(file.read_bytes())
        if (public := paths.shorten(settings)) != settings:
            return f"{json.dumps(public, indent=2)}\n".encode()
    return file


def _card(files: ModelFiles, kind: str) -> Card:
    """The folder's card. One that is missing, or that Trainer wrote, gains the languages and the lineage."""
    card, (_, *ancestors) = read_card(files), lineage(files.name)
    lacks_lineage = kind == OURS and ancestors and not card.metadata.get("lineage")
    if card.text and (files.find("run.json") or not lacks_lineage):
        return card
    settings = files.json("config.json") or {}
    known = vars(ExportConfig()) | {"is_encoder_decoder": True} | settings | settings.get(SECTION, {})
    return completed_card(card, Path(files.name), SimpleNamespace(**known), ancestors)


def _public_card(card: Card, repo: str, paths: LocalPaths) -> str:
    """The card without local paths, and with the repository's id in its snippets."""
    metadata, text = map(paths.shorten, card)
    text = re.sub(r"(?m)^model_id = .*", f'model_id = "{repo}"', text)
    parent = metadata.get("base_model")
    if isinstance(parent, str) and not HUB_ID.fullmatch(parent) and not _is_accepted(base_model=parent):
        del metadata["base_model"]  # a local folder's name, which the card's text still gives
    return str(Card(metadata, text))


def _cards(card: str, repo: str, existing: list[str], paths: LocalPaths) -> Uploads:
    """The new card and, under another name, the repository's card if someone has written in it there."""
    uploads: Uploads = {"README.md": _signed(card).encode()}
    if "README.md" in existing:
        text = ModelFiles(repo, {}).require("README.md").read_bytes().decode(errors="replace")
        if text not in (card, _signed(text.rpartition("\n<!-- push ")[0])):
            name = f"README-{_digest(text)}.md"
            uploads[name] = paths.shorten(text).encode()
            logger.warning("The card in %s may have been edited there, so it is kept as %s.", repo, name)
    return uploads


def _signed(card: str) -> str:
    """The card, with a last line by which a later push can tell whether it was edited."""
    return f"{card}\n<!-- push {_digest(card)} -->\n"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def _validate(metadata: ModelCardData) -> None:
    card = {"content": f"---\n{metadata}\n---\n", "repoType": "model"}
    url = f"{HfApi().endpoint}/api/validate-yaml"
    hf_raise_for_status(get_session().post(url, json=card, headers=build_hf_headers()))


def _is_accepted(**metadata: Any) -> bool:
    with suppress(BadRequestError):
        _validate(ModelCardData(**metadata))
        return True
    return False


def _existing_files(repo: str, kind: str) -> list[str]:
    """The repository's files. Refuse one that holds another kind of model, which its users would lose."""
    with _hub_errors(f"Cannot upload to {repo}"):
        names = [file.rfilename for file in HfApi().model_info(repo).siblings or []]
    if "config.json" in names and (held := _kind(ModelFiles(repo, {}), names)) != kind:
        raise UserError(f"{repo} holds a model of type {held}, and this one is {kind}. Choose another name.")
    return names


def _open_repository(repo: str, private: bool) -> str:
    """The full id of a repository that exists, takes our writes, and is private if it has to be."""
    if get_token() is None:
        raise UserError("Uploading needs a Hugging Face token: run `hf auth login`, or set HF_TOKEN.")
    api = HfApi()
    with _hub_errors(f"Cannot upload to {repo}"):
        if private:
            create_private(repo)
        repo = api.create_repo(repo, private=private or None, exist_ok=True).repo_id
        api.auth_check(repo, write=True)  # `create_repo` succeeds even if we can only read it
    return repo


@contextmanager
def _hub_errors(problem: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the client's errors share no base, and its HTTP library varies by version
        status = getattr(getattr(error, "response", None), "status_code", None)
        reason = getattr(error, "server_message", None) or " ".join(str(error).split()) or repr(error)
        if status in (401, 403):
            reason += " (Does the token have write access to it? See `hf auth whoami`.)"
        raise UserError(f"{problem}. {HfApi().endpoint}: {reason}") from error
