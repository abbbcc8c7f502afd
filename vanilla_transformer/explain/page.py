"""A trace as one HTML file: `page.html`, with its style, scripts and numbers inside."""

import base64
import html
import io
import json
import math
import re
import zlib
from dataclasses import asdict
from importlib.resources import files
from string import Template
from typing import Any

import matplotlib
import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor
from transformers.convert_slow_tokenizer import bytes_to_unicode

from ..tokenization_vanilla_transformer import VanillaTransformerTokenizer
from .observations import Observations

DRAWN = re.compile(
    r"encoder\.(scaled_embeddings|positions|input)|similarity\..*"
    r"|encoder\.\d+\.\w+\.(q|k|v|scores|weights|concat|relu|output|norm)"
    r"|decoder\.\d+\.(self_attention\.(scores|mask|masked_scores|weights)|cross_attention\.weights)"
)
PALETTES = {"signed": "RdBu_r", "weight": "Purples", "active": "Greens"}
LIKELIEST = 5  # tokens listed for each output step


def render(trace: Observations) -> str:
    def read(name: str) -> str:
        return (files(__package__) / name).read_text(encoding="utf-8")

    config = trace.config
    # The user's text reaches the page only here, as JSON in which no tag can start.
    data = json.dumps(page_data(trace), separators=(",", ":")).replace("<", "\\u003c")
    return Template(read("page.html")).substitute(
        config.to_dict(),
        n=len(trace["encoder.ids"]),
        m=len(trace["decoder.ids"]),
        concat=trace["encoder.0.self_attention.concat"].shape[-1],
        alpha=trace.length_penalty,
        caveat=caveat(trace.changes),
        style=read("page.css"),
        script=read("charts.js") + read("page.js"),
        similarity=similarity_chart(trace),
        data=data,
    )


def caveat(changes: list[str]) -> str:
    if not changes:
        return ""
    names = html.escape(", ".join(changes))
    return f"<p><b>Changed in this model: {names}.</b> The numbers are its own; the equations are not.</p>"


def page_data(trace: Observations) -> dict[str, Any]:
    config, written = trace.config, trace["output.ids"].tolist()
    ids = {side: trace[f"{side}.ids"].tolist() for side in ("encoder", "decoder", "output")}
    choices = []
    for chosen, row in zip(written, trace["output.probabilities"], strict=True):
        likeliest = row.topk(min(LIKELIEST, len(row))).indices.tolist()
        listed = likeliest if chosen in likeliest else [*likeliest[:-1], chosen]
        choices.append([(token, row[token].item()) for token in listed])
    used = {token for side in ids.values() for token in side}
    used |= {token for step in choices for token, _ in step}
    used |= {candidate.ids[-1] for step in trace.search for candidate in step}
    layers, ramp = range(config.encoder_layers), np.linspace(0, 1, 255)
    return {
        "text": trace.text,
        "translation": trace.translation,
        "sizes": {"encoder": len(layers), "decoder": config.decoder_layers, "heads": config.num_heads},
        "end": config.eos_token_id,
        "ids": ids,
        "labels": {token: label(trace.tokenizer, token) for token in sorted(used)},
        "active": [(trace[f"encoder.{i}.feed_forward.relu"] > 0).float().mean().item() for i in layers],
        "choices": choices,
        "search": [[asdict(candidate) for candidate in step] for step in trace.search],
        "palettes": {use: matplotlib.colormaps[n](ramp, bytes=True).tolist() for use, n in PALETTES.items()},
        "tensors": {
            name: pack(tensor, 3 if name.endswith(("weights", "positions")) else 2)
            for name, tensor in trace.items()
            if DRAWN.fullmatch(name)
        },
    }


def pack(tensor: Tensor, decimals: int) -> dict[str, Any]:
    """Round to `decimals` and compress. A code counts up from `base`, and code 0 is a masked score."""
    masked = (tensor < -1e30).numpy()
    steps = np.where(masked, 0, tensor.double().numpy() * 10**decimals).round()
    base = int(steps.min()) - 1
    codes = np.where(masked, 0, steps - base).astype("<u4").reshape(-1, 1)
    width = math.ceil(int(codes.max()).bit_length() / 8)
    planes = codes.view(np.uint8).T[:width]  # all the low bytes, then the high ones, which compress well
    packed = base64.b64encode(zlib.compress(planes.tobytes())).decode()
    return {"shape": tensor.shape, "decimals": decimals, "base": base, "codes": packed}


def label(tokenizer: VanillaTransformerTokenizer, token: int) -> str:
    """A token as readable text. Bytes that are only part of a character look like <0xE9>."""
    text = tokenizer.backend_tokenizer.id_to_token(token)
    if text is None:  # a model may have more rows than its tokenizer has tokens
        return f"<{token}>"
    if tokenizer.kind != "byte-bpe" or token in tokenizer.added_tokens_decoder:
        return text
    byte_of = {character: byte for byte, character in bytes_to_unicode().items()}
    text = bytes(byte_of[character] for character in text).decode(errors="surrogateescape")
    return re.sub("[\udc80-\udcff]", lambda stray: f"<0x{ord(stray[0]) - 0xDC00:02X}>", text)


def similarity_chart(trace: Observations) -> str:
    """The mean cosine between different tokens after each encoder layer, as SVG."""
    figure = Figure(figsize=(5.6, 3.8), layout="constrained")
    axes = figure.subplots()
    different = ~torch.eye(len(trace["encoder.ids"]), dtype=torch.bool)
    for case, colour, offset in (("without", "#c2552b", 7), ("with", "#54419b", -14)):
        means = trace[f"similarity.{case}"][:, different].mean(-1).tolist()
        axes.plot(means, "o-", color=colour, label=f"{case} residual connections")
        for point in enumerate(means[1:], 1):
            text = f"{point[1]:.2f}"
            axes.annotate(text, point, (0, offset), textcoords="offset points", ha="center", color=colour)
    axes.set_xticks(range(len(means)), ["input", *map(str, range(1, len(means)))])
    axes.set(xlabel="after encoder layer", ylabel="mean cosine between tokens")
    axes.set_ylim(min(axes.get_ylim()[0], 0) - 0.1, 1.1)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    svg = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "explain"}):
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return svg.getvalue()[svg.getvalue().index("<svg") :]
