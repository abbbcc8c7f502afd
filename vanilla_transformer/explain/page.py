"""A trace as one HTML file: `page.html`, with its style, scripts and numbers inside."""

import base64
import math
import re
import zlib
from typing import Any

import matplotlib
import numpy as np
import torch
from torch import Tensor

from ..data.directions import TAG
from ..runtime.files import render_page
from .choosing import choices, finalists, is_cut_off, tree
from .idleness import idleness
from .labels import Labels
from .observations import Observations

DRAWN = re.compile(
    r"encoder\.(scaled_embeddings|positions|input)|similarity\..*"
    r"|encoder\.\d+\.\w+\.(q|k|v|scores|weights|concat|relu|output|norm)"
    r"|decoder\.\d+\.(self_attention\.(scores|mask|masked_scores|weights)|cross_attention\.weights)"
)
PALETTES = {"signed": "RdBu_r", "weight": "Purples", "active": "Greens"}


def render(trace: Observations) -> str:
    sizes = {
        "n": len(trace["encoder.ids"]),
        "m": len(trace["decoder.ids"]),
        "concat": trace["encoder.0.self_attention.concat"].shape[-1],
    }
    data = page_data(trace)
    facts = {
        "alpha": trace.length_penalty,
        "beams": trace.beams,
        "changes": trace.changes,
        "usual": trace.usual_translation if trace.usual_translation.strip() != trace.translation else "",
        "tag": TAG.fullmatch(data["labels"]["source"][0].strip()),
        "data": data,
    }
    return render_page(__package__, **trace.config.to_dict() | sizes | facts)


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
        "idle": idleness(trace),
        "placeholders": config.placeholders,
        "meanCosines": {
            case: trace[f"similarity.{case}"][:, different].mean(-1).tolist() for case in ("with", "without")
        },
        "choices": choices(trace, labels),
        "tree": tree(trace, labels),
        "finalists": finalists(trace),
        "palettes": {use: matplotlib.colormaps[n](ramp, bytes=True).tolist() for use, n in PALETTES.items()},
        "tensors": {
            name: compress(tensor, 3 if name.endswith(("weights", "positions")) else 2)
            for name, tensor in trace.items()
            if DRAWN.fullmatch(name)
        },
    }


def compress(tensor: Tensor, decimals: int) -> dict[str, Any]:
    """Round to `decimals` and compress. A code counts up from `base`, and code 0 is a masked score."""
    masked = (tensor < -1e30).numpy()
    steps = np.where(masked, 0, tensor.double().numpy() * 10**decimals).round()
    base = int(steps.min()) - 1
    codes = np.where(masked, 0, steps - base).astype("<u4").reshape(-1, 1)
    width = math.ceil(int(codes.max()).bit_length() / 8)
    planes = codes.view(np.uint8).T[:width]  # all the low bytes, then the high ones, which compress well
    packed = base64.b64encode(zlib.compress(planes.tobytes())).decode()
    return {"shape": tensor.shape, "decimals": decimals, "base": base, "codes": packed}
