"""The loss that training follows: that of the model's `forward`, or a faster way to the same number."""

import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import PreTrainedModel

from ..changes import changes, is_intercepted, is_stock
from ..data.batches import Batch
from ..data.tokens import Pair, TokenPairs
from ..errors import UserError
from ..modeling_vanilla_transformer import IGNORED
from ..modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration as Model
from ..runtime.devices import attention_kernels, to_device
from ..runtime.products import ROWS, FastLinear, linear, padded_rows, weight_gradient
from .fused import decoder_states
from .settings import ResolvedSettings

BLOCK = 2048  # rows of the output layer whose gradient is summed at once, so that it stays in the cache
SAMPLED_UNTIL = 0.85  # A sampled softmax is biased, so from this share of the run on, the full one is used.


class Loss(nn.Module):
    """A batch's loss, summed over its target tokens. In evaluation it is the plain cross-entropy.

    With `consistency`, each pair goes through twice, under different dropout. The loss is the two passes'
    mean, and its gradient, though not its value, also draws each towards the other's prediction.
    `dtype` is that of mixed precision. `compiled` is `call` under `torch.compile`, if that is used.

    `plain` runs any model. `projected` saves memory where the output projection is the stock one. The layers
    of a wholly stock model run as in fused.py, and with no padding at all if it is compiled: see packing.py.
    """

    def __init__(
        self, model: Model, consistency: float, dtype: torch.dtype = torch.float32, compiled: Any = None
    ) -> None:
        super().__init__()
        self.model, self.consistency, self.compiled = model, consistency, compiled
        self.dtype = model.dtype if dtype == torch.float32 else dtype
        self.stock_model, self.stock_loss = not changes(model), has_stock_loss(model)
        recomputes = any(getattr(module, "gradient_checkpointing", False) for module in model.modules())
        is_usual = model.config._attn_implementation == "sdpa" and not recomputes
        self.is_fused = self.stock_model and self.stock_loss and is_usual

    def forward(self, batch: Any, shortlist: "Shortlist | None" = None) -> Tensor:
        """`batch` is a `Batch`, a `PackedBatch` or, if the model `is_fused`, a list of batches."""
        consistency = self.consistency if self.training else 0.0
        with attention_kernels(self.model.device):
            if not isinstance(batch, Batch | list):
                return batch.loss(self.model, consistency, self.dtype, self.compiled or call)
            if self.stock_loss:
                return self.projected(batch, consistency, shortlist)
            assert shortlist is None and isinstance(batch, Batch)
            return self.plain(batch, consistency)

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
        penalty = consistency * disagreement(log_p).sum() / passes
        return output.loss * len(batch.labels) + penalty - penalty.detach()

    def projected(self, batch: Any, consistency: float, shortlist: "Shortlist | None") -> Tensor:
        """Run the encoder and the decoder, and leave the output projection to `ProjectedLoss`."""
        passes, batches = 2 if consistency else 1, batch if isinstance(batch, list) else [batch]
        if self.is_fused:
            with torch.autocast("cpu", enabled=False):  # see `FastLinear`
                states = decoder_states(self.model.model, batches, passes, self.dtype)
        else:  # targets need no padding mask: their padding comes last, where the look-ahead mask hides it
            source, mask, shifted = (
                x.repeat(passes, 1) for x in (batch.source, batch.source_mask, batch.shifted)
            )
            inputs = {"input_ids": source, "attention_mask": mask.long(), "decoder_input_ids": shifted}
            states = [
                self._run(self.model.model, **inputs, use_cache=False, return_dict=True).last_hidden_state
            ]
        x = torch.cat([_real_tokens(*each, passes) for each in zip(states, batches, strict=True)], 1)
        weight, labels, importance = self.model.lm_head.weight, torch.cat([x.labels for x in batches]), None
        if (bias := self.model.lm_head.bias) is not None:  # it becomes one more column, multiplied by 1
            weight, x = torch.cat([weight, bias[:, None]], 1), F.pad(x, (0, 1), value=1.0)
        if (impossible := self.model.config.impossible_token_id) is not None:
            importance = (torch.arange(len(weight), device=x.device) != impossible).float()
        if shortlist:
            possible = 1 if importance is None else importance[shortlist.tokens]
            importance = shortlist.importance_weights * possible
            weight = weight.index_select(0, shortlist.tokens)
            labels = torch.searchsorted(shortlist.tokens, labels)
            if x.is_cpu:  # pad to a round size with unused rows
                extra = -len(weight) % ROWS
                weight, importance = F.pad(weight, (0, 0, 0, extra)), F.pad(importance, (0, extra))
        smoothing = self.model.config.label_smoothing if self.training else 0.0
        options = smoothing, consistency, self.dtype, torch.is_grad_enabled()
        with torch.autocast(x.device.type, enabled=False):
            return ProjectedLoss.apply(x, weight, importance, labels, *options)

    def _run(self, module: nn.Module, **inputs: Any) -> Any:
        """Call a module, compiled if in training. Validation is too short to pay for compiling."""
        if self.training and self.compiled:
            return self.compiled(module, **inputs)
        products = FastLinear(self.dtype) if self.model.device.type == "cpu" else nullcontext()
        with torch.autocast("cpu", enabled=False), products:
            return module(**inputs)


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


def call(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def disagreement(log_p: Tensor) -> Tensor:
    """From [2, tokens, vocabulary] to [2, tokens]. Its gradient is that of KL(other pass ‖ this pass)."""
    return -(log_p.flip(0).detach().exp() * log_p).sum(-1)


def _real_tokens(x: Tensor, batch: Batch, passes: int) -> Tensor:
    """From [passes · batch, length, width] to [passes, tokens, width], without the padding."""
    return x.reshape(passes, -1, x.shape[-1]).index_select(1, batch.real)


class Shortlist(NamedTuple):
    """The tokens that stand in for the vocabulary in one update's softmax."""

    tokens: Tensor  # [shortlist], ascending
    importance_weights: Tensor  # [shortlist]: 1 / each token's chance of being sampled, to keep sums unbiased


class Shortlists:
    """A sampled softmax (Jean et al. 2015). In a small model, the full one is a third of an update's work.

    Each shortlist holds its update's own target tokens, and a sample of the vocabulary. A token's chance
    grows as the root of its count in the corpus's targets. It is never zero, because the model must also
    learn not to write the source language's tokens.
    """

    def __init__(self, corpus: TokenPairs, model: PreTrainedModel, settings: ResolvedSettings) -> None:
        self.seed, self.device, self.chances = settings.seed, model.device, None
        if settings.shortlist:
            roots = np.sqrt(corpus.target_counts(model.config.vocab_size) + 1)
            self.chances = np.minimum(1, settings.shortlist * roots / roots.mean())

    def draw(self, pairs: Sequence[Pair], step: int, progress: float) -> Shortlist | None:
        """None means the whole vocabulary. `pairs` are the whole update's, so all processes draw the same."""
        if self.chances is None or progress >= SAMPLED_UNTIL:
            return None
        chances = self.chances.copy()
        chances[np.concatenate([target for _, target in pairs])] = 1
        random = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=[step]))
        tokens = np.flatnonzero(random.random(len(chances)) < chances)
        return Shortlist(*to_device([tokens, (1 / chances[tokens]).astype(np.float32)], self.device))


class ProjectedLoss(torch.autograd.Function):
    """The output projection and label-smoothed cross-entropy, a chunk of tokens at a time.

    The gradient of the logits is the probabilities minus the smoothed target, so each chunk's is used at
    once, and one buffer serves them all. With two passes the loss is their mean, and each is also drawn
    towards the other's prediction: the gradient, though not the value, includes
    `consistency · KL(other ‖ own)` with the other held fixed.
    """

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,  # [passes, tokens, d_model]
        weight: Tensor,  # [vocabulary, d_model]
        importance: Tensor | None,  # [vocabulary]: the importance weight of each sampled token; 1 for labels
        labels: Tensor,  # [tokens]
        smoothing: float,
        consistency: float,
        dtype: torch.dtype,  # of the matrix products
        needs_gradient: bool,
    ) -> Tensor:
        passes, tokens, width = x.shape
        vocabulary = len(weight)
        # Each chunk adds to all of the weight's gradient, which a wide model must spread over more rows.
        most_rows = max(256, 2 * width, (2**21 if x.is_cpu else 2**27) // vocabulary) // ROWS * ROWS
        size, x, matrix = most_rows // passes, x.to(weight.dtype), weight.to(dtype)
        counts = weight.new_ones(vocabulary) if importance is None else importance.to(weight.dtype)
        shares = counts / counts.sum()  # of the smoothing that each token gets
        log_importance = None if importance is None else counts.log().to(dtype)
        softmax_dtype = dtype if x.is_cpu and dtype == torch.bfloat16 else weight.dtype
        # Label smoothing needs only the mean logit, which is the product with the mean row of `weight`.
        mean_row = shares @ weight
        loss = -smoothing * (x * mean_row).sum()
        grad_x = (-smoothing * mean_row).expand_as(x).clone()
        grad_weight = torch.outer(shares, -smoothing * x.sum(dim=(0, 1)))

        for start in range(0, tokens, size):
            chunk = slice(start, start + size)
            rows = x[:, chunk].reshape(-1, width)
            count, rows = len(rows), padded_rows(rows.to(dtype))
            targets = torch.arange(count, device=x.device), labels[chunk].repeat(passes)
            padded = linear(rows, matrix, log_importance)  # its memory is used again, for the gradient
            logits = padded[:count].to(softmax_dtype)
            loss += smoothing * logits[targets].sum(dtype=loss.dtype)
            p = torch.softmax(logits, 1, out=logits)
            loss -= p[targets].to(loss.dtype).clamp(min=torch.finfo(p.dtype).tiny).log().sum()
            if not needs_gradient:
                continue
            if consistency:  # own + c · (own - other), for both, in place
                first, second = p.chunk(2)
                first.lerp_(second, -consistency)
                second.mul_((1 + 2 * consistency) / (1 + consistency))
                second.sub_(first, alpha=consistency / (1 + consistency))
            p[targets] = (p[targets].to(loss.dtype) - (1 - smoothing)).to(p.dtype)
            if p.dtype != dtype:
                padded[:count] = p
            padded[count:] = 0
            for block, part in zip(grad_weight.split(BLOCK), padded.split(BLOCK, 1), strict=True):
                block += weight_gradient(part, rows)
            grad_x[:, chunk] += linear(padded, matrix.T)[:count].view(passes, -1, width)
        ctx.save_for_backward(grad_x, grad_weight)
        return loss / passes

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad_x, grad_weight = ctx.saved_tensors
        scale = grad / len(grad_x)
        return grad_x * scale, grad_weight * scale, *[None] * 6
