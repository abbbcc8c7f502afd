"""A corpus made ready for a run: tokenised, batched, and checked for what would stop the run later."""

from dataclasses import dataclass

from datasets import Dataset

from ..configuration_vanilla_transformer import VanillaTransformerConfig
from ..data.batches import BatchSampler
from ..data.corpus import Corpus
from ..data.tokens import TokenPairs, tokenise
from ..errors import UserError
from ..inference.translator import segment_limit
from ..tokenization_vanilla_transformer import VanillaTransformerTokenizer
from .start import Start


@dataclass(frozen=True)
class PreparedData:
    corpus: Corpus
    tokenizer: VanillaTransformerTokenizer
    sampler: BatchSampler  # of the training pairs
    validation: TokenPairs
    scored: dict[str, Dataset]  # the splits to translate at the end


def prepare_data(corpus: Corpus, start: Start, test: bool) -> PreparedData:
    tokenizer, settings = start.tokenizer, start.settings
    training_texts, validation_texts = corpus.training_splits()
    training = _usable(training_texts, "training", tokenizer, settings.max_length)
    validation = _usable(validation_texts, "validation", tokenizer, settings.max_length)
    scored = {"validation": validation_texts} | ({"test": corpus.splits["test"]} if test else {})
    limit = segment_limit(VanillaTransformerConfig.from_dict(dict(start.config)))
    for name, texts in scored.items():
        _check_scorable(tokenise(texts, tokenizer), name, limit)
    sampler = BatchSampler(training, settings.batch_tokens, settings.seed, settings.length_groups)
    return PreparedData(corpus, tokenizer, sampler, validation, scored)


def _usable(texts: Dataset, name: str, tokenizer: VanillaTransformerTokenizer, max_length: int) -> TokenPairs:
    pairs = tokenise(texts, tokenizer, max_length)
    if not len(pairs.usable):
        raise UserError(
            f"No {name} pair is left: {pairs.skipped['empty']:,} are empty, "
            f"and {pairs.skipped['too_long']:,} have more than `max_length` {max_length} tokens."
        )
    return pairs


def _check_scorable(pairs: TokenPairs, name: str, limit: int) -> None:
    """Scoring skips nothing, so find before training what would stop it afterwards."""
    row = int(pairs.lengths[:, 0].argmax())
    if (length := pairs.lengths[row, 0]) > limit:
        count = f"{length:,}" if length != pairs.counted + 1 else f"over {pairs.counted:,}"
        raise UserError(f"The source of {name} pair {row + 1:,} has {count} tokens; the limit is {limit:,}.")
