"""Which layers and heads do little for a sentence. The page says so, and opens on others."""

from typing import Any

from torch import Tensor

from .observations import Observations

RESTING = 0.7  # a head rests on a token if that gets this share of all its weight


def idleness(trace: Observations) -> dict[str, Any]:
    """For each stack, what is idle in each of its `layers`, and the layer and head to show `first`."""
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
    """A layer with a head at work, and with units on for the most tokens; and that head."""
    layer = min(order, key=lambda i: (None not in layers[i]["restsOn"], layers[i].get("tokensOff", 0)))
    heads = layers[layer]["restsOn"]
    return layer, heads.index(None) if None in heads else 0
