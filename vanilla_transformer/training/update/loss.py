"""The loss that training follows: that of the model's `forward`, or a faster way to the stock one."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...changes import changes, is_intercepted, is_stock
from ...data.batches import Batch
from ...errors import UserError
from ...modeling_vanilla_transformer import IGNORED, IMPOSSIBLE, smoothed_cross_entropy
from ...modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration as Model
from ...runtime.devices import attention_kernels
from .compiling import compiled
from .cpu_bfloat16 import ROWS, Bfloat16Products
from .packing import Boundaries, PackedBatch, packed_attention
from .projected_loss import ProjectedLoss
from .shortlists import Shortlist


def has_stock_loss(model: Model) -> bool:
    """Whether all that `ProjectedLoss` skips is unchanged: the outermost `forward`, and `lm_head`."""
    methods = ("__call__", "forward", "prepare_decoder_input_ids_from_labels")
    return (
        is_stock(Model)
        and is_stock(sys.modules[Model.__module__].smoothed_cross_entropy)
        and all(getattr(type(model), name) is getattr(Model, name) for name in methods)
        and type(model.lm_head) is nn.Linear
        and (model.lm_head.bias is not None) == model.config.output_bias
        and not is_intercepted(model)
        and not is_intercepted(model.lm_head)
    )


class Loss(nn.Module):
    """A batch's loss, summed over its target tokens. In evaluation it is the plain cross-entropy.

    With `consistency`, each pair goes through twice, under different dropout. The loss is the two passes'
    mean, and its gradient, though not its value, also draws each towards the other's prediction.
    `dtype` is that of mixed precision. `compile_options` are the keywords of `torch.compile`, if any.

    There are three ways to it. `plain` runs any model. `projected` saves memory where the output projection
    is the stock one. `packed` skips all padding, for a model that is stock throughout.
    """

    def __init__(
        self,
        model: Model,
        consistency: float,
        dtype: torch.dtype = torch.float32,
        compile_options: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.model, self.consistency, self.dtype = model, consistency, dtype
        self.stock_model, self.stock_loss = not changes(model), has_stock_loss(model)
        self.can_pack = self.stock_model and model.config._attn_implementation == "sdpa"
        # Layers of one class share their compiled code. The model itself stays as it is, for the search.
        self._call: Callable[..., Any] = _call
        self._smoothed_loss: Callable[..., Tensor] = _smoothed_loss
        if compile_options is not None:
            self._call, self._smoothed_loss = (compiled(f, compile_options) for f in (_call, _smoothed_loss))

    def forward(self, batch: Batch | PackedBatch, shortlist: Shortlist | None = None) -> Tensor:
        consistency = self.consistency if self.training else 0.0
        with self._kernels():
            if isinstance(batch, PackedBatch):
                return self.packed(batch, consistency)
            if self.stock_loss:
                return self.projected(batch, consistency, shortlist)
            assert shortlist is None
            return self.plain(batch, consistency)

    @contextmanager
    def _kernels(self) -> Iterator[None]:
        device = self.model.device
        if (device.type, self.dtype) == ("cpu", torch.bfloat16) and self._call is _call:
            with torch.autocast("cpu", enabled=False), Bfloat16Products():
                yield
        else:
            with attention_kernels(device):
                yield

    def _run(self, module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        """Validation is too short to pay for compiling."""
        return (self._call if self.training else _call)(module, *args, **kwargs)

    def packed(self, batch: PackedBatch, consistency: float) -> Tensor:
        (source, target, labels), longest = batch.unpack(), batch.shape.longest
        encoder, decoder = self.model.model.encoder, self.model.model.decoder
        memory, x = (
            self._run(stack.positional_encoding, stack.embed_tokens(side.ids[None]), side.positions.clone())
            for stack, side in ((encoder, source), (decoder, target))
        )
        with packed_attention(self.model.config):
            for layer in encoder.layers:
                memory = self._run(layer, memory, Boundaries(source.starts, source.starts, longest))
            masks = [Boundaries(target.starts, side.starts, longest) for side in (target, source)]
            for layer in decoder.layers:
                x = self._run(layer, x, memory, *masks)
        config = self.model.config
        return self._smoothed_loss(
            self.model.lm_head, x, labels, config.label_smoothing, config.impossible_token_id, consistency
        )

    def plain(self, batch: Batch, consistency: float) -> Tensor:
        """Call the model as Trainer does. Its loss is a mean over the target tokens."""
        labels = torch.full_like(batch.shifted, IGNORED)
        labels.view(-1)[batch.real] = batch.labels
        passes = 2 if consistency else 1
        output = self._run(
            self.model,
            input_ids=batch.source.repeat(passes, 1),
            attention_mask=batch.source_mask.long().repeat(passes, 1),
            labels=labels.repeat(passes, 1),
        )
        if getattr(output, "loss", None) is None or getattr(output, "logits", None) is None:
            raise UserError(f"Given labels, {type(self.model).__name__}.forward must return loss and logits.")
        if self.training and not consistency:
            return output.loss * len(batch.labels)
        log_p = _real_tokens(output.logits, batch, passes).float().log_softmax(-1)
        if not self.training:
            return F.nll_loss(log_p[0], batch.labels, reduction="sum")
        pull = consistency * _disagreement(log_p).sum() / passes
        return output.loss * len(batch.labels) + pull - pull.detach()

    def projected(self, batch: Batch, consistency: float, shortlist: Shortlist | None) -> Tensor:
        passes = 2 if consistency else 1
        # The stock model gets a 4-D mask, because Transformers inspects a 2-D one, which waits for the GPU.
        # A changed model gets the usual 2-D mask.
        mask = batch.source_mask.repeat(passes, 1)
        # Targets need no padding mask: their padding comes last, where the look-ahead mask hides it.
        x = self._run(
            self.model.model,
            input_ids=batch.source.repeat(passes, 1),
            attention_mask=mask[:, None, None, :] if self.stock_model else mask.long(),
            decoder_input_ids=batch.shifted.repeat(passes, 1),
            use_cache=False,
            return_dict=True,
        ).last_hidden_state
        x = _real_tokens(x, batch, passes)
        weight, labels, stands_for = self.model.lm_head.weight, batch.labels, None
        if (bias := self.model.lm_head.bias) is not None:  # one more column, which meets a constant 1
            weight, x = torch.cat([weight, bias[:, None]], 1), F.pad(x, (0, 1), value=1.0)
        if (impossible := self.model.config.impossible_token_id) is not None:
            stands_for = (torch.arange(len(weight), device=x.device) != impossible).float()
        if shortlist:
            possible = 1 if stands_for is None else stands_for[shortlist.tokens]
            weight, stands_for = weight.index_select(0, shortlist.tokens), shortlist.stands_for * possible
            labels = torch.searchsorted(shortlist.tokens, labels)
            if x.is_cpu and self.dtype == torch.bfloat16:  # pad to a round size with unused rows
                extra = -len(weight) % ROWS
                weight, stands_for = F.pad(weight, (0, 0, 0, extra)), F.pad(stands_for, (0, extra))
        smoothing = self.model.config.label_smoothing if self.training else 0.0
        device, learning = x.device.type, torch.is_grad_enabled()
        dtype = x.dtype if self.dtype == torch.float32 else self.dtype
        with torch.autocast(device, enabled=False):
            return ProjectedLoss.apply(x, weight, stands_for, labels, smoothing, consistency, dtype, learning)


def _call(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
    return module(*args, **kwargs)


def _smoothed_loss(
    lm_head: nn.Module,
    x: Tensor,
    labels: Tensor,
    smoothing: float,
    impossible: int | None,
    consistency: float,
) -> Tensor:
    """Of a packed batch. `x` is [1, passes · tokens, d_model]."""
    passes = 2 if consistency else 1
    logits = lm_head(x[0])
    if impossible is not None:
        logits[:, impossible] = IMPOSSIBLE
    log_p = logits.log_softmax(-1, dtype=torch.promote_types(logits.dtype, torch.float32))
    losses = smoothed_cross_entropy(log_p, labels, smoothing, impossible)
    if consistency:
        pull = consistency * _disagreement(log_p.unflatten(0, (passes, -1))).flatten()
        losses = losses + (pull - pull.detach())
    return losses.masked_fill(labels == IGNORED, 0).sum() / passes


def _disagreement(log_p: Tensor) -> Tensor:
    """From [2, tokens, vocabulary] to [2, tokens]. Its gradient is that of KL(other pass ‖ this pass)."""
    return -(log_p.flip(0).detach().exp() * log_p).sum(-1)


def _real_tokens(x: Tensor, batch: Batch, passes: int) -> Tensor:
    """From [passes · batch, length, width] to [passes, tokens, width], without the padding."""
    return x.reshape(passes, -1, x.shape[-1]).index_select(1, batch.real)
