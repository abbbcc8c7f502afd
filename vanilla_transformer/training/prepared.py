"""A mixture made ready for a run: tokenised, batched, and checked for what would stop the run later."""

from dataclasses import dataclass

from datasets import Dataset

from ..configuration_vanilla_transformer import VanillaTransformerConfig
from ..data.augmentation import Augmentation
from ..data.batches import BatchSampler
from ..data.cache import cached_by_text, scan
from ..data.directions import TAG, Direction, choose_directions, without_own_tag
from ..data.mixture import Mixture, with_tag
from ..data.tokens import TokenPairs, tokenise
from ..errors import UserError
from ..inference.engine import segment_limit
from ..tokenization_vanilla_transformer import VanillaTransformerTokenizer
from .start import Replay, Start, tag_language


@dataclass(frozen=True)
class PreparedData:
    mixture: Mixture
    tokenizer: VanillaTransformerTokenizer
    training: TokenPairs  # of the model's directions
    sampler: BatchSampler  # of those, and of `replay`
    augmentation: Augmentation | None
    validation: TokenPairs  # one direction after another
    monolingual: list[TokenPairs]  # for each of the mixture's
    scored: dict[str, dict[Direction, Dataset]]  # the splits to translate at the end
    replay: Replay  # pairs that keep a parent's other directions from being forgotten


def prepare_data(mixture: Mixture, start: Start, test: bool) -> PreparedData:
    tokenizer, settings = start.tokenizer, start.settings
    vocabulary = tokenizer.get_vocab()
    has_tags = any(map(TAG.fullmatch, vocabulary))

    def as_input(direction: Direction, texts: Dataset) -> Dataset:
        return with_tag(texts, tag_language(start.config, direction)) if has_tags else texts

    def usable(direction: Direction, texts: Dataset, name: str) -> TokenPairs:
        pairs = tokenise(as_input(direction, texts), tokenizer, settings.max_length)
        if not len(pairs.usable):
            raise UserError(
                f"No {name} is left, {direction}: {pairs.skipped['empty']:,} are empty, "
                f"and {pairs.skipped['too_long']:,} have more than `max_length` {settings.max_length} tokens."
            )
        return pairs

    scored = {split: mixture.scored(split) for split in ["validation", *(["test"] if test else [])]}
    training = TokenPairs.join([usable(*item, "training pair") for item in mixture.train.items()])
    replayed = [
        (Direction(source, target), mixture.extended([], cached_by_text(pairs, "The replayed text")))
        for source, target, pairs in start.replay
    ]
    replay = [tokenise(as_input(*item), tokenizer, settings.max_length) for item in replayed]
    validation = TokenPairs.join([usable(*item, "validation pair") for item in scored["validation"].items()])
    monolingual = [usable(back.reverse, lines, "monolingual line") for back, lines in mixture.monolingual]
    config = VanillaTransformerConfig.from_dict(dict(start.config))
    limit = segment_limit(config)
    for split, directions in scored.items():
        for direction, texts in directions.items():
            as_in_model = choose_directions(config, *direction)[0] if has_tags else direction
            for source, _ in scan(texts) if has_tags else ():  # scoring would refuse another target's tag
                without_own_tag(config, vocabulary, source, as_in_model)
            _check_scorable(tokenise(as_input(direction, texts), tokenizer), split, limit)
    pairs = TokenPairs.join([training, *replay])
    sampler = BatchSampler(pairs, settings.batch_tokens, settings.seed, settings.length_groups)
    augmentation = None
    if settings.augment:
        augmentation = Augmentation(pairs, tokenizer, settings.augment, settings.max_length, settings.seed)
    return PreparedData(
        mixture, tokenizer, training, sampler, augmentation, validation, monolingual, scored, start.replay
    )


def _check_scorable(pairs: TokenPairs, name: str, limit: int) -> None:
    """Scoring skips nothing, so find before training what would stop it afterwards."""
    row = int(pairs.lengths[:, 0].argmax())
    if (length := pairs.lengths[row, 0]) > limit:
        count = f"{length:,}" if length != pairs.counted + 1 else f"over {pairs.counted:,}"
        raise UserError(f"The source of {name} pair {row + 1:,} has {count} tokens; the limit is {limit:,}.")
