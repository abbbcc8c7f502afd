"""Growing a trained vocabulary for a new language. Every token that it has keeps its id."""

import copy
import json
import unicodedata
from collections import Counter
from collections.abc import Iterable
from itertools import groupby, pairwise

from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from ..tokenization_vanilla_transformer import BYTE_TOKENS, SENTENCEPIECE, VanillaTransformerTokenizer

WORDS_PER_OCCURRENCE = 10_000  # a new token occurs at least once in this many words, and at least twice
FIRST_SYMBOL = 0x10000  # the character that stands for token 0 while merges are learnt
LONGEST_WORD = 100  # characters


def grow_vocabulary(
    tokenizer: VanillaTransformerTokenizer, texts: Iterable[str], most: int, known_texts: Iterable[str] = ()
) -> VanillaTransformerTokenizer:
    """Add at most `most` tokens: the words or characters that it lacks, and then further BPE merges.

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
    """The library learns only from characters, so each token that the model has is written as one."""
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
