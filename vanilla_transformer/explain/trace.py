"""`Trace`, and its page: `static/page.html`, with its style, scripts and numbers inside.

The page's scripts draw everything from one JSON object, which `_page_data` makes.
"""

import base64
import html
import math
import re
import unicodedata
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import torch
from torch import Tensor
from transformers.convert_slow_tokenizer import bytes_to_unicode

from ..configuration_vanilla_transformer import VanillaTransformerConfig
from ..data.directions import TAG
from ..errors import UserError
from ..inference.engine import length_penalty
from ..runtime.files import render_page, write_atomically
from ..runtime.output import check_not_a_models_file
from ..tokenization_vanilla_transformer import SENTENCEPIECE, VanillaTransformerTokenizer
from ..vocabulary_learning import BYTE_TOKENS

TITLE = b"<title>One sentence through a Transformer</title>"  # near the start of every page
DRAWN = re.compile(  # the names of the tensors that the page shows
    r"encoder\.(scaled_embeddings|positions|input)|similarity\..*"
    r"|encoder\.\d+\.\w+\.(q|k|v|scores|weights|concat|relu|output|norm)"
    r"|decoder\.\d+\.(self_attention\.(scores|mask|masked_scores|weights)|cross_attention\.weights)"
)
PALETTES = {"signed": "RdBu_r", "weight": "Purples", "active": "Greens"}
LIKELIEST = 5  # tokens listed for each output step
RESTING = 0.7  # a head "rests on" a token that gets this share of all the head's weight
BYTE_OF = {character: byte for byte, character in bytes_to_unicode().items()}
REACH = 3  # a character has at most four bytes, so it reaches at most this many tokens to either side


@dataclass(frozen=True)
class Candidate:
    """A continuation that the search weighed at one step."""

    ids: list[int]
    text: str
    log_probability: float
    score: float  # the log-probability, divided by the length penalty
    kept: bool


@dataclass(frozen=True, eq=False)
class Trace(Mapping[str, Tensor]):
    """Tensors by name, and the page that shows them."""

    text: str
    translation: str  # what the bare model writes
    usual_translation: str = field(repr=False)  # what `translate` gives, with its handling of real text
    tensors: dict[str, Tensor] = field(repr=False)  # on the CPU, unbatched. docs/model.md lists the names.
    search: list[list[Candidate]] = field(repr=False)  # for each step, likeliest first
    beams: int = field(repr=False)
    length_penalty: float = field(repr=False)  # the search's α
    config: VanillaTransformerConfig = field(repr=False)
    tokenizer: VanillaTransformerTokenizer = field(repr=False)
    changes: list[str] = field(default_factory=list, repr=False)  # what makes the model other than stock

    def __getitem__(self, name: str) -> Tensor:
        return self.tensors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.tensors)

    def __len__(self) -> int:
        return len(self.tensors)

    def to_html(self) -> str:
        """A whole page, which needs no other file and no network."""
        data = _page_data(self)
        facts = {
            "n": len(self["encoder.ids"]),
            "m": len(self["decoder.ids"]),
            "concat": self["encoder.0.self_attention.concat"].shape[-1],
            "alpha": self.length_penalty,
            "beams": self.beams,
            "changes": self.changes,
            "usual": self.usual_translation if self.usual_translation.strip() != self.translation else "",
            "tag": TAG.fullmatch(data["labels"]["source"][0].strip()),
        }
        return render_page(__package__, data=data, **self.config.to_dict() | facts)

    def save(self, path: str | Path) -> None:
        """Write the page, making its folder if need be. It replaces an earlier page, and no other file."""
        path = Path(path)
        check_replaceable(path)
        page = self.to_html()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.exists() and not path.is_file():  # a pipe or a device
                path.write_text(page, "utf-8")
            else:
                write_atomically(path, lambda draft: draft.write_text(page, "utf-8"), shared_folder=True)
        except OSError as error:
            raise UserError(f"The page cannot be written to {path}: {error.strerror}.") from error

    def _repr_html_(self) -> str:
        """For notebooks. The frame keeps the page's styles and script to itself."""
        attributes = 'title="explain" sandbox="allow-scripts" style="width:100%;height:800px;border:0"'
        return f'<iframe {attributes} srcdoc="{html.escape(self.to_html())}"></iframe>'


def check_replaceable(path: Path) -> None:
    """Refuse a path that holds anything but a page that `explain` wrote."""
    check_not_a_models_file(path)
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(1000)
        if start and TITLE not in start:
            raise UserError(f"{path} exists, and is not a page that explain wrote. Choose another `output`.")


class Labels:
    """A token that holds only bytes of a character names that character too: "<0xE7> of 猫"."""

    def __init__(self, tokenizer: VanillaTransformerTokenizer) -> None:
        self.tokenizer, self.added = tokenizer, set(tokenizer.added_tokens_decoder)

    def of(self, ids: list[int]) -> list[str]:
        return [self.at(ids, index) for index in range(len(ids))]

    def at(self, ids: list[int], index: int) -> str:
        """The label of `ids[index]`. Bytes that its neighbours do not complete stand alone: "<0xE7>"."""
        own = self._bytes(ids[index])
        text = own.decode(errors="surrogateescape")
        if self._is_fallback(ids[index]):
            label = f"<0x{own[0]:02X}>"
        else:
            label = re.sub("[\udc80-\udcff]", lambda stray: f"<0x{ord(stray[0]) - 0xDC00:02X}>", text)
        if label == text:
            return _visible(text) if len(text) == 1 and text != " " else text
        before = b"".join(map(self._bytes, ids[max(0, index - REACH) : index]))
        after = b"".join(map(self._bytes, ids[index + 1 : index + 1 + REACH]))
        characters = _shared_characters(before, own, after) or ([text] if text.isascii() else [])
        return f"{label} of {' and '.join(map(_visible, characters))}" if characters else label

    def _is_fallback(self, token: int) -> bool:
        spelling = self.tokenizer.backend_tokenizer.id_to_token(token)
        return self.tokenizer.kind == "bpe" and spelling in BYTE_TOKENS

    def _bytes(self, token: int) -> bytes:
        spelling = self.tokenizer.backend_tokenizer.id_to_token(token)
        if spelling is None:  # a model may have more rows than its tokenizer has tokens
            return f"<{token}>".encode()
        if self._is_fallback(token):
            return bytes([BYTE_TOKENS.index(spelling)])
        if self.tokenizer.kind == "byte-bpe" and token not in self.added:
            return bytes(BYTE_OF[character] for character in spelling)
        return (spelling.replace("▁", " ") if self.tokenizer.kind == SENTENCEPIECE else spelling).encode()


def _shared_characters(before: bytes, own: bytes, after: bytes) -> list[str]:
    """The characters that lie partly in `own` and partly outside it."""
    found, start = [], 0
    for character in (before + own + after).decode(errors="surrogateescape"):
        end = start + len(character.encode(errors="surrogateescape"))
        if start < len(before) < end or start < len(before) + len(own) < end:
            found.append(character)
        start = end
    return found


def _visible(character: str) -> str:
    """An accent sits on a dotted circle, and a character with no shape shows its code point."""
    category = unicodedata.category(character)
    if category in ("Cc", "Cf") or category[0] == "Z" or "VARIATION" in unicodedata.name(character, ""):
        return f"U+{ord(character):04X}"
    return f"◌{character}" if category[0] == "M" else character


def _page_data(trace: Trace) -> dict[str, Any]:
    config, labels = trace.config, Labels(trace.tokenizer)
    layers, ramp = range(config.encoder_layers), np.linspace(0, 1, 255)
    source, read, written = (trace[f"{side}.ids"].tolist() for side in ("encoder", "decoder", "output"))
    different = ~torch.eye(len(source), dtype=torch.bool)
    return {
        "text": trace.text,
        "translation": trace.translation,
        "cutOff": written[-1] != config.eos_token_id,
        "sizes": {"encoder": len(layers), "decoder": config.decoder_layers, "heads": config.num_heads},
        "ids": source,
        "labels": {
            "source": labels.of(source),
            "read": labels.of([*read, written[-1]])[:-1],  # the last token may complete a character
            "written": labels.of(written),
        },
        "active": [(trace[f"encoder.{i}.feed_forward.relu"] > 0).float().mean().item() for i in layers],
        "idle": _idleness(trace),
        "placeholders": config.placeholders,
        "meanCosines": {
            case: trace[f"similarity.{case}"][:, different].mean(-1).tolist() for case in ("with", "without")
        },
        "choices": _choices(trace, labels),
        "tree": tree(trace, labels),
        "finalists": finalists(trace),
        "palettes": {use: matplotlib.colormaps[n](ramp, bytes=True).tolist() for use, n in PALETTES.items()},
        "tensors": {
            name: _compressed(tensor, 3 if name.endswith(("weights", "positions")) else 2)
            for name, tensor in trace.items()
            if DRAWN.fullmatch(name)
        },
    }


def _compressed(tensor: Tensor, decimals: int) -> dict[str, Any]:
    """Round to `decimals` and compress. A code counts up from `base`, and code 0 is a masked score."""
    masked = (tensor < -1e30).numpy()
    steps = np.where(masked, 0, tensor.double().numpy() * 10**decimals).round()
    base = int(steps.min()) - 1
    codes = np.where(masked, 0, steps - base).astype("<u4").reshape(-1, 1)
    width = math.ceil(int(codes.max()).bit_length() / 8)
    planes = codes.view(np.uint8).T[:width]  # all the low bytes, then the high ones, which compress well
    packed = base64.b64encode(zlib.compress(planes.tobytes())).decode()
    return {"shape": tensor.shape, "decimals": decimals, "base": base, "codes": packed}


def _idleness(trace: Trace) -> dict[str, Any]:
    """For each stack, what does little in each of its `layers`, and the layer and head to show `first`."""
    encoder = [
        {
            "restsOn": _rests_on(trace[f"encoder.{layer}.self_attention.weights"]),
            "tokensOff": int((trace[f"encoder.{layer}.feed_forward.relu"] <= 0).all(-1).sum()),
        }
        for layer in range(trace.config.encoder_layers)
    ]
    decoder = [
        {"restsOn": _rests_on(trace[f"decoder.{layer}.cross_attention.weights"])}
        for layer in range(trace.config.decoder_layers)
    ]
    # Other things being equal, the encoder's first layer follows on from the input, and the decoder's last
    # leads to the output.
    return {
        "encoder": {"layers": encoder, "first": _busiest(encoder, range(len(encoder)))},
        "decoder": {"layers": decoder, "first": _busiest(decoder, range(len(decoder))[::-1])},
    }


def _rests_on(weights: Tensor) -> list[int | None]:
    """For each head, the place of the source token that it rests on, if any."""
    shares, places = weights.mean(1).max(-1)
    return [int(place) if share >= RESTING else None for share, place in zip(shares, places, strict=True)]


def _busiest(layers: list[dict[str, Any]], order: range) -> tuple[int, int]:
    """A layer and a head that does not rest. The layer has feed-forward units on for the most tokens."""
    layer = min(order, key=lambda i: (None not in layers[i]["restsOn"], layers[i].get("tokensOff", 0)))
    heads = layers[layer]["restsOn"]
    return layer, heads.index(None) if None in heads else 0


def _choices(trace: Trace, labels: Labels) -> list[list[dict[str, Any]]]:
    """For each step the likeliest tokens, always with the one that was written."""
    written, steps = trace["output.ids"].tolist(), []
    for step, (chosen, row) in enumerate(zip(written, trace["output.probabilities"], strict=True)):
        likeliest = row.topk(min(LIKELIEST, len(row))).indices.tolist()
        listed = likeliest if chosen in likeliest else [*likeliest[:-1], chosen]
        steps.append(
            [
                {
                    "id": token,
                    "label": labels.at(written if token == chosen else [*written[:step], token], step),
                    "probability": row[token].item(),
                    "chosen": token == chosen,
                }
                for token in listed
            ]
        )
    return steps


def tree(trace: Trace, labels: Labels) -> list[list[dict[str, Any]]]:
    """Each step's candidates. `parent` is the rank, one step earlier, of the beam that each continues."""
    written = trace["output.ids"].tolist()
    # A byte token is labelled with its character, whose other bytes are taken from the likeliest branch.
    branches = {tuple(written[: step + 1]): written for step in range(len(written))}
    for candidates in reversed(trace.search):
        for candidate in candidates:
            branch = branches.setdefault(tuple(candidate.ids), candidate.ids)
            branches.setdefault(tuple(candidate.ids[:-1]), branch)
    ranks = {tuple(c.ids): rank for candidates in trace.search for rank, c in enumerate(candidates)}
    return [
        [
            {
                "label": labels.at(branches[tuple(c.ids)], step),
                "text": c.text,
                "total": c.log_probability,
                "finished": c.kept and c.ids[-1] == trace.config.eos_token_id,
                "parent": ranks.get(tuple(c.ids[:-1])),
                "fate": "winner" if c.ids == written[: step + 1] else "kept" if c.kept else "dropped",
            }
            for c in candidates
        ]
        for step, candidates in enumerate(trace.search)
    ]


def finalists(trace: Trace) -> list[dict[str, Any]]:
    """The translation, then its rivals: the beams that ended, or if none did, those at the length limit."""
    written, end = trace["output.ids"].tolist(), trace.config.eos_token_id
    ended = [c for candidates in trace.search for c in candidates if c.kept and c.ids[-1] == end]
    beams = ended if written[-1] == end else [c for c in trace.search[-1] if c.kept]
    return [
        {
            "text": c.text,
            "total": c.log_probability,
            "length": len(c.ids),
            "penalty": length_penalty(len(c.ids), trace.length_penalty),
            "score": c.score,
        }
        for c in sorted(beams, key=lambda c: (c.ids != written, -c.score))
    ]
