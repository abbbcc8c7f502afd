"""The loss that training follows: that of the model's `forward`, or a faster way to the stock one."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...changes import changes, is_intercepted, is_stock
from ...data.batches import Batch
from ...errors import UserError
from ...modeling_vanilla_transformer import IGNORED
from ...modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration as Model
from .cpu_bfloat16 import ROWS
from .projected_loss import ProjectedLoss
from .shortlists import Shortlist


def has_stock_loss(model: Model) -> bool:
    """Whether all that `ProjectedLoss` skips is unchanged: the outermost `forward`, and `lm_head`."""
    methods = ("__call__", "forward", "prepare_decoder_input_ids_from_labels")
    return (
        is_stock(Model)
        and all(getattr(type(model), name) is getattr(Model, name) for name in methods)
        and type(model.lm_head) is nn.Linear
        and model.lm_head.bias is None
        and not is_intercepted(model)
        and not is_intercepted(model.lm_head)
    )


class Loss(nn.Module):
    """A batch's loss, summed over its target tokens. In evaluation it is the plain cross-entropy.

    With `consistency`, each pair goes through twice, under different dropout. The loss is the two passes'
    mean, and its gradient, though not its value, also draws each towards the other's prediction.
    `dtype` is that of mixed precision.
    """

    def __init__(self, model: Model, consistency: float, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.model, self.consistency, self.dtype = model, consistency, dtype
        self.stock_model, self.stock_loss = not changes(model), has_stock_loss(model)

    def forward(self, batch: Batch, shortlist: Shortlist | None = None) -> Tensor:
        consistency = self.consistency if self.training else 0.0
        if self.stock_loss:
            return self.projected(batch, consistency, shortlist)
        assert shortlist is None
        return self.plain(batch, consistency)

    def plain(self, batch: Batch, consistency: float) -> Tensor:
        """Call the model as Trainer does. Its loss is a mean over the target tokens."""
        labels = torch.full_like(batch.shifted, IGNORED)
        labels.view(-1)[batch.real] = batch.labels
        passes = 2 if consistency else 1
        output = self.model(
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
        pull = consistency * F.kl_div(log_p, log_p.flip(0).detach().exp(), reduction="sum") / passes
        return output.loss * len(batch.labels) + pull - pull.detach()

    def projected(self, batch: Batch, consistency: float, shortlist: Shortlist | None) -> Tensor:
        passes = 2 if consistency else 1
        # Transformers looks into a mask of two dimensions, which waits for a GPU. A user's code expects one.
        mask = batch.source_mask.repeat(passes, 1)
        # Targets need no padding mask: their padding comes last, where the look-ahead mask hides it.
        x = self.model.model(
            input_ids=batch.source.repeat(passes, 1),
            attention_mask=mask[:, None, None, :] if self.stock_model else mask.long(),
            decoder_input_ids=batch.shifted.repeat(passes, 1),
            use_cache=False,
            return_dict=True,
        ).last_hidden_state
        x = _real_tokens(x, batch, passes)
        weight, labels, stands_for = self.model.lm_head.weight, batch.labels, None
        if shortlist:
            weight, stands_for = weight.index_select(0, shortlist.tokens), shortlist.stands_for
            labels = torch.searchsorted(shortlist.tokens, labels)
            if x.is_cpu and self.dtype == torch.bfloat16:  # rows that stand for no token
                extra = -len(weight) % ROWS
                weight, stands_for = F.pad(weight, (0, 0, 0, extra)), F.pad(stands_for, (0, extra))
        smoothing = self.model.config.label_smoothing if self.training else 0.0
        device, learning = x.device.type, torch.is_grad_enabled()
        dtype = x.dtype if self.dtype == torch.float32 else self.dtype
        with torch.autocast(device, enabled=False):
            return ProjectedLoss.apply(x, weight, stands_for, labels, smoothing, consistency, dtype, learning)


def _real_tokens(x: Tensor, batch: Batch, passes: int) -> Tensor:
    """From [passes · batch, length, width] to [passes, tokens, width], without the padding."""
    return x.reshape(passes, -1, x.shape[-1]).index_select(1, batch.real)
