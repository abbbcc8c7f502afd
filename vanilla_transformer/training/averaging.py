"""The mean of several checkpoints or models, as a model of its own (section 6.1 of the paper)."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from ..ancestors import short_name
from ..errors import UserError
from ..inference.loading import load_model
from ..inference.model_files import vocabulary_digest
from ..inference.provenance import joined_lineage
from ..inference.pytorch.ensemble import check_members
from ..lineage import Card, code
from ..runtime.checkpoints import unique_state
from ..runtime.console import no_progress_bars
from ..runtime.output import check_new_folder, new_folder
from ..sharing.card import ABOUT, LocalPaths, completed_card

# A feed-forward network's units can come in any order, so in unrelated models the cosine of its weights is 0.
LEAST_COSINE = 0.1


def average(names: Sequence[str], output: Path) -> None:
    """Write the mean to a new or empty folder. Its config and its search's settings are the first model's."""
    if len({Path(name).resolve() for name in names}) < max(2, len(names)):
        raise UserError("Give at least two models, each once. To keep more, train with --keep-checkpoints.")
    check_new_folder(output)
    model, tokenizer = load_model(names[0])
    first = unique_state(model)
    totals = {key: x.to(torch.float64, copy=True) for key, x in first.items() if x.is_floating_point()}
    for name in names[1:]:
        other, its_tokenizer = load_model(name)
        check_members([names[0], name], [model, other], [tokenizer, its_tokenizer])
        weights, problem = unique_state(other), f"{names[0]} and {name} cannot be averaged"
        shapes = [{key: x.shape for key, x in each.items()} for each in (first, weights)]
        fields = [
            [getattr(x.config, key) for key in ("num_heads", "position_encoding")] for x in (model, other)
        ]
        if type(other) is not type(model) or shapes[0] != shapes[1] or fields[0] != fields[1]:
            raise UserError(f"{problem}: they have different layers. They can be an ensemble.")
        if not (found := _cosine(first, weights)) >= LEAST_COSINE:
            raise UserError(
                f"{problem}: their weights are too far apart (cosine {found:.2f}), so the mean would be "
                "noise. Models of different origins can be an ensemble."
            )
        for key, total in totals.items():
            total += weights[key]
    for key, total in totals.items():
        first[key].copy_(total / len(names))

    # A run finds its placeholders and its length penalty after its last checkpoint.
    if Path(names[0]).is_file() and ((run := Path(names[0]).absolute().parent.parent) / "run.json").is_file():
        finished, _ = load_model(run)
        model.config.placeholders = finished.config.placeholders
        model.generation_config = finished.generation_config
    model.lineage = LocalPaths({}).shorten(joined_lineage(names))
    model.config.vocabulary_digest = vocabulary_digest(tokenizer)
    listed = ", ".join(code(short_name(name)) for name in names)
    text = (
        f"\n# {code(short_name(str(output.resolve())))}\n\n{ABOUT}\n\n"
        f"Its weights are the mean of those of {listed}. It has not been scored.\n"
    )
    with no_progress_bars(), new_folder(output) as draft:
        model.save_pretrained(draft)
        tokenizer.save_pretrained(draft)
        for file in draft.glob("model*.safetensors"):  # safetensors makes them private
            shutil.copymode(draft / "config.json", file)
        card = completed_card(Card({}, text), output, model.config, model.lineage)
        (draft / "README.md").write_text(str(card), encoding="utf-8", newline="\n")


def _cosine(first: dict[str, Tensor], second: dict[str, Tensor]) -> float:
    """The mean cosine of the feed-forward networks' matrices or, in a model that has none, of all."""
    matrices = [key for key, x in first.items() if x.ndim == 2 and x.is_floating_point()]
    keys = [key for key in matrices if "feed_forward" in key] or matrices
    cosines = [torch.cosine_similarity(first[key].flatten(), second[key].flatten(), 0) for key in keys]
    return torch.stack(cosines).mean().item()
