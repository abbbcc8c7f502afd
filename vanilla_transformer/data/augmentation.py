"""Varying a share of the training pairs, so that a model learns text as people really write it.

The kinds of change follow OpusTrainer (Bogoychev et al. 2023). A pair may get another case, lose its full
stop, be joined to the next pair, be cut to one word, or have a word on both sides replaced by a name, a
number or a placeholder to copy. The words that translate each other are learnt from the corpus, by how often
they occur together. An update's changes follow from the seed and the step alone.
"""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from random import Random
from typing import NamedTuple

import numpy as np
import regex
from datasets import Dataset

from ..tokenization_vanilla_transformer import VanillaTransformerTokenizer
from .cache import cached, scan
from .directions import TAG
from .tokens import Pair, TokenPairs, training_backends

PLACEHOLDERS = [f"⟦{number}⟧" for number in range(8)]
WORD = regex.compile(r"[\p{L}\p{M}\p{N}]+(?:['’.,:-][\p{L}\p{M}\p{N}]+)*")
NAME_WITH_ENDING = regex.compile(r"(\p{Lu}\p{Ll}{2,})['’](\p{Ll}+)")  # Tom's
FULL_STOP = regex.compile(r"(?<=[^.])[.。।۔։።]$")
SAMPLED_TOKENS = 250_000  # Words and their translations are learnt from about this many source tokens.
COMMON = 0.002  # A word that is more than this share of the text is taken for grammar, such as an article.
MOST_REPLACED = 3  # the most words of a pair that are replaced
TITLED_EVERY = 3  # The vocabulary is also learnt from one in this many sources in Title Case.

Texts = tuple[str, str]


def with_title_case(pairs: Dataset, both_sides: bool) -> Dataset:
    """The text to learn a vocabulary from, so that a common word stays one token in Title Case.

    Spelt in pieces, each word's capitalised form would have to be learnt apart from the word itself.
    """

    def read(_: object) -> Iterator[Texts]:
        for row, (source, target) in enumerate(scan(pairs)):
            yield source, target
            if row % TITLED_EVERY == 0:
                yield _title_case(source), _title_case(target) if both_sides else ""

    return cached(("title case", pairs._fingerprint, both_sides, TITLED_EVERY), read, "The corpus")[0]


class Augmentation:
    def __init__(
        self,
        corpus: TokenPairs,
        tokenizer: VanillaTransformerTokenizer,
        share: float,
        max_length: int,
        seed: int,
    ) -> None:
        self.share, self.max_length, self.seed = share, max_length, seed
        self.backends = training_backends(tokenizer)
        # Keep the placeholders that encode to one token, plus the end token. Older vocabularies have none.
        self.placeholders = [text for text in PLACEHOLDERS if len(self.backends[0].encode(text).ids) == 2]
        self.tags = {index for token, index in tokenizer.get_vocab().items() if TAG.fullmatch(token)}
        self.unknown = tokenizer.unk_token_id
        step = 1 + int(corpus.lengths[corpus.usable, 0].sum()) // SAMPLED_TOKENS
        self.words = Words.learn(self._decode([corpus[row] for row in corpus.usable[::step].tolist()]))
        # Each change, and how often it is drawn. `None` joins a pair to the next.
        self.changes: dict[Callable[[Texts, Random], Texts] | None, int] = {
            self.with_strings_to_copy: 45,
            _in_title_case: 25,
            None: 12,
            _without_full_stop: 10,
            _in_capitals: 4,
            _in_lower_case: 4,
            self.word_alone: 4,
        }

    def vary(self, read: Callable[[int], Pair], count: int, step: int, mine: Sequence[int]) -> list[Pair]:
        """Those of an update's `count` pairs that are `mine`, with `share` of them changed.

        A pair's change is the same whichever others are asked for, so any number of processes train alike.
        """
        random = Random(f"{self.seed} {step}")
        rows = [row for row in range(count) if random.random() < self.share]
        kinds = random.choices([*self.changes], [*self.changes.values()], k=len(rows))
        changes = dict(zip(rows, kinds, strict=True))

        def joined(row: int) -> Pair | None:
            is_first = row in changes and not changes[row] and row + 1 not in changes and row + 1 < count
            return self._join(read(row), read(row + 1)) if is_first else None

        varied = {row: joined(row) or read(row) for row in mine if not joined(row - 1)}
        chosen = {row: change for row in varied if (change := changes.get(row))}
        randoms = [Random(f"{self.seed} {step} {row}") for row in chosen]
        changed = self.apply([varied[row] for row in chosen], list(chosen.values()), randoms)
        return list((varied | dict(zip(chosen, changed, strict=True))).values())

    def apply(
        self,
        pairs: Sequence[Pair],
        changes: Sequence[Callable[[Texts, Random], Texts]],
        randoms: list[Random],
    ) -> list[Pair]:
        """Each pair with its change, unless that makes it too long or the vocabulary cannot spell it."""
        texts = [f(x, random) for f, x, random in zip(changes, self._decode(pairs), randoms, strict=True)]
        sides = [
            backend.encode_batch_fast([x[side] for x in texts]) for side, backend in enumerate(self.backends)
        ]
        results = []
        for pair, source, target in zip(pairs, *sides, strict=True):
            ids = self._tag(pair) + source.ids, target.ids
            fits = all(len(side) <= self.max_length and self.unknown not in side for side in ids)
            results.append((np.array(ids[0]), np.array(ids[1])) if fits else pair)
        return results

    def with_strings_to_copy(self, texts: Texts, random: Random) -> Texts:
        """Put the same name, number or placeholder on both sides, in place of words or at one end."""
        placeholders = random.sample(self.placeholders, len(self.placeholders))

        def string(words: Texts) -> str:
            kind, is_number = random.random(), words[0][0].isdigit()
            if kind < 0.35 and placeholders:
                return placeholders.pop()
            # Between two scripts, a name is transliterated and not copied.
            if kind > 0.88 or is_number or _script(words[0]) != _script(words[1]):
                return _number(random)
            return self.words.invent_name(_script(words[0]), random)

        stems = _names_with_endings(texts)
        taken = {word for words in stems for word in words}
        aligned = [*stems, *filter(taken.isdisjoint, self.words.aligned(texts))]
        if not aligned or random.random() < 0.1:
            extra = placeholders[0] if placeholders else _number(random)
            form = random.choice(["{0} {1}", "{1} {0}"])
            return form.format(texts[0], extra), form.format(texts[1], extra)
        count = min(len(aligned), random.choice([1, 1, 2, MOST_REPLACED]))
        source, target = {}, {}
        for words in random.sample(aligned, count):
            new = string(words)
            if words in stems:
                new = new.rstrip(max(words, key=len)[-1])  # or `James's` would give `Jamess`
                changed = [word.replace(stems[words], new, 1) for word in words]
            else:
                # A name is always in a word's place. A number or a placeholder may also stand beside it.
                forms = ["{0}", "{0}", "{0}", "{0} {1}", "{1} {0}"]
                form = "{0}" if new[0].isalpha() else random.choice(forms)
                changed = [form.format(new, word) for word in words]
            source[words[0]], target[words[1]] = changed
        return _replaced(texts[0], source), _replaced(texts[1], target)

    def word_alone(self, texts: Texts, random: Random) -> Texts:
        """A word or a name with no sentence around it, as on a button or in a list."""
        if not (aligned := self.words.aligned(texts)):
            return texts
        source, target = random.choice(aligned)
        if random.random() < 0.3 and _script(source) == _script(target):
            source = target = self.words.invent_name(_script(source), random)
        return (_title_case(source), _title_case(target)) if random.random() < 0.6 else (source, target)

    def with_placeholder(self, texts: Texts, random: Random) -> Texts:
        """One placeholder in place of a word, or else at the end: a test of what a model has learnt."""
        placeholder = random.choice(self.placeholders)
        if not (aligned := self.words.aligned(texts)):
            return f"{texts[0]} {placeholder}", f"{texts[1]} {placeholder}"
        source, target = random.choice(aligned)
        return _replaced(texts[0], {source: placeholder}), _replaced(texts[1], {target: placeholder})

    def _join(self, first: Pair, second: Pair) -> Pair | None:
        tag = self._tag(first)
        source = np.concatenate([first[0][:-1], second[0][len(tag) :]])
        target = np.concatenate([first[1][:-1], second[1]])
        fits = tag == self._tag(second) and max(len(source), len(target)) <= self.max_length
        return (source, target) if fits else None

    def _tag(self, pair: Pair) -> list[int]:
        return [int(pair[0][0])] if pair[0][0] in self.tags else []

    def _decode(self, pairs: Sequence[Pair]) -> list[Texts]:
        decode = self.backends[0].decode
        sides = ((pair[0][len(self._tag(pair)) : -1], pair[1][:-1]) for pair in pairs)
        return [
            (decode(source.tolist(), False).strip(), decode(target.tolist(), False))
            for source, target in sides
        ]


class Words(NamedTuple):
    """What a sample of the corpus shows of its words."""

    translations: dict[str, str]  # each source word's translation, if it nearly always has the same one
    by_script: dict[str, list[str]]  # the words that have only letters, in lower case
    letters: dict[str, tuple[list[str], list[float]]]  # by script: its letters, and their cumulative chances

    @classmethod
    def learn(cls, texts: Sequence[Texts]) -> "Words":
        sentences = [[sorted(set(WORD.findall(side))) for side in pair] for pair in texts]
        by_script: dict[str, list[str]] = {}
        for word in sorted({word.lower() for pair in sentences for side in pair for word in side}):
            if regex.fullmatch(r"[\p{L}\p{M}]+", word):
                by_script.setdefault(_script(word), []).append(word)
        letters = {}
        for script, words in by_script.items():
            counts = Counter("".join(words))  # the square root gives rare letters a better chance
            letters[script] = list(counts), list(accumulate(count**0.5 for count in counts.values()))
        return cls(_steady_translations(sentences), by_script, letters)

    def aligned(self, texts: Texts) -> list[Texts]:
        """The source and target words that translate each other, and occur once each."""
        source, target = (Counter(WORD.findall(side)) for side in texts)
        found: dict[str, str] = {}
        for word, count in source.items():
            is_copied = word in target and not word.islower() and (len(word) > 2 or word.isdigit())
            other = word if is_copied else self.translations.get(word, "")
            if count == target[other] == 1:
                found.setdefault(other, word)
        return [(word, other) for other, word in found.items()]

    def invent_name(self, script: str, random: Random) -> str:
        """One or two words, each the start of one word and the end of another, or else random letters."""
        if script not in self.by_script:
            return _number(random)

        def word() -> str:
            if random.random() < 0.4:
                letters, chances = self.letters[script]
                return "".join(random.choices(letters, cum_weights=chances, k=random.randint(3, 9)))
            first, second = random.choices(self.by_script[script], k=2)
            return first[: random.randint(2, 5)] + second[-random.randint(2, 5) :]

        kind = random.random()
        if kind < 0.06:  # an abbreviation
            return word()[: random.randint(2, 4)].upper()
        return word().title() + (random.choice("    -") + word().title() if kind > 0.8 else "")


def _steady_translations(sentences: Sequence[Sequence[list[str]]]) -> dict[str, str]:
    """The words that mostly occur together: those whose Dice coefficient is over a half."""
    counts = [Counter(word for pair in sentences for word in pair[side]) for side in (0, 1)]
    sources, targets = (
        {word for word, count in side.items() if 3 <= count <= max(10, COMMON * most)}
        for side, most in zip(counts, [side.total() for side in counts], strict=True)
    )
    together: Counter[Texts] = Counter()
    for source, target in sentences:
        others = [word for word in target if word in targets]
        together.update((word, other) for word in source if word in sources for other in others)
    dice = {
        (a, b): 2 * count / (counts[0][a] + counts[1][b]) for (a, b), count in together.items() if count > 2
    }
    steady = [words for words in dice if dice[words] > 0.5]
    return dict(sorted(steady, key=dice.__getitem__))  # a word's best translation comes last, and wins


def _names_with_endings(texts: Texts) -> dict[Texts, str]:
    """Maps a pair of words, such as `Tom's` and `Toms` or `Tom`, to their name, if it occurs once a side."""
    found = {}
    for name, ending in NAME_WITH_ENDING.findall(" ".join(texts)):
        forms = {name + x for x in ("", ending, f"'{ending}", f"’{ending}")}
        source, target = ([word for word in WORD.findall(side) if word in forms] for side in texts)
        if len(source) == len(target) == 1:
            found[source[0], target[0]] = name
    return found


def _script(word: str) -> str:
    """The first word of a letter's Unicode name, such as LATIN or CYRILLIC."""
    return unicodedata.name(word[0], "").partition(" ")[0]


def _number(random: Random) -> str:
    """Digits, sometimes in groups as in a price, a time or a date."""
    groups = [str(random.randrange(10 ** random.randint(1, 6)))]
    if random.random() < 0.25:
        groups = [str(random.randrange(1, 10 ** random.randint(1, 3)))]
        groups += [
            f"{random.randrange(1000):03}"[: random.randint(1, 3)] for _ in range(random.randint(1, 2))
        ]
    return random.choice(".,.,:-/").join(groups)


def _replaced(text: str, replacements: dict[str, str]) -> str:
    return WORD.sub(lambda word: replacements.get(word[0], word[0]), text)


def _in_title_case(texts: Texts, random: Random) -> Texts:
    """Only the source, as few languages use Title Case. Half the time, short words keep their case."""
    return _title_case(texts[0], shortest=random.choice([1, 4])), texts[1]


def _title_case(text: str, shortest: int = 1) -> str:
    return WORD.sub(lambda x: x[0][0].title() + x[0][1:] if len(x[0]) >= shortest else x[0], text)


def _in_capitals(texts: Texts, _: Random) -> Texts:
    """A pair stays if its source's script has no capitals, as nothing would signal the target's case."""
    return (texts[0].upper(), texts[1].upper()) if texts[0] != texts[0].upper() else texts


def _in_lower_case(texts: Texts, _: Random) -> Texts:
    return texts[0].lower(), texts[1]


def _without_full_stop(texts: Texts, _: Random) -> Texts:
    if not all(FULL_STOP.search(side) for side in texts):
        return texts
    return texts[0][:-1].rstrip(), texts[1][:-1].rstrip()
