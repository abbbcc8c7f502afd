"""A user's subclass, in a module of its own."""

from torch.nn import functional as F

from vanilla_transformer import VanillaTransformerForConditionalGeneration
from vanilla_transformer.layers import FeedForward

SLOPES = [0.3]


class LeakyFeedForward(FeedForward):
    def forward(self, x):
        return self.w_2(F.leaky_relu(self.w_1(x), SLOPES[0]))


class Leaky(VanillaTransformerForConditionalGeneration):
    def __init__(self, config):
        super().__init__(config)
        for layer in [*self.model.encoder.layers, *self.model.decoder.layers]:
            layer.feed_forward.__class__ = LeakyFeedForward
