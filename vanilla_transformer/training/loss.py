"""The loss that training follows: that of the model's `forward`, or a faster way to the same number."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from transformers import PreTrainedModel

from ..changes import changes, is_intercepted, is_stock
from ..data.batches import Batch
from ..data.tokens import Pair, TokenPairs
from ..errors import UserError
from ..modeling_vanilla_transformer import IGNORED, IMPOSSIBLE, smoothed_cross_entropy
from ..modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration as Model
from ..runtime.devices import attention_kernels, to_device
from .packing import Boundaries, PackedBatch, packed_attention
from .settings import ResolvedSettings

ROWS = 64  # A CPU compiles a bfloat16 kernel for each new shape, so rows are padded to a multiple of this.
SAMPLED_UNTIL = 0.85  # A sampled softmax is biased, so from this share of the run on, the full one is used.


class Loss(nn.Module):
    """A batch's loss, summed over its target tokens. In evaluation it is the plain cross-entropy.

    With `consistency`, each pair goes through twice, under different dropout. The loss is the two passes'
    mean, and its gradient, though not its value, also draws each towards the other's prediction.
    `dtype` is that of mixed precision. `compile_options` are the keywords of `torch.compile`, if any.

    There are three ways to compute it. `plain` runs any model. `projected`, the usual one, saves memory where
    the output projection is the stock one. `packed` skips all padding, for a stock model that is compiled.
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
        self._packed_loss: Callable[..., Tensor] = _packed_loss
        if compile_options is not None:
            self._call, self._packed_loss = (compiled(f, compile_options) for f in (_call, _packed_loss))

    def forward(self, batch: Batch | PackedBatch, shortlist: "Shortlist | None" = None) -> Tensor:
        consistency = self.consistency if self.training else 0.0
        with self._kernels():
            if isinstance(batch, PackedBatch):
                return self.packed(batch, consistency)
            if self.stock_loss:
                return self.projected(batch, consistency, shortlist)
            assert shortlist is None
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
        penalty = consistency * _disagreement(log_p).sum() / passes
        return output.loss * len(batch.labels) + penalty - penalty.detach()

    def projected(self, batch: Batch, consistency: float, shortlist: "Shortlist | None") -> Tensor:
        """Call the encoder and the decoder, and leave the output projection to `ProjectedLoss`."""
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
        weight, labels, importance = self.model.lm_head.weight, batch.labels, None
        if (bias := self.model.lm_head.bias) is not None:  # it becomes one more column, multiplied by 1
            weight, x = torch.cat([weight, bias[:, None]], 1), F.pad(x, (0, 1), value=1.0)
        if (impossible := self.model.config.impossible_token_id) is not None:
            importance = (torch.arange(len(weight), device=x.device) != impossible).float()
        if shortlist:
            possible = 1 if importance is None else importance[shortlist.tokens]
            importance = shortlist.importance_weights * possible
            weight = weight.index_select(0, shortlist.tokens)
            labels = torch.searchsorted(shortlist.tokens, labels)
            if x.is_cpu and self.dtype == torch.bfloat16:  # pad to a round size with unused rows
                extra = -len(weight) % ROWS
                weight, importance = F.pad(weight, (0, 0, 0, extra)), F.pad(importance, (0, extra))
        smoothing = self.model.config.label_smoothing if self.training else 0.0
        device, needs_gradient = x.device.type, torch.is_grad_enabled()
        dtype = x.dtype if self.dtype == torch.float32 else self.dtype
        with torch.autocast(device, enabled=False):
            return ProjectedLoss.apply(
                x, weight, importance, labels, smoothing, consistency, dtype, needs_gradient
            )

    def packed(self, batch: PackedBatch, consistency: float) -> Tensor:
        """Call the layers one by one, on sentences that lie end to end."""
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
        return self._packed_loss(
            self.model.lm_head, x, labels, config.label_smoothing, config.impossible_token_id, consistency
        )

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
        """Call a module, compiled if in training. Validation is too short to pay for compiling."""
        return (self._call if self.training else _call)(module, *args, **kwargs)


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


def _call(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
    return module(*args, **kwargs)


def _packed_loss(
    lm_head: nn.Module,
    x: Tensor,
    labels: Tensor,
    smoothing: float,
    impossible: int | None,
    consistency: float,
) -> Tensor:
    """The summed loss of a packed batch. `x` is [1, passes · tokens, d_model]."""
    passes = 2 if consistency else 1
    logits = lm_head(x[0])
    if impossible is not None:
        logits[:, impossible] = IMPOSSIBLE
    log_p = logits.log_softmax(-1, dtype=torch.promote_types(logits.dtype, torch.float32))
    losses = smoothed_cross_entropy(log_p, labels, smoothing, impossible)
    if consistency:
        penalty = consistency * _disagreement(log_p.unflatten(0, (passes, -1))).flatten()
        losses = losses + (penalty - penalty.detach())
    return losses.masked_fill(labels == IGNORED, 0).sum() / passes


def _disagreement(log_p: Tensor) -> Tensor:
    """From [2, tokens, vocabulary] to [2, tokens]. Its gradient is that of KL(other pass ‖ this pass)."""
    return -(log_p.flip(0).detach().exp() * log_p).sum(-1)


def _real_tokens(x: Tensor, batch: Batch, passes: int) -> Tensor:
    """From [passes · batch, length, width] to [passes, tokens, width], without the padding."""
    return x.reshape(passes, -1, x.shape[-1]).index_select(1, batch.real)


def compiled(function: Callable[..., Any], options: dict[str, Any]) -> Callable[..., Any]:
    """`torch.compile` for batches whose shapes vary."""
    # These take a second to import.
    from torch._dynamo import config, exc
    from torch.fx.experimental import _config

    shapes: Any = _config
    inner = torch.compile(function, **options)

    def call(*args: Any, **kwargs: Any) -> Any:
        # Compile floats, such as the dropout rate, as constants. Do not assume that two sizes which are
        # equal in the first batch stay equal.
        # Each model that a process trains adds graphs to the same function, hence the higher limit.
        # A layer is not split again for DistributedDataParallel.
        settings = {"specialize_float": True, "recompile_limit": 64, "optimize_ddp": False}
        with config.patch(settings), shapes.patch(use_duck_shape=False):
            try:
                return inner(*args, **kwargs)
            except exc.BackendCompilerFailed as error:
                cause = str(error.inner_exception).strip().partition("\n")[0]
                raise UserError(
                    f"The update cannot be compiled here: {cause}. Give --no-compile, or compile=False."
                ) from error

    return call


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
        """None means the whole vocabulary. Given a whole update's pairs, every process draws alike."""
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
        most_rows = max(256, (2**21 if x.is_cpu else 2**27) // vocabulary)
        if dtype != weight.dtype:
            most_rows -= most_rows % ROWS  # so that only the last chunk is padded
        size = min(tokens, most_rows // passes)
        buffer = x.new_empty(passes * size, vocabulary, dtype=weight.dtype)
        x, matrix = x.to(weight.dtype), weight.to(dtype)
        counts = weight.new_ones(vocabulary) if importance is None else importance.to(weight.dtype)
        shares = counts / counts.sum()  # of the smoothing that each token gets
        log_importance = counts.log()
        columns = matrix.T.contiguous() if x.is_cpu and tokens > size else matrix.T  # a faster product
        # Label smoothing needs only the mean logit, which is the product with the mean row of `weight`.
        mean_row = shares @ weight
        loss = -smoothing * (x * mean_row).sum()
        grad_x = (-smoothing * mean_row).expand_as(x).clone()
        grad_weight = torch.outer(shares, -smoothing * x.sum(dim=(0, 1)))

        for start in range(0, tokens, size):
            chunk = slice(start, start + size)
            rows, targets = x[:, chunk].reshape(-1, width), labels[chunk].repeat(passes)[:, None]
            count = len(rows)
            if dtype == buffer.dtype:
                logits = torch.mm(rows, columns, out=buffer[:count])
            else:
                rows = padded_rows(rows, dtype)
                half = rows @ columns  # [padded rows, vocabulary] in half precision; reused for the gradient
                logits = buffer[:count].copy_(half[:count])
            if importance is not None:
                logits += log_importance
            loss += smoothing * logits.gather(1, targets).sum()
            p = torch.softmax(logits, 1, out=logits)
            loss -= p.gather(1, targets).clamp(min=torch.finfo(p.dtype).tiny).log().sum()
            if not needs_gradient:
                continue
            if consistency:  # own + c · (own - other), for both, in place
                first, second = p.chunk(2)
                first.lerp_(second, -consistency)
                second.mul_((1 + 2 * consistency) / (1 + consistency))
                second.sub_(first, alpha=consistency / (1 + consistency))
            gradient = p.scatter_add_(1, targets, p.new_full(targets.shape, smoothing - 1))
            if dtype == buffer.dtype:
                grad_weight.addmm_(gradient.T, rows)
            else:
                half[:count] = gradient
                gradient = half
                grad_weight += gradient.T @ rows
            grad_x[:, chunk] += (gradient @ matrix)[:count].view(passes, -1, width)
        ctx.save_for_backward(grad_x, grad_weight)
        return loss / passes

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad_x, grad_weight = ctx.saved_tensors
        scale = grad / len(grad_x)
        return grad_x * scale, grad_weight * scale, *[None] * 6


class Bfloat16Products(TorchFunctionMode):
    """Mixed precision on a CPU: in this thread, linear layers multiply in bfloat16, and all else is float32.

    `torch.autocast` would also run attention and dropout in bfloat16, where they are ten times slower.
    """

    def __torch_function__(self, function: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is F.linear and not kwargs:
            x, weight, *bias = args
            if x.dtype == weight.dtype == torch.float32 and weight.ndim == 2:
                product = Product.apply(x, weight)
                return product + bias[0] if bias and bias[0] is not None else product
        return function(*args, **(kwargs or {}))


class Product(torch.autograd.Function):
    """x Wᵀ in bfloat16, from and to float32."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        rows, matrix = padded_rows(x), weight.bfloat16()
        ctx.save_for_backward(rows, matrix)
        return _unpadded(rows @ matrix.T, like=x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        (rows, matrix), grad_rows = ctx.saved_tensors, padded_rows(grad)
        return _unpadded(grad_rows @ matrix, like=grad), (grad_rows.T @ rows).float()


def padded_rows(x: Tensor, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    """From [..., width] to [rows, width], with rows of zeros at the end."""
    count = x.shape[:-1].numel()
    rows = x.new_empty(-(-count // ROWS) * ROWS, x.shape[-1], dtype=dtype)
    rows[:count].view(x.shape).copy_(x)
    rows[count:].zero_()
    return rows


def _unpadded(rows: Tensor, like: Tensor) -> Tensor:
    return rows[: like.shape[:-1].numel()].view(*like.shape[:-1], rows.shape[1]).float()
