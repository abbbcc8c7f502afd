"""Keeping a fine-tuned model from forgetting: a loss that holds its predictions near its parent's.

The text that the parent learnt from is not at hand. So the two are compared along the parent's translations
of random words, which reach all of its vocabulary. That leaves it free to learn the corpus's own sentences.
"""

from itertools import accumulate
from random import Random

import torch
from torch import Tensor, distributed
from torch.nn import functional as F

from ...data.directions import directions_of, model_input
from ...inference.pytorch.likelihood import forward_pairs
from ...modeling_vanilla_transformer import IGNORED
from ...modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration as Model
from ...tokenization_vanilla_transformer import VanillaTransformerTokenizer
from ..loop.validation import greedy_search
from ..update.updates import Updater

BATCH, MOST_BATCHES = 48, 64  # sentences in an update, and batches that are made before they recur
PART = 24  # sentences in one pass
FEWEST_WORDS, MOST_WORDS = 5, 18


class Anchor:
    """Adds to each update the gradient of `anchor` × the KL divergence from `parent`, for a target token."""

    def __init__(self, parent: Model, tokenizer: VanillaTransformerTokenizer, updater: Updater) -> None:
        self.parent, self.tokenizer, self.updater = parent.to(updater.group.device).eval(), tokenizer, updater
        self.words = _words(tokenizer)
        # Zipf's law: a vocabulary lists its commoner words first.
        self.chances = list(accumulate(1 / (rank + 20) for rank in range(len(self.words))))
        self.batches: dict[int, list[tuple[list[int], list[int]]]] = {}

    def add_gradient(self, step: int) -> None:
        model, updater = self.updater.model, self.updater
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        pairs = self._batch(step % MOST_BATCHES)
        factor = updater.settings.anchor / sum(len(target) for _, target in pairs)
        model.eval()  # with dropout, even the parent's own weights would diverge from it
        for start in range(0, len(pairs), PART):
            with torch.no_grad():
                wanted = _logits(self.parent, pairs[start : start + PART]).softmax(-1)
            # The cross-entropy differs from the divergence by a constant.
            loss = factor * F.cross_entropy(
                _logits(model, pairs[start : start + PART]), wanted, reduction="sum"
            )
            gradients = torch.autograd.grad(updater.gradients.scaler.scale(loss), weights, allow_unused=True)
            for weight, gradient in zip(weights, gradients, strict=True):
                if gradient is not None and weight.grad is not None:
                    if updater.group.size > 1:  # all compute the same, but GPUs can round differently
                        distributed.broadcast(gradient := gradient.contiguous(), 0)
                    weight.grad += gradient
        model.train()

    def _batch(self, number: int) -> list[tuple[list[int], list[int]]]:
        """Random sentences in the parent's directions and its translations of them, in order of length."""
        if number not in self.batches:
            random, config = Random(f"{self.updater.settings.seed} {number}"), self.parent.config
            sources = []
            for direction in random.choices(directions_of(config), k=BATCH):
                count = random.randint(FEWEST_WORDS, MOST_WORDS)
                text = " ".join(random.choices(self.words, cum_weights=self.chances, k=count))
                source = model_input(config, f"{text[0].upper()}{text[1:]}.", direction)
                sources.append(self.tokenizer.encode(source, verbose=False)[: config.max_position_embeddings])
            pairs = zip(sources, greedy_search(self.parent, self.tokenizer, sources), strict=True)
            self.batches[number] = sorted(pairs, key=lambda pair: len(pair[1]))
        return self.batches[number]


def _logits(model: Model, pairs: list[tuple[list[int], list[int]]]) -> Tensor:
    """[target tokens, vocabulary]"""
    output, labels = forward_pairs(model, *zip(*pairs, strict=True))
    return output.logits[labels != IGNORED]


def _words(tokenizer: VanillaTransformerTokenizer) -> list[str]:
    """The tokens that start a word, in the order of their ids. If there are none, any token will do."""
    vocabulary = sorted(tokenizer.get_vocab().items(), key=lambda item: item[1])
    texts = {token: tokenizer.backend_tokenizer.decode([index]).strip() for token, index in vocabulary}
    words = [text for token, text in texts.items() if token[0] in " Ġ▁" and text.isalpha()]
    return words or list(filter(None, texts.values()))
