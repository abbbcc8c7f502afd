"""A model as the folder that transformers.js loads, in float32 and in int8."""

import json
from copy import deepcopy
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data.directions import directions_of, tag, tagged_targets
from ..errors import UserError
from ..inference.search_settings import banned_tokens
from ..modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration as Model
from .equivalence import check_same_network, token_log_probabilities

FILES = ("encoder_model", "decoder_model_merged")
INT8_SUFFIX = "_quantized"  # transformers.js takes these files for its dtype "q8", the default on a CPU
TOKEN_IDS = ("pad_token_id", "eos_token_id", "decoder_start_token_id")
MOST_WEIGHTS = 500_000_000  # in one file, which holds at most 2 GB


def save_onnx(model: Model, folder: Path) -> None:
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise UserError('This export needs: pip install ".[onnx]" in the clone')
    from .onnx_graphs import decoder_graph, encoder_graph, to_int8

    if (
        count := max(model.model.encoder.num_parameters(), model.model.decoder.num_parameters())
    ) > MOST_WEIGHTS:
        raise UserError(f"An ONNX file holds at most {MOST_WEIGHTS:,} weights, and one would need {count:,}.")
    (folder / "onnx").mkdir()
    for suffix in ("", INT8_SUFFIX):
        paths = [folder / "onnx" / f"{name}{suffix}.onnx" for name in FILES]
        for path, graph in zip(paths, (encoder_graph, decoder_graph), strict=True):
            path.write_bytes(graph(model, int8=bool(suffix)).SerializeToString())
        expected = deepcopy(model) if suffix else model
        for weight in expected.parameters() if suffix else ():
            if weight.ndim == 2:  # rounded alike, the two must still agree closely
                weight.copy_(torch.mul(*to_int8(weight)))
        _check(expected, *paths)
    for name, settings in {"config.json": _config(model), "generation_config.json": _search(model)}.items():
        (folder / name).write_text(json.dumps(settings, indent=2) + "\n", encoding="utf-8")


def _config(model: Model) -> dict[str, Any]:
    """transformers.js runs any graphs that have a Marian model's inputs, and reads only their shape here."""
    config, tagged = model.config, tagged_targets(model.config)
    shape = ("vocab_size", "d_model", "encoder_layers", "decoder_layers", "max_position_embeddings")
    return {
        "model_type": "marian",
        "is_encoder_decoder": True,
        "encoder_attention_heads": config.num_heads,
        "decoder_attention_heads": config.num_heads,
        **{name: getattr(config, name) for name in (*shape, *TOKEN_IDS)},
        "placeholders": config.placeholders,  # for a page: the tokens that the model copies
        "translates": [  # for a page: each direction, and what its sources must start with
            way._asdict() | {"tag": f"{tag(way.target)} " if way.target in tagged else ""}
            for way in directions_of(config)
        ],
    }


def _search(model: Model) -> dict[str, Any]:
    """Greedy, which is all that transformers.js has."""
    banned = banned_tokens(model)
    search = model.generation_config
    longest = search.max_new_tokens + 1 if search.max_new_tokens else search.max_length
    return {
        **{name: getattr(model.config, name) for name in TOKEN_IDS},
        "max_length": longest or model.config.max_position_embeddings,
        "min_length": 2,  # the start token and one more, so that no translation is empty
        "suppress_tokens": banned,
        "bad_words_ids": [[token] for token in banned] or None,  # the same, as Marian models give it
    }


def _check(model: Model, *paths: Path) -> None:
    """With a padded source, and a target in three parts, the later two of which use the cache."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    encoder, decoder = (onnxruntime.InferenceSession(x, options, ["CPUExecutionProvider"]) for x in paths)
    cached = [each for each in decoder.get_inputs() if each.name.startswith("past_key_values")]

    def log_probabilities(source: Tensor, target: Tensor) -> Tensor:
        ids, mask = (np.pad(each, [(0, 0), (0, 1)]) for each in (source, torch.ones_like(source)))
        (memory,) = encoder.run(None, {"input_ids": ids, "attention_mask": mask})
        cache, logits = [np.zeros((1, x.shape[1], 0, x.shape[3]), np.float32) for x in cached], []
        shifted = model.prepare_decoder_input_ids_from_labels(target).numpy()
        for step, part in enumerate(np.array_split(shifted, min(3, shifted.size), axis=1)):
            inputs = {"input_ids": part, "encoder_hidden_states": memory, "encoder_attention_mask": mask}
            inputs |= {each.name: past for each, past in zip(cached, cache, strict=True)}
            new, *cache = decoder.run(None, inputs | {"use_cache_branch": np.array([step > 0])})
            logits.append(torch.from_numpy(new))
        return token_log_probabilities(torch.cat(logits, dim=1), target, [model.config.impossible_token_id])

    check_same_network(model, "ONNX", log_probabilities, banned=[])
