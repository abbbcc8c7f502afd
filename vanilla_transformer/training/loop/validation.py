"""How good the model is while it trains: the validation loss, and BLEU and chrF on a sample."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from random import Random
from statistics import fmean

import numpy as np
from torch import nn

from ...data.batches import BatchSampler
from ...inference.engine import ALPHA, decode
from ...inference.metrics import score_as_written
from ...inference.pytorch.engine import TorchEngine, default_batch_size
from ...modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration as Model
from ...tokenization_vanilla_transformer import VanillaTransformerTokenizer
from ..prepared import PreparedData
from ..schedules import VALIDATIONS
from ..update.gradients import Gradients

SMALLEST_SAMPLE, LARGEST_SAMPLE = 10, 500
# Validation translates this many sentences for each pair trained on. Translating one costs about as much as
# training on one, or four times that while the model cannot yet end a sentence, so under 3% of a run.
SAMPLE_SHARE = 0.01
EXTRA_LENGTH = 20  # tokens; fewer than the real search allows, since only a model that rambles needs more
PLACEHOLDER_TRIALS, LEAST_COPIED = 50, 0.9


class Validator:
    def __init__(self, gradients: Gradients, data: PreparedData, batch_tokens: int) -> None:
        self.gradients, self.data = gradients, data
        self.model, self.group = gradients.model, gradients.group
        self.batches = BatchSampler(data.validation, min(batch_tokens, gradients.micro_batch_tokens))
        # The same draw in every run, so that their curves can be compared
        self.rows = np.random.default_rng(0).permutation(data.validation.usable)[:LARGEST_SAMPLE].tolist()
        scored = data.scored["validation"]
        everything = [(direction, text) for direction in scored for text in scored[direction]["target"]]
        self.references = [everything[row] for row in self.rows]

    def sample_size(self, expected_steps: float) -> int:
        pairs = expected_steps * len(self.data.sampler.pairs.usable) / len(self.data.sampler)
        affordable = round(SAMPLE_SHARE * pairs / VALIDATIONS)
        return min(max(affordable, SMALLEST_SAMPLE), len(self.rows))

    def scores(self, sample_size: int) -> dict[str, float]:
        translations = self.translate([self.data.validation[row][0] for row in self.rows[:sample_size]])
        by_direction = defaultdict(list)
        for translation, (direction, reference) in zip(translations, self.references, strict=False):
            by_direction[direction].append((translation, reference))
        scores = []
        for direction, pairs in by_direction.items():
            hypotheses, references = zip(*pairs, strict=True)
            scores.append(score_as_written(hypotheses, [references], direction.target))
        return {
            "validation_bleu": fmean(each["bleu"] for each in scores),
            "validation_chrf": fmean(each["chrf"] for each in scores),
            "validation_sample": sample_size,
        }

    def loss(self) -> float:
        """Cross-entropy for each target token. Each pair is counted by one process."""
        mine = range(self.group.rank, len(self.batches), self.group.size)
        with _evaluating(self.gradients.loss):
            loss = sum(self.gradients.cross_entropy(self.batches.at(index)) for index in mine)
        pairs = self.data.validation
        return self.group.sum(loss) / int(pairs.lengths[pairs.usable, 1].sum())

    def translate(self, sources: Sequence[np.ndarray]) -> list[str]:
        """Translate by greedy search, which is the cheapest. The processes share the work."""
        with _evaluating(self.gradients.loss):
            return self.group.share_out(self._search, [ids.tolist() for ids in sources])

    def _search(self, sources: Sequence[list[int]]) -> list[str]:
        found = greedy_search(self.model, self.data.tokenizer, sources)
        return [decode(self.data.tokenizer.backend_tokenizer, tokens) for tokens in found]


def greedy_search(
    model: nn.Module, tokenizer: VanillaTransformerTokenizer, sources: Sequence[list[int]]
) -> list[list[int]]:
    """Each source's translation, as token ids."""
    engine = TorchEngine(model, tokenizer, default_batch_size(model), EXTRA_LENGTH)
    return [best.tokens for (best,) in engine.search(sources, 1, ALPHA, 1)]


def learnt_placeholders(model: Model, data: PreparedData) -> list[str]:
    """The vocabulary's placeholders, if the model has learnt to copy them in validation sentences."""
    if not (augmentation := data.augmentation) or not augmentation.placeholders:
        return []
    rows = np.resize(
        np.random.default_rng(0).permutation(data.validation.usable), PLACEHOLDER_TRIALS
    ).tolist()
    changes = [augmentation.with_placeholder] * len(rows)
    pairs = augmentation.apply([data.validation[row] for row in rows], changes, Random(0))
    sources = [source.tolist() for source, _ in pairs]
    tokens = {data.tokenizer.encode(text)[0] for text in augmentation.placeholders}
    found = greedy_search(model.eval(), data.tokenizer, sources)
    copied = [
        [x for x in source if x in tokens] == [x for x in target if x in tokens]
        for source, target in zip(sources, found, strict=True)
    ]
    return augmentation.placeholders if fmean(copied) >= LEAST_COPIED else []


@contextmanager
def _evaluating(module: nn.Module) -> Iterator[None]:
    module.eval()
    yield
    module.train()
