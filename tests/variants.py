"""Changed models, as researchers write them."""

import torch
from torch import nn
from torch.nn import functional as F

from vanilla_transformer import VanillaTransformerForConditionalGeneration as Model
from vanilla_transformer.layers import FeedForward
from vanilla_transformer.modeling_vanilla_transformer import VanillaTransformerDecoder


class Renamed(Model):
    """It computes what the stock model does, by the plain paths."""

    def forward(self, *args, **kwargs):
        return super().forward(*args, **kwargs)


class NoLoss(Model):
    def forward(self, *args, **kwargs):
        output = super().forward(*args, **kwargs)
        if output.loss is not None:
            output.loss = 0 * output.loss + 7
        return output


class BiasedHead(Model):
    def __init__(self, config):
        super().__init__(config)
        self.lm_head = nn.Linear(config.d_model, config.vocab_size)
        self.post_init()


class GeluFeedForward(FeedForward):
    def forward(self, x):
        return self.w_2(F.gelu(self.w_1(x)))


class Gelu(Model):
    def __init__(self, config):
        super().__init__(config)
        for layer in [*self.model.encoder.layers, *self.model.decoder.layers]:
            layer.feed_forward = GeluFeedForward(config)
        self.post_init()


class NegatingDecoder(VanillaTransformerDecoder):
    def forward(self, *args, **kwargs):
        output = super().forward(*args, **kwargs)
        output.last_hidden_state = -output.last_hidden_state
        return output


class SummingDecoder(VanillaTransformerDecoder):
    """It mixes positions outside attention, so it cannot work from a cache."""

    def forward(self, *args, **kwargs):
        output = super().forward(*args, **kwargs)
        output.last_hidden_state = output.last_hidden_state.cumsum(dim=1)
        return output


class OddParts(Model):
    """A frozen weight, one that is never used, PyTorch's own dropout, and a buffer that training changes."""

    def __init__(self, config):
        super().__init__(config)
        first = self.model.encoder.layers[0]
        first.self_attention.w_q.requires_grad_(False)
        first.spare = nn.Linear(config.d_model, config.d_model)
        first.feed_forward_norm.dropout = nn.Dropout(config.dropout)
        self.register_buffer("largest_id", torch.zeros((), dtype=torch.long))
        self.post_init()

    def forward(self, input_ids=None, **kwargs):
        if self.training:
            self.largest_id.clamp_(min=int(input_ids.max()))
        return super().forward(input_ids, **kwargs)


def local_attention(module, q, k, v, mask, scaling, **kwargs):
    """The stock equation, for a query's 20 latest keys. No short sentence shows the difference."""
    scores = q @ k.mT * scaling + (0 if mask is None else mask)
    places = torch.arange(k.shape[2])
    if module.is_causal:
        scores = scores.masked_fill(places < places[-q.shape[2] :, None] - 20, -torch.inf)
    weights = torch.softmax(scores, -1).to(v.dtype)
    return (weights @ v).transpose(1, 2), weights


def unscaled_attention(module, q, k, v, mask, scaling, **kwargs):
    return local_attention(module, q, k, v, mask, 3.0)
