"""Reading values out of the model's own forward pass. Nothing here computes a step of the network."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from ..layers import AddAndNorm, FeedForward, MultiHeadAttention
from ..modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration as Model

MASKED = -6e4  # a mask holds the lowest finite number, which even in float16 is below this
SUMS = (Tensor.add, torch.add)
SOFTMAXES = (Tensor.softmax, torch.softmax, F.softmax, torch.special.softmax)


def copy_sharing_weights(model: Model) -> Model:
    """Copy the modules but not the weights, so that no hook or change of mode reaches the original."""
    shared = {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())}
    return copy.deepcopy(model, shared).eval()


@torch.no_grad()
def record(model: Model, source: list[int], target: list[int]) -> dict[str, Tensor]:
    """Every step of one pass over a sentence and its translation. docs/model.md lists the names."""
    model = copy_sharing_weights(model)
    ids, labels = (torch.tensor([tokens], device=model.device) for tokens in (source, target))
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "use_cache": False}
    with Recorder(model) as recorder:
        shifted = model.prepare_decoder_input_ids_from_labels(labels)
        logits = model(**inputs, decoder_input_ids=shifted, output_attentions=True).logits
    recorder.keep("output", ids=labels, logits=logits, probabilities=logits.float().softmax(-1))
    # A variant, such as pre-norm, may use the same norms in other places.
    return {
        name: tensor
        for name, tensor in recorder.tensors.items()
        if not name.endswith((".sum", ".norm")) or name.rpartition(".")[0] in recorder.post_norms
    }


@torch.no_grad()
def compare_residuals(model: Model, source: list[int], recorded: dict[str, Tensor]) -> dict[str, Tensor]:
    """The encoder's input and each layer's output, with and without the x of `LayerNorm(x + Sublayer(x))`."""
    encoder = copy_sharing_weights(model).get_encoder()
    for module in encoder.modules():
        if isinstance(module, AddAndNorm):
            module.register_forward_pre_hook(lambda _, args: (torch.zeros_like(args[0]), args[1]))
    ids = torch.tensor([source], device=model.device)
    output = encoder(ids, torch.ones_like(ids), output_hidden_states=True, return_dict=True)
    layers = [recorded[f"encoder.{i}.feed_forward.norm"] for i in range(model.config.encoder_layers)]
    usual, without = torch.stack([recorded["encoder.input"], *layers]), torch.cat(output.hidden_states)
    tensors = {"residual.with": usual, "residual.without": without.float().cpu()}  # [layers + 1, n, d_model]
    for case in ("with", "without"):
        directions = F.normalize(tensors[f"residual.{case}"], dim=-1)
        tensors[f"similarity.{case}"] = directions @ directions.mT  # the cosine between each pair of tokens
    return tensors


class Recorder(TorchFunctionMode):
    """Hooks record the modules' inputs and outputs. The torch mode sees the sums and softmax inside them."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.tensors: dict[str, Tensor] = {}
        self.terms: tuple[Tensor, ...] = ()  # the operands of the latest addition
        self.sum = torch.empty(0)
        self.post_norms: set[str] = set()  # the sub-layers that end in `AddAndNorm`'s norm, as the paper's do
        # Within the current attention: the input of the softmax, and the scores and mask that were added
        self.softmax_input: Tensor | None = None
        self.masking: tuple[Tensor, ...] = ()
        for side, stack in {"encoder": model.get_encoder(), "decoder": model.get_decoder()}.items():
            self.watch(stack.embed_tokens, side, "ids", "embeddings")
            stack.positional_encoding.register_forward_hook(partial(self.after_positions, side))
            for index, layer in enumerate(stack.layers):
                for part, module in layer.named_children():
                    self.watch_part(module, f"{side}.{index}.{part.removesuffix('_norm')}")

    def watch_part(self, module: nn.Module, prefix: str) -> None:
        if isinstance(module, AddAndNorm):
            self.watch(module.norm, prefix, "sum", "norm")
            module.register_forward_hook(partial(self.after_add_and_norm, prefix))
        elif isinstance(module, MultiHeadAttention):
            for name, projection in {"q": module.w_q, "k": module.w_k, "v": module.w_v}.items():
                self.watch(projection, prefix, None, name, module.split_heads)
            module.register_forward_hook(partial(self.after_attention, prefix))
            self.watch(module.w_o, prefix, "concat", "output")
        elif isinstance(module, FeedForward):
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
        if output is self.sum:
            scaled, positions = self.terms
            self.keep(side, scaled_embeddings=scaled, positions=positions.expand_as(scaled))
        self.keep(side, input=output)

    def after_add_and_norm(self, prefix: str, _module: nn.Module, _args: Any, output: Tensor) -> None:
        if torch.equal(output[0].float().cpu(), self.tensors.get(f"{prefix}.norm", torch.empty(0))):
            self.post_norms.add(prefix)

    def after_attention(self, prefix: str, module: Any, _args: Any, output: tuple) -> None:
        weights, scores, masking = output[1], self.softmax_input, self.masking
        self.softmax_input, self.masking = None, ()
        if weights is None or scores is None or scores.shape != weights.shape:
            return
        if module.is_causal and masking:
            unmasked, mask = masking
            self.keep(prefix, scores=unmasked, mask=mask[:, 0], masked_scores=scores, weights=weights)
        else:
            self.keep(prefix, scores=scores, weights=weights)

    def keep(self, prefix: str, **batches: Tensor) -> None:
        for name, (value,) in batches.items():
            dtype = torch.float32 if value.is_floating_point() else value.dtype
            self.tensors[f"{prefix}.{name}"] = value.to("cpu", dtype, copy=True)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in SUMS and len(args) == 2:
            self.terms, self.sum = args, result
            if isinstance(args[1], Tensor) and args[1].ndim == 4 and args[1].min() < MASKED:
                self.masking = args
        elif func in SOFTMAXES and args:
            self.softmax_input = args[0]
        return result
