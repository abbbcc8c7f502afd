"""Learning a vocabulary for `VanillaTransformerTokenizer`. A saved model does not need this file.

Text is normalised and cut into pieces: words, numbers and single marks. Byte-pair encoding (Sennrich et al.
2016) then merges the commonest neighbouring tokens inside a piece, until the vocabulary is full.
"""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from .tokenization_vanilla_transformer import KINDS, SPECIAL_TOKENS

# A word, a number or one other character, with the space before it. No token spans two of these, so none
# that is learnt can spell a special token or a byte token.
PIECE = r" ?(?:[\p{L}\p{M}]+|\p{N}+|[^ ])"
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]


def empty_backend(kind: str) -> Tokenizer:
    return _learn(kind, [], 2**10, [*SPECIAL_TOKENS.values()], ())


def new_tokenizer(
    old: Any,
    text_iterator: Iterable[str | Sequence[str]],
    vocab_size: int,
    length: int | None = None,
    new_special_tokens: Sequence[str] | None = None,
    placeholders: Sequence[str] = (),
    **options: Any,
) -> Any:
    """`old.train_new_from_iterator`: at most `vocab_size` tokens, learnt from texts or from batches of texts.

    The result has the kind, special tokens and settings of `old`. Each of `placeholders`, such as "⟦0⟧", is
    one token. It is found wherever it stands, and is decoded as a word is, with a space before it. The
    `options`, such as `min_frequency`, go to the `tokenizers` trainer.
    """
    if old.kind not in KINDS:
        raise ValueError(f"Only a tokenizer of the kinds {', '.join(KINDS)} can be trained.")
    if options.pop("special_tokens_map", None):
        raise ValueError("special_tokens_map is not supported: ids 0 to 3 are always the same tokens.")
    texts = [text for item in text_iterator for text in ([item] if isinstance(item, str) else item)]
    extra = [*map(str, old.extra_special_tokens), *map(str, new_special_tokens or [])]
    named = {name: x for name, x in old.special_tokens_map.items() if x != SPECIAL_TOKENS.get(name)}
    special = [*dict.fromkeys([*SPECIAL_TOKENS.values(), *extra, *named.values()])]
    backend = _learn(old.kind, texts, vocab_size, special, placeholders, **options)
    settings = {name: getattr(old, name) for name in ("model_max_length", "padding_side", "truncation_side")}
    learnt = type(old)(old.kind, tokenizer_object=backend, **settings)
    learnt.add_special_tokens(named | {"extra_special_tokens": extra})
    return learnt


def _pipeline(kind: str, placeholders: Sequence[str]) -> Tokenizer:
    """Everything but the vocabulary. A token that starts a word starts with a real space."""
    bpe = models.BPE(unk_token="<unk>", byte_fallback=kind == "bpe", ignore_merges=bool(placeholders))
    tokenizer = Tokenizer(models.WordLevel({}, unk_token="<unk>") if kind == "word" else bpe)
    steps, piece = [normalizers.NFC(), normalizers.Replace(Regex(r"\s+"), " ")], PIECE
    if placeholders:  # each gets a space before it, and is then a piece that the vocabulary holds whole
        any_of = "|".join(map(re.escape, sorted(placeholders, key=len, reverse=True)))
        steps.append(normalizers.Replace(Regex(f"(?<=[^ ])(?={any_of})"), " "))
        piece = f" (?:{any_of})|{PIECE}"
    tokenizer.normalizer = normalizers.Sequence([*steps, normalizers.Strip(), normalizers.Prepend(" ")])
    split: list[Any] = [pre_tokenizers.Split(Regex(piece), "isolated")]
    if kind == "byte-bpe":
        split.append(pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(split)
    from_bytes = decoders.ByteLevel() if kind == "byte-bpe" else decoders.ByteFallback()
    tokenizer.decoder = decoders.Sequence([from_bytes, decoders.Fuse(), decoders.Replace(Regex(r"\A "), "")])
    end = ("</s>", [*SPECIAL_TOKENS].index("eos_token"))
    tokenizer.post_processor = processors.TemplateProcessing("$A </s>", "$A </s> $B </s>", [end])
    return tokenizer


def _learn(
    kind: str, texts: list[str], size: int, special: list[str], placeholders: Sequence[str], **options: Any
) -> Tokenizer:
    tokenizer = _pipeline(kind, placeholders)
    given = special + [_as_token(tokenizer, placeholder) for placeholder in placeholders]
    reserved = len(given) + (0 if kind == "word" else len(BYTE_TOKENS))
    if size <= reserved:
        raise ValueError(f"vocab_size must be more than {reserved} for a {kind} tokenizer, not {size}.")
    options = {"vocab_size": size, "special_tokens": given, "show_progress": False} | options
    if kind == "byte-bpe":
        options["initial_alphabet"] = pre_tokenizers.ByteLevel.alphabet()
    elif kind == "bpe":
        alphabet = _commonest_characters(texts, (size - reserved) * 3 // 4)
        options |= {"initial_alphabet": alphabet, "limit_alphabet": len(alphabet)}
        options["special_tokens"] = given + BYTE_TOKENS
    trainer: Any = trainers.WordLevelTrainer if kind == "word" else trainers.BpeTrainer
    tokenizer.train_from_iterator(texts, trainer(**options))
    # Only special tokens can be given to a trainer, but decoding must not skip bytes or placeholders.
    state = json.loads(tokenizer.to_str())
    state["added_tokens"] = [x for x in state["added_tokens"] if x["content"] in SPECIAL_TOKENS.values()]
    return Tokenizer.from_str(json.dumps(state))


def _as_token(tokenizer: Tokenizer, placeholder: str) -> str:
    """A placeholder as the vocabulary spells it."""
    if placeholder.split() != [placeholder] or not unicodedata.is_normalized("NFC", placeholder):
        raise ValueError(f"A placeholder must be text in Unicode NFC without spaces, not {placeholder!r}.")
    return tokenizer.pre_tokenizer.pre_tokenize_str(f" {placeholder}")[0][0]


def _commonest_characters(texts: list[str], limit: int) -> list[str]:
    """The trainer can limit its own alphabet, but it breaks ties differently on every run."""
    counts: Counter[str] = Counter()
    for start in range(0, len(texts), 1000):
        counts.update(unicodedata.normalize("NFC", " ".join(texts[start : start + 1000])))
    return [" ", *(character for character, _ in counts.most_common() if not character.isspace())][:limit]
