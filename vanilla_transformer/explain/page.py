"""A trace as one HTML file: `page.html`, with its style, scripts and numbers inside."""

import base64
import html
import json
import math
import re
import zlib
from importlib.resources import files
from string import Template
from typing import Any

import matplotlib
import numpy as np
import torch
from torch import Tensor

from .choosing import choices, finalists, is_cut_off, tree
from .labels import Labels
from .observations import Observations

DRAWN = re.compile(
    r"encoder\.(scaled_embeddings|positions|input)|similarity\..*"
    r"|encoder\.\d+\.\w+\.(q|k|v|scores|weights|concat|relu|output|norm)"
    r"|decoder\.\d+\.(self_attention\.(scores|mask|masked_scores|weights)|cross_attention\.weights)"
)
PALETTES = {"signed": "RdBu_r", "weight": "Purples", "active": "Greens"}
# Joined into one module, in this order
SCRIPTS = ["elements.js", "reading.js", "heatmaps.js", "diagrams.js", "choosing.js", "page.js"]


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
        style=read("page.css") + read("pictures.css"),
        script="\n".join(map(read, SCRIPTS)),
        data=data,
    )


def caveat(changes: list[str]) -> str:
    if not changes:
        return ""
    names = html.escape(", ".join(changes))
    return f"<p><b>Changed in this model: {names}.</b> The numbers are its own; the equations are not.</p>"


def page_data(trace: Observations) -> dict[str, Any]:
    config, labels = trace.config, Labels(trace.tokenizer)
    layers, ramp = range(config.encoder_layers), np.linspace(0, 1, 255)
    source, read, written = (trace[f"{side}.ids"].tolist() for side in ("encoder", "decoder", "output"))
    different = ~torch.eye(len(source), dtype=torch.bool)
    return {
        "text": trace.text,
        "translation": trace.translation,
        "cutOff": is_cut_off(trace),
        "sizes": {"encoder": len(layers), "decoder": config.decoder_layers, "heads": config.num_heads},
        "ids": source,
        "labels": {
            "source": labels.of(source),
            "read": labels.of([*read, written[-1]])[:-1],  # the last token may complete a character
            "written": labels.of(written),
        },
        "active": [(trace[f"encoder.{i}.feed_forward.relu"] > 0).float().mean().item() for i in layers],
        "meanCosines": {
            case: trace[f"similarity.{case}"][:, different].mean(-1).tolist() for case in ("with", "without")
        },
        "choices": choices(trace, labels),
        "tree": tree(trace, labels),
        "finalists": finalists(trace),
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
