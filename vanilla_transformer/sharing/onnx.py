"""A model as the folder that transformers.js loads: ONNX graphs of its two stacks, in float32 and in int8.

The graphs are written out from the weights, equation by equation as in `layers.py`. Tracing would give two
decoders, with a cache and without, that must then be merged, and would store the embeddings twice.
"""

import itertools
import json
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from onnx import GraphProto, ModelProto, TensorProto, helper, numpy_helper
from torch import Tensor, nn

from ..data.directions import directions_of, tag, tagged_targets
from ..errors import UserError
from ..inference.pytorch.generation import banned_tokens
from ..modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration as Model
from .equivalence import check_same_network, token_log_probabilities

FILES = ("encoder_model", "decoder_model_merged")
INT8_SUFFIX = "_quantized"  # transformers.js takes these files for its dtype "q8", the default on a CPU
TOKEN_IDS = ("pad_token_id", "eos_token_id", "decoder_start_token_id")
MOST_WEIGHTS = 500_000_000  # in one file, which holds at most 2 GB
OPSET, IR_VERSION = 17, 8  # the first that have LayerNormalization, so that older runtimes read the files
FLOAT, INT64, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL
BATCH, SOURCE, TARGET = "batch_size", "encoder_sequence_length", "decoder_sequence_length"
CACHE_PARTS = ("decoder.key", "decoder.value", "encoder.key", "encoder.value")  # of each layer
MASKED = -1e30  # added to the score of a key that a query may not look at
CERTAIN = 1e4  # a logit that beats all others

Branch = Callable[[], list[str]]


def save_onnx(model: Model, folder: Path) -> None:
    count = max(model.model.encoder.num_parameters(), model.model.decoder.num_parameters())
    if count > MOST_WEIGHTS:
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
    """The settings of a greedy search, which is all that transformers.js has."""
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
    """Run the graphs on a padded source, and on a target in three parts, of which two use the cache."""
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


def to_int8(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Whole numbers from -127 to 127, and each row's scale [rows, 1]."""
    scale = matrix.abs().amax(dim=1, keepdim=True).clamp(min=1e-30) / 127
    return (matrix / scale).round().to(torch.int8), scale


class Graph:
    """Collects nodes and weights. A value is known by its name.

    With `int8`, matrices are stored as `to_int8` gives them, and the runtime widens them when it loads them.
    Activations are never rounded, so a sentence's result does not depend on its batch.
    """

    def __init__(self, int8: bool) -> None:
        self.int8, self.names = int8, (f"v{number}" for number in itertools.count())
        self.nodes: list[Any] = []
        self.weights: list[TensorProto] = []
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []
        self._stored: dict[Tensor, list[str]] = {}  # so that tied matrices are stored once

    def input(self, name: str, kind: int, *shape: str | int) -> str:
        self.inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def output(self, value: str, name: str, *shape: str | int) -> None:
        self.nodes.append(helper.make_node("Identity", [value], [name]))
        self.outputs.append(helper.make_tensor_value_info(name, FLOAT, shape))

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """An input is a value's name, or a constant: a number, a list or a tensor."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.nodes.append(helper.make_node(kind, names, [name := next(self.names)], **attributes))
        return name

    def constant(self, value: Any) -> str:
        array = np.ascontiguousarray(value) if np.ndim(value) else np.array(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.weights.append(numpy_helper.from_array(array, name := next(self.names)))
        return name

    def matrix(self, weight: Tensor, rows: str | None = None) -> str:
        """A matrix in float32, or some of its rows."""
        if weight not in self._stored:
            self._stored[weight] = [*map(self.constant, to_int8(weight) if self.int8 else [weight])]
        values, *scale = (self.op("Gather", each, rows) if rows else each for each in self._stored[weight])
        return self.op("Mul", self.op("Cast", values, to=FLOAT), *scale) if scale else values

    def either(self, condition: str, then: Branch, otherwise: Branch) -> list[str]:
        """The values of one of two functions. Only that one's nodes are run."""

        def subgraph(branch: Branch) -> GraphProto:
            outer, self.nodes = self.nodes, []
            values = [self.op("Identity", value) for value in branch()]
            inner, self.nodes = self.nodes, outer
            outputs = [helper.make_tensor_value_info(value, FLOAT, None) for value in values]
            return helper.make_graph(inner, next(self.names), [], outputs)

        first, second = subgraph(then), subgraph(otherwise)
        names = [next(self.names) for _ in first.output]
        self.nodes.append(helper.make_node("If", [condition], names, then_branch=first, else_branch=second))
        return names

    def finish(self, name: str) -> ModelProto:
        graph = helper.make_graph(self.nodes, name, self.inputs, self.outputs, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)


def encoder_graph(model: Any, int8: bool) -> ModelProto:
    g, encoder = Graph(int8), model.model.encoder
    ids = g.input("input_ids", INT64, BATCH, SOURCE)
    mask = _source_mask(g, g.input("attention_mask", INT64, BATCH, SOURCE))
    x = _embed(g, encoder, ids, g.op("Range", 0, _size(g, ids, 1), 1))
    for layer in encoder.layers:
        attended = _attention(g, layer.self_attention, x, *_keys_and_values(g, layer.self_attention, x), mask)
        x = _add_and_norm(g, layer.self_attention_norm, x, attended)
        x = _add_and_norm(g, layer.feed_forward_norm, x, _feed_forward(g, layer.feed_forward, x))
    g.output(x, "last_hidden_state", BATCH, SOURCE, model.config.d_model)
    return g.finish("encoder")


def decoder_graph(model: Any, int8: bool) -> ModelProto:
    """At the first step `use_cache_branch` is false, and the cache that comes in is ignored."""
    g, decoder, config = Graph(int8), model.model.decoder, model.config
    ids = g.input("input_ids", INT64, BATCH, TARGET)
    memory = g.input("encoder_hidden_states", FLOAT, BATCH, SOURCE, config.d_model)
    source_mask = _source_mask(g, g.input("encoder_attention_mask", INT64, BATCH, SOURCE))
    parts = [f"{index}.{part}" for index in range(len(decoder.layers)) for part in CACHE_PARTS]

    def shape(part: str, when: str) -> tuple[str | int, ...]:
        length = f"{when}_{TARGET if 'decoder' in part else SOURCE}"
        return BATCH, config.num_heads, length, config.d_k if part.endswith("key") else config.d_v

    def first_cache() -> list[str]:
        """No keys and values of the target yet, and those of the source."""
        cache = []
        for layer in decoder.layers:
            of_source = _keys_and_values(g, layer.cross_attention, memory)
            cache += [*(g.op("Slice", each, [0], [0], [2]) for each in of_source), *of_source]
        return cache

    given = [g.input(f"past_key_values.{part}", FLOAT, *shape(part, "past")) for part in parts]
    uses_cache = g.input("use_cache_branch", BOOL, 1)
    past = g.either(uses_cache, lambda: given, first_cache)
    start = _size(g, past[0], 2)
    end = g.op("Add", start, _size(g, ids, 1))
    positions = g.op("Range", start, end, 1)
    is_later = g.op("Greater", g.op("Range", 0, end, 1), g.op("Unsqueeze", positions, [1]))
    mask = g.op("Where", is_later, MASKED, 0.0)  # [length, keys]

    x, present = _embed(g, decoder, ids, positions), []
    for index, layer in enumerate(decoder.layers):
        old, of_source = past[4 * index : 4 * index + 2], past[4 * index + 2 : 4 * index + 4]
        new = _keys_and_values(g, layer.self_attention, x)
        k, v = (g.op("Concat", *pair, axis=2) for pair in zip(old, new, strict=True))
        x = _add_and_norm(g, layer.self_attention_norm, x, _attention(g, layer.self_attention, x, k, v, mask))
        attended = _attention(g, layer.cross_attention, x, of_source[0], of_source[1], source_mask)
        x = _add_and_norm(g, layer.cross_attention_norm, x, attended)
        x = _add_and_norm(g, layer.feed_forward_norm, x, _feed_forward(g, layer.feed_forward, x))
        present += [k, v, *of_source]
    # transformers.js goes on with a finished sentence until all of its batch have finished, and keeps what it
    # writes. So while decoding, the end token is followed by itself.
    has_ended = g.op("And", uses_cache, g.op("Equal", g.op("Unsqueeze", ids, [2]), config.eos_token_id))
    is_end = g.op("Equal", g.op("Range", 0, config.vocab_size, 1), config.eos_token_id)
    logits = g.op("Where", g.op("And", has_ended, is_end), CERTAIN, _linear(g, model.lm_head, x))
    g.output(logits, "logits", BATCH, TARGET, config.vocab_size)
    for part, value in zip(parts, present, strict=True):
        g.output(value, f"present.{part}", *shape(part, "present"))
    return g.finish("decoder")


def _embed(g: Graph, stack: Any, ids: str, positions: str) -> str:
    encoding, d_model = stack.positional_encoding, stack.config.d_model
    if stack.config.position_encoding == "learned":
        encoded = g.matrix(encoding.table.weight, positions)
    else:  # a cosine is the sine of an angle that is larger by π/2
        i = np.arange(d_model)
        column = g.op("Unsqueeze", g.op("Cast", positions, to=FLOAT), [1])
        angles = g.op("Mul", column, 10000 ** (-(i - i % 2) / d_model))
        encoded = g.op("Sin", g.op("Add", angles, i % 2 * np.pi / 2))
    return g.op("Add", g.op("Mul", g.matrix(stack.embed_tokens.weight, ids), encoding.scale), encoded)


def _attention(g: Graph, module: Any, x: str, k: str, v: str, mask: str) -> str:
    q = _split_heads(g, module, _linear(g, module.w_q, x))
    scores = g.op("Mul", g.op("MatMul", q, g.op("Transpose", k, perm=[0, 1, 3, 2])), module.scaling)
    heads = g.op("MatMul", g.op("Softmax", g.op("Add", scores, mask), axis=-1), v)
    return _linear(g, module.w_o, g.op("Reshape", g.op("Transpose", heads, perm=[0, 2, 1, 3]), [0, 0, -1]))


def _keys_and_values(g: Graph, module: Any, x: str) -> tuple[str, str]:
    k, v = (_split_heads(g, module, _linear(g, each, x)) for each in (module.w_k, module.w_v))
    return k, v


def _split_heads(g: Graph, module: Any, x: str) -> str:
    return g.op("Transpose", g.op("Reshape", x, [0, 0, module.heads, -1]), perm=[0, 2, 1, 3])


def _feed_forward(g: Graph, module: Any, x: str) -> str:
    x = _linear(g, module.w_1, x)
    return _linear(g, module.w_2, g.op("Mul", x, g.op("Sigmoid", x)) if module.is_swish else g.op("Relu", x))


def _add_and_norm(g: Graph, module: Any, x: str, sublayer_output: str) -> str:
    total = g.op("Add", x, sublayer_output)
    return g.op("LayerNormalization", total, module.norm.weight, module.norm.bias, epsilon=module.norm.eps)


def _linear(g: Graph, linear: nn.Linear, x: str) -> str:
    product = g.op("MatMul", x, g.op("Transpose", g.matrix(linear.weight)))
    return product if linear.bias is None else g.op("Add", product, linear.bias)


def _source_mask(g: Graph, attention_mask: str) -> str:
    """[batch, 1, 1, keys]"""
    return g.op("Unsqueeze", g.op("Where", g.op("Cast", attention_mask, to=BOOL), 0.0, MASKED), [1, 2])


def _size(g: Graph, value: str, axis: int) -> str:
    return g.op("Gather", g.op("Shape", value), axis)
