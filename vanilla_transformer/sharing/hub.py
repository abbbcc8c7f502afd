"""Uploading a model's folder to the Hugging Face Hub."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub import CommitOperationAdd, HfApi, ModelCardData, get_session, get_token
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status

from ..changes import STOCK
from ..configuration_vanilla_transformer import MODELING, VanillaTransformerConfig, copy_code
from ..errors import UserError
from ..inference.exported_model import is_export, needs_pytorch
from ..inference.model_files import ModelFiles
from ..modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration as Model

WEIGHTS = ("model.safetensors", "model-*-of-*.safetensors")
COMPANIONS = ("model.safetensors.index.json", "generation_config.json", "training_curve.png")


def check_access(repo: str, private: bool, license: str | None = None) -> None:
    """Find now whatever would stop `push` later. This creates the repository, empty, if it is new."""
    _open_repository(repo, private)
    if license is not None:
        with _hub_errors(f"The Hub does not accept the licence {license!r}"):
            card = {"content": f"---\n{ModelCardData(license=license)}\n---\n", "repoType": "model"}
            url = f"{HfApi().endpoint}/api/validate-yaml"
            hf_raise_for_status(get_session().post(url, json=card, headers=build_hf_headers()))


def push(folder: Path, repo: str, private: bool) -> str:
    """Upload the model in one commit and return its URL. The folder is only read.

    Files go by an allow-list, since the folder may also hold optimiser state, logs and the user's data.
    """
    with TemporaryDirectory() as staging:
        files = _model_files(folder, Path(staging))
        repo = _open_repository(repo, private)
        with _hub_errors(f"The upload to {repo} failed. The model is safe in {folder}; try again"):
            uploads = [CommitOperationAdd(file.name, file) for file in files]
            if (card := folder / "README.md").is_file():
                usage = f'model_id = "{repo}"'.encode()  # the card's snippets name the folder until now
                text = re.sub(rb"(?m)^model_id = [^\r\n]*", usage, card.read_bytes())
                uploads.append(CommitOperationAdd(card.name, text))
            HfApi().create_commit(repo, uploads, commit_message="Upload model")
    return f"{HfApi().endpoint}/{repo}"


def _model_files(folder: Path, staging: Path) -> list[Path]:
    """A stock model gets this package's code, whatever the folder holds. A changed one keeps its own."""
    if is_export(folder):
        raise needs_pytorch(folder, "pushing")
    weights = [file for pattern in WEIGHTS for file in folder.glob(pattern)]
    if not weights or not (folder / "config.json").is_file():
        raise UserError(f"{folder} is not a model's folder: it needs config.json and model.safetensors.")
    files = ModelFiles(folder, {})
    settings = files.json("config.json") or {}
    changed, kind = settings.get("changed_code") or {}, settings.get("model_type")
    if kind != VanillaTransformerConfig.model_type and not changed:
        raise UserError(f"{folder} is a model of type {kind}, not vanilla_transformer.")
    with files.reading("config.json"):
        config = VanillaTransformerConfig.from_dict(dict(settings))
        modules = {reference.partition(".")[0] for reference in settings.get("auto_map", {}).values()}
    if config.architectures == [Model.__name__] and not changed:
        files.check_weights(Model, config)
        files.check_generation_config(config)
    files.tokenizer(config, settings.get("vocabulary_digest")).save_pretrained(staging)

    own = [
        module for module in modules if module.isidentifier() and not module.endswith("_vanilla_transformer")
    ]
    own_files = [file for module in own if (file := files.find(f"{module}.py"))]
    if "vocabulary_digest" in settings:
        config.vocabulary_digest = settings["vocabulary_digest"]
    config.save_pretrained(staging)
    if changed.keys() & STOCK.keys():  # our own source was edited
        own_files.append(folder / f"{MODELING}.py")
    for file in own_files:
        copy_code(file, staging)
    if own_files or changed:
        shutil.copyfile(folder / "config.json", staging / "config.json")
    companions = [folder / name for name in COMPANIONS if (folder / name).is_file()]
    return [*weights, *companions, *filter(Path.is_file, staging.iterdir())]


def _open_repository(repo: str, private: bool) -> str:
    """The full id of a repository that exists, takes our writes, and is private if it has to be."""
    if get_token() is None:
        raise UserError("Uploading needs a Hugging Face token: run `hf auth login`, or set HF_TOKEN.")
    api = HfApi()
    with _hub_errors(f"Cannot upload to {repo}"):
        repo = api.create_repo(repo, private=private or None, exist_ok=True).repo_id
        api.auth_check(repo, write=True)  # `create_repo` is content with a repository it can only read
        exposed = private and not api.model_info(repo).private
    if exposed:
        raise UserError(f"{repo} already exists and is public. Make it private, or choose another name.")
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
