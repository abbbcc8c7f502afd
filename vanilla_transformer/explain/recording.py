"""Reading values out of the model's own forward pass. Nothing here computes a step of the network."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from ..layers import AddAndNorm, MultiHeadAttention
from ..modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration as Model


def twin(model: Model) -> Model:
    """The same weights in modules of their own, so that no hook or change of mode reaches the original."""
    shared = {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())}
    return copy.deepcopy(model, shared).eval()


@torch.no_grad()
def record(model: Model, source: list[int], target: list[int]) -> dict[str, Tensor]:
    """Every step of one pass over a sentence and its translation. docs/explain.md lists the names."""
    model = twin(model)
    ids, labels = (torch.tensor([tokens], device=model.device) for tokens in (source, target))
    with Recorder(model) as recorder:
        shifted = model.prepare_decoder_input_ids_from_labels(labels)
        logits = model(ids, decoder_input_ids=shifted, use_cache=False, output_attentions=True).logits
    recorder.keep("output", ids=labels, logits=logits, probabilities=logits.float().softmax(-1))
    return recorder.tensors


@torch.no_grad()
def without_residuals(model: Model, source: list[int]) -> Tensor:
    """The encoder's input and each layer's output [layers + 1, length, d_model], when x is not added back."""
    encoder = twin(model).model.encoder
    for module in encoder.modules():
        if isinstance(module, AddAndNorm):
            module.register_forward_pre_hook(lambda _, args: (torch.zeros_like(args[0]), args[1]))
    ids = torch.tensor([source], device=model.device)
    return torch.cat(encoder(ids, output_hidden_states=True, return_dict=True).hidden_states).float().cpu()


def similarity(vectors: Tensor) -> Tensor:
    """The cosine between each pair of tokens: [..., length, d_model] to [..., length, length]."""
    directions = F.normalize(vectors, dim=-1)
    return directions @ directions.mT


class Recorder(TorchFunctionMode):
    """Hooks see what enters and leaves a module. The mode sees the sums and the softmax inside one."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.tensors: dict[str, Tensor] = {}
        self.terms: tuple[Tensor, ...] = ()  # of the latest addition
        self.sum = torch.empty(0)
        self.scores: dict[str, Tensor] = {}  # of the latest attention
        for side, stack in {"encoder": model.model.encoder, "decoder": model.model.decoder}.items():
            self.watch(stack.embed_tokens, side, "ids", "embeddings")
            stack.positional_encoding.register_forward_hook(partial(self.after_positions, side))
            for index, layer in enumerate(stack.layers):
                for part, module in layer.named_children():
                    self.watch_part(module, f"{side}.{index}.{part.removesuffix('_norm')}")

    def watch_part(self, module: nn.Module, prefix: str) -> None:
        if isinstance(module, AddAndNorm):
            self.watch(module.norm, prefix, "sum", "norm")
        elif isinstance(module, MultiHeadAttention):
            for name, projection in {"q": module.w_q, "k": module.w_k, "v": module.w_v}.items():
                self.watch(projection, prefix, None, name, module.split_heads)
            module.register_forward_hook(lambda *_: self.keep(prefix, **self.scores))
            self.watch(module.w_o, prefix, "concat", "output")
        else:
            self.watch(module.get_submodule("w_1"), prefix, None, "hidden")
            self.watch(module.get_submodule("w_2"), prefix, "relu", "output")

    def watch(
        self, module: nn.Module, prefix: str, before: str | None, after: str, view: Callable = lambda x: x
    ) -> None:
        """Keep a module's input as `before` and its output as `after`."""

        def hook(_: nn.Module, args: tuple[Tensor, ...], output: Tensor) -> None:
            self.keep(prefix, **({before: args[0]} if before else {}), **{after: view(output)})

        module.register_forward_hook(hook)

    def after_positions(self, side: str, _module: nn.Module, _args: Any, output: Tensor) -> None:
        scaled, positions = self.terms
        self.keep(side, scaled_embeddings=scaled, positions=positions.expand_as(scaled), input=output)

    def keep(self, prefix: str, **batches: Tensor) -> None:
        for name, (value,) in batches.items():
            dtype = torch.float32 if value.is_floating_point() else value.dtype
            self.tensors[f"{prefix}.{name}"] = value.to("cpu", dtype, copy=True)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is Tensor.add:
            self.terms, self.sum = args, result
        elif func is Tensor.softmax and args[0] is self.sum:
            scores, mask = self.terms
            self.scores = {"scores": scores, "mask": mask[:, 0], "masked_scores": args[0], "weights": result}
        elif func is Tensor.softmax:
            self.scores = {"scores": args[0], "weights": result}
        return result
