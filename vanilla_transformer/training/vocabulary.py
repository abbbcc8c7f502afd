"""Making a trained model ready for new languages: more tokens, each with an embedding to start from."""

import copy
import json
import logging
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby, islice, pairwise

import torch
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from ..data.cache import scan
from ..data.directions import directions_of
from ..data.languages import matching
from ..data.mixture import Mixture
from ..data.tokens import default_vocab_size
from ..modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration as Model
from ..tokenization_vanilla_transformer import SENTENCEPIECE, VanillaTransformerTokenizer
from ..vocabulary_learning import BYTE_TOKENS

logger = logging.getLogger(__name__)
SAMPLED_PAIRS = 100_000  # of each direction, to learn new tokens from
WORDS_PER_OCCURRENCE = 10_000  # a new token occurs at least once in this many words, and at least twice
FIRST_SYMBOL = 0x10000  # the character that stands for token 0 while merges are learnt
LONGEST_WORD = 100  # characters


def new_languages(model: Model, mixture: Mixture) -> list[str]:
    """The mixture's languages that the model lacks. A model that names no languages is taken to lack none."""
    known = [language for direction in directions_of(model.config) for language in direction]
    wanted = dict.fromkeys(language for direction in mixture.directions for language in direction)
    return [language for language in wanted if all(known) and not matching(known, language)]


def extend_tokenizer(
    tokenizer: VanillaTransformerTokenizer,
    mixture: Mixture,
    tags: list[str],
    languages: list[str],
    size: int | None,
) -> VanillaTransformerTokenizer:
    """A copy that has `tags`, and new tokens for `languages`, up to `size` tokens in all."""
    grown = copy.deepcopy(tokenizer)
    if missing := [tag for tag in tags if tokenizer.backend_tokenizer.token_to_id(tag) is None]:
        grown.add_tokens(missing)
    pairs = max(map(len, mixture.train.values()))
    most = size - len(grown) if size else default_vocab_size(pairs) // 2
    if languages and most > 0:
        known = [x for direction in mixture.directions for x in direction if x not in languages]
        grown = grow_vocabulary(grown, _texts(mixture, languages), most, _texts(mixture, known))
        logger.info(f"For {', '.join(languages)}, the {len(tokenizer):,} tokens grow to {len(grown):,}.")
    return grown


@torch.no_grad()
def with_new_embeddings(
    model: Model, old: VanillaTransformerTokenizer, new: VanillaTransformerTokenizer, seed: int
) -> Model:
    """A new token starts as the mean of the tokens that it used to be cut into. A tag starts at random."""
    if len(new) == len(old):
        return model
    model = copy.deepcopy(model).cpu()
    model.resize_token_embeddings(max(len(new), model.config.vocab_size), mean_resizing=False)
    stacks = model.get_encoder().embed_tokens, model.get_decoder().embed_tokens
    tables = dict.fromkeys(module.weight for module in (*stacks, model.get_output_embeddings()))
    bias = model.get_output_embeddings().bias
    added, random = new.get_added_vocab(), torch.Generator().manual_seed(seed)
    for table in [*tables, *([] if bias is None else [bias])]:
        mean, deviation = table[: len(old)].mean(0), table[: len(old)].std(0)
        for index in range(len(old), len(new)):
            token = new.backend_tokenizer.id_to_token(index)
            if token not in added:
                parts = [part.id for part in old.backend_tokenizer.model.tokenize(token)]
                table[index] = table[parts].mean(0)
            elif table is bias:
                table[index] = bias[: len(old)].min()
            else:
                table[index] = mean + deviation * torch.randn(len(mean), generator=random)
    return model


def _texts(mixture: Mixture, languages: list[str]) -> Iterator[str]:
    for direction in mixture.forward:
        pairs = mixture.train[direction]
        for pair in islice(scan(pairs), 0, None, len(pairs) // SAMPLED_PAIRS + 1):
            yield from (text for text, language in zip(pair, direction, strict=True) if language in languages)


def grow_vocabulary(
    tokenizer: VanillaTransformerTokenizer, texts: Iterable[str], most: int, known_texts: Iterable[str] = ()
) -> VanillaTransformerTokenizer:
    """Add at most `most` tokens: the words or characters that are missing, and then further BPE merges.

    No merge is added that would change how `known_texts`, in the model's old languages, are cut up.
    """
    if tokenizer.kind == SENTENCEPIECE:
        return _with_new_characters(tokenizer, texts, most)
    backend = tokenizer.backend_tokenizer
    words = _count_words(backend, texts)
    least_count = max(2, words.total() // WORDS_PER_OCCURRENCE)
    state = json.loads(backend.to_str())
    vocabulary = state["model"]["vocab"] = dict(sorted(backend.get_vocab().items(), key=lambda item: item[1]))
    limit = len(vocabulary) + most

    units = words
    if tokenizer.kind != "word":
        units = Counter()
        for word, count in words.items():
            for character in word:
                units[character] += count
    # Rare characters fall back to bytes as they are, and must not use up the room for merges.
    missing = [unit for unit, count in units.most_common() if count >= 2 and unit not in vocabulary]
    for unit in missing[: most if tokenizer.kind == "word" else most * 3 // 4]:
        vocabulary[unit] = len(vocabulary)

    if tokenizer.kind != "word":
        model = Tokenizer.from_str(json.dumps(state)).model
        known_words = (model.tokenize(word) for word in _count_words(backend, known_texts))
        kept_apart = {(a.value, b.value) for tokens in known_words for a, b in pairwise(tokens)}
        for left, right in _further_merges(model, words, limit - len(vocabulary), least_count):
            if (left, right) not in kept_apart and left in vocabulary and right in vocabulary:
                state["model"]["merges"].append([left, right])
                vocabulary.setdefault(left + right, len(vocabulary))
    return VanillaTransformerTokenizer(
        tokenizer.kind,
        tokenizer_object=Tokenizer.from_str(json.dumps(state)),
        model_max_length=tokenizer.model_max_length,
        extra_special_tokens=list(map(str, tokenizer.extra_special_tokens)),
        **tokenizer.special_tokens_map,
    )


def _with_new_characters(
    tokenizer: VanillaTransformerTokenizer, texts: Iterable[str], most: int
) -> VanillaTransformerTokenizer:
    """A trained SentencePiece model cannot learn further pieces, so it gains only characters."""
    counts = Counter(character for text in texts for character in unicodedata.normalize("NFKC", text))
    grown, unknown = copy.deepcopy(tokenizer), tokenizer.unk_token_id
    characters = [x for x, _ in counts.most_common() if x.isprintable() and x != " "]
    # Encode each character doubled, on both sides: a single one would not show that one side lacks it.
    sides = ((x, tokenizer(2 * x, text_target=2 * x)) for x in characters)
    missing = [x for x, ids in sides if unknown in ids.input_ids + ids.labels]
    grown.add_tokens(missing[:most])
    return grown


def _count_words(tokenizer: Tokenizer, texts: Iterable[str]) -> Counter[str]:
    normalised = map(tokenizer.normalizer.normalize_str, texts)
    pieces = (piece for text in normalised for piece, _ in tokenizer.pre_tokenizer.pre_tokenize_str(text))
    return Counter(piece for piece in pieces if len(piece) <= LONGEST_WORD)


def _further_merges(
    model: models.Model, words: Counter[str], most: int, least_count: int
) -> list[tuple[str, str]]:
    """`BpeTrainer` starts from characters, so each of the model's tokens is written as one character."""
    bytes_, spelt = set(BYTE_TOKENS), Counter[str]()
    for word, count in words.items():
        for is_byte, tokens in groupby(model.tokenize(word), lambda token: token.value in bytes_):
            if not is_byte:  # a merged byte could not be decoded
                spelt["".join(chr(FIRST_SYMBOL + token.id) for token in tokens)] += count
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    size = len(set("".join(spelt))) + most
    trainer = trainers.BpeTrainer(vocab_size=size, min_frequency=least_count, show_progress=False)
    learner.train_from_iterator((f"{word} " * count for word, count in spelt.items()), trainer)

    def text(symbols: str) -> str:
        return "".join(model.id_to_token(ord(symbol) - FIRST_SYMBOL) or "" for symbol in symbols)

    return [(text(left), text(right)) for left, right in json.loads(learner.to_str())["model"]["merges"]]
