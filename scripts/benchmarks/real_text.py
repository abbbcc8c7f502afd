"""Measure what becomes of spans, tags, capitals, terms, names and numbers planted in a corpus's sentences.

    python scripts/benchmarks/real_text.py --model MODEL --data DATA [--unfamiliar DATA]

Spans go between words, or replace a word that is then taken out of the reference. BLEU leaves the spans out.
Tags go around one to four words. A word list from the training split links words to their translations.
    A tag is right if it holds the links of its words, no other linked word, and at most one word more than it
    held. The list is often wrong about small words, so the figure understates. Where the translation
    separates the words, no place is right.
Each glossary has one term: a word of the sentence's reference that the model did not choose.
Names and numbers come from model-written lists, and replace a person or a small number. A corpus's own names
    are the capitalised words that a source shares with its reference.
Confidence is correlated with each sentence's chrF. With --unfamiliar, much of the correlation for both texts
    together comes from telling the two apart.
"""

import argparse
import logging
import random
import re
import statistics
import string
import time
from collections import Counter
from contextlib import ExitStack
from functools import cached_property
from itertools import cycle, islice
from unittest import mock

import numpy as np
import sacrebleu

from vanilla_transformer import Translator
from vanilla_transformer.app import pipeline
from vanilla_transformer.data.cache import scan
from vanilla_transformer.data.corpus import load_corpus
from vanilla_transformer.inference.pytorch.engine import TorchEngine

SPANS = {
    "URL": ["https://example.org/a?id=7", "www.example.com/docs"],
    "address": ["anna@example.org", "j.doe+news@mail.example.net"],
    "code": ["`git status`", "max_length", "/etc/hosts"],
    "placeholder": ["{count}", "%1$s", "%(name)s", "{{x}}"],
    "number": ["4711", "38", "12.75", "1,250,000", "2031"],
    "emoji": ["🐶", "👍🏽", "👩‍🔬"],
}
PARTS = ["plain", "spans", "tags", "capitals", "glossary", "changes", "confidence", "time"]
# The pipeline's rules that make up for a weak model, and what takes the place of each under --without.
RULES = {
    "capitals": ("in_usual_case", lambda words, *_: (words, [])),
    "titles": ("without_title_case", lambda words, *_: words),
    "names": ("with_names_protected", lambda pieces, *_: pieces),
    "numbers": ("with_digits", lambda pieces, *_: pieces),
}

# For `changes`, all model-written. A name takes the place of a person, and a number that of a small number.
PLANTED = 200  # lines of each kind
PERSON = {
    "en": r"\b(?:[Hh]e|[Ss]he|him|Tom|[Aa] (?:man|woman))\b(?!')",
    "de": r"\b(?:[Ee]r|[Mm]an|ihn|ihm)\b",
}
SMALL_NUMBER = {
    "en": r"(?i)\b(?<!-)(?:two|three|four|five|ten)(?= (?!hundred|thousand|[mb]illion))",
    "de": r"(?i)\b(?:zwei|drei|vier|fünf|zehn)(?= (?!hundert|tausend|Mill))",
}
RARE_NAMES = """Adebayo Akiko Bartosz Bronwyn Cosmin Dagmar Eszter Farouk Gunnar Haruto Jarmila Joaquín Kwame
Łukasz Mwangi Priyanka Quentin Siobhan Søren Thandiwe Vikram Wojciech Ximena Yusuf Lindqvist Okonkwo"""
FIRST_NAMES = "Anna Peter Laura David Julia Martin Sarah"
SHORT_LINES = {  # which look like Title Case
    "en": ["{}", "Call {}", "Is {} here?", "Is {} in New York?", "Thank {} for me."],
    "de": ["{}", "Frag {}!", "Kommt {}?", "Ist {} in Berlin?"],
}
TITLES = {"en": "Mr. Mrs. Dr. Ms. Professor", "de": "Herr Frau Dr. Professor"}
SURNAMES = {  # which are also words
    "en": "Baker Green Brown Cook Young Black Hill Wood Fisher King Stone Bird Long Winter Hunter Rice",
    "de": "Koch Fischer Bauer Winter Sommer Richter Vogel Klein Schwarz König Jung Stein Berg Fuchs"
    " Wolf Lange",
}
NUMBERS = {  # Sorbian inflects them, so it has patterns for their stems
    13: {"en": "thirteen", "de": "dreizehn", "hsb": "třina[ćt]"},
    15: {"en": "fifteen", "de": "fünfzehn", "hsb": "pjatna[ćt]"},
    17: {"en": "seventeen", "de": "siebzehn", "hsb": "sydomna[ćt]"},
    20: {"en": "twenty", "de": "zwanzig", "hsb": "dwace[ćt]"},
    24: {"en": "twenty-four", "de": "vierundzwanzig", "hsb": "štyriadwace[ćt]"},
    30: {"en": "thirty", "de": "dreißig", "hsb": "třice[ćt]"},
    47: {"en": "forty-seven", "de": "siebenundvierzig", "hsb": "sydomaštyrce[ćt]"},
    50: {"en": "fifty", "de": "fünfzig", "hsb": "pjećdźesa[ćt]|połsta"},
    63: {"en": "sixty-three", "de": "dreiundsechzig", "hsb": "třiašěsćdźesa[ćt]"},
    80: {"en": "eighty", "de": "achtzig", "hsb": "wosomdźesa[ćt]"},
    200: {"en": "two hundred", "de": "zweihundert", "hsb": "dwě ?sćě"},
    5000: {"en": "five thousand", "de": "fünftausend", "hsb": "pjeć ?tysac"},
}


def words(text):
    return re.findall(r"\w+", text.lower())


def bleu(translations, references):
    return sacrebleu.corpus_bleu(translations, [references], force=True).score


def without(text, part):
    return re.sub(r" (?=[.,])", "", " ".join(re.sub(part, "", text).split()))


def whole(word):
    return rf"(?i)(?<![\w'-]){re.escape(word)}(?![\w'-])"


def name_pattern(name):
    """A name may be inflected."""
    return rf"\b{re.escape(name.rstrip('aeo'))}"


def shared_names(pairs):
    """Each pair, with a pattern for each capitalised word of the source that the reference has too."""
    for source, reference in pairs:
        names = [
            x for x in re.findall(r"\w{3,}", source) if x.istitle() and re.search(rf"\b{x}\b", reference)
        ]
        yield source, reference, [*map(name_pattern, names)]


def dice_scores(pairs):
    """How often a source word and a target word occur together, against how often each occurs."""
    sources, targets, both = Counter(), Counter(), Counter()
    for source, target in pairs:
        source, target = set(words(source)), set(words(target))
        sources.update(source)
        targets.update(target)
        both.update((s, t) for s in source for t in target)
    scores = {(s, t): 2 * n / (sources[s] + targets[t]) for (s, t), n in both.items() if n >= 3}
    common = {word for word, _ in sources.most_common(12)}  # articles and the like
    return {(s, t): score for (s, t), score in scores.items() if score >= 0.15 and s not in common}


class Benchmark:
    def __init__(self, translator, direction, pairs, training_pairs):
        self.translator, self.direction = translator, direction
        self.sources, self.references = map(list, zip(*pairs, strict=True))
        self.training_pairs = training_pairs

    @cached_property
    def usual(self):
        return self.translate(self.sources)

    @cached_property
    def dice(self):
        return dice_scores(self.training_pairs)

    def translate(self, texts, **options):
        return self.translator.translate(texts, **self.direction, **options)

    def links(self, source, target):
        """The words that occur once each, and are each other's best match in the two sentences."""
        s_words, t_words = words(source), words(target)
        scores = {(s, t): self.dice[s, t] for s in s_words for t in t_words if (s, t) in self.dice}
        return {
            s: t
            for (s, t), score in scores.items()
            if score == max(other for pair, other in scores.items() if pair[0] == s or pair[1] == t)
            and s_words.count(s) == t_words.count(t) == 1
            and re.search(whole(s), source)
            and re.search(whole(t), target)
        }

    def plain(self):
        texts = [
            text for text in self.sources if re.fullmatch(r"(?!.*[A-Z]{2})(?:[^\W\d_]|[ ,'-])+\.?", text)
        ]
        # Both ways make the same searches, whose time varies by more than all the rest takes.
        searches, rest, outputs, search = [], {True: [], False: []}, {}, TorchEngine.search

        def timed_search(*arguments):
            started = time.process_time()
            found = search(*arguments)
            searches[-1] += time.process_time() - started
            return found

        with mock.patch.object(TorchEngine, "search", timed_search):
            for split in [True, False] * 3:
                searches.append(0.0)
                started = time.process_time()
                outputs[split] = self.translate(texts, split_sentences=split)
                rest[split].append(time.process_time() - started - searches[-1])
        same = sum(a == b for a, b in zip(*outputs.values(), strict=True))
        searching, ours, theirs = map(statistics.median, (searches, rest[True], rest[False]))
        print(f"Plain sentences: {same} of {len(texts)} as from the bare model")
        print(f"CPU seconds: {searching:.2f} in search; {ours:.3f} outside it, against {theirs:.3f}", end="")
        print(f" ({(ours - theirs) / (searching + theirs):+.1%} in all)")
        bare = bleu(self.translate(self.sources, split_sentences=False), self.references)
        print(f"All sentences: BLEU {bleu(self.usual, self.references):.2f}; the bare model's {bare:.2f}")

    def spans(self):
        print(
            "\n| Span | Planted | Lines | Survive | Guessed | Same neighbour | BLEU around | Without span |"
        )
        print("|---|---|---|---|---|---|---|---|")
        for kind, examples in SPANS.items():
            self._spans(kind, "between words", self._between_words(examples))
        examples = [span for kind in ("URL", "address", "code", "placeholder") for span in SPANS[kind]]
        self._spans("any name", "for a word", self._for_a_word(examples))

    def _between_words(self, examples):
        choose = random.Random(0)
        for source, usual, reference in zip(self.sources, self.usual, self.references, strict=True):
            span, parts = choose.choice(examples), source.removesuffix(".").split()
            place = choose.randrange(len(parts) + 1)
            planted = " ".join([*parts[:place], span, *parts[place:]]) + "." * source.endswith(".")
            links = self.links(source, usual)
            neighbours = [links.get(word.lower()) for word in parts[max(0, place - 1) : place + 1]]
            yield span, planted, usual, reference, neighbours if all(neighbours) else []

    def _for_a_word(self, examples):
        choose = random.Random(0)
        for source, usual, reference in zip(self.sources, self.usual, self.references, strict=True):
            links = self.links(source, reference).items()
            if links := [(s, t) for s, t in links if len(s) > 3 and re.search(whole(t), usual)]:
                span, (s, t) = choose.choice(examples), choose.choice(links)
                place = words(usual).index(t)
                neighbours = words(usual)[max(0, place - 1) : place + 2]
                planted = re.sub(whole(s), span, source)
                yield span, planted, without(usual, whole(t)), without(reference, whole(t)), neighbours

    def _spans(self, kind, how, cases):
        spans, planted, usual, references, neighbours = zip(*cases, strict=True)
        results = self.translator.translate_with_confidence(planted, **self.direction)
        survive, beside, around = [], [], []
        for span, source, result, expected in zip(spans, planted, results, neighbours, strict=True):
            pattern = re.escape(span)
            if kind == "number":
                pattern = r"(?<!\d)" + re.sub("[.,]", "[., ]", span) + r"(?!\d)"
            left, *right = re.split(pattern, result.translation)
            survive.append(len(right) == len(re.findall(pattern, source)))
            around.append(without(result.translation, pattern))
            if expected and right:
                beside.append(bool(set(words(left)[-1:] + words(right[0])[:1]) & set(expected)))
        guessed = [any(warning.endswith("is a guess.") for warning in result.warnings) for result in results]
        shares = " | ".join(f"{np.mean(each):.1%}" for each in (survive, guessed, beside))
        scores = f"{bleu(around, list(references)):.2f} | {bleu(list(usual), list(references)):.2f}"
        print(f"| {kind} | {how} | {len(spans)} | {shares} | {scores} |", flush=True)

    def tags(self):
        choose, cases = random.Random(0), []
        for source, usual, reference in zip(self.sources, self.usual, self.references, strict=True):
            links = self.links(source, usual)
            found = list(re.finditer(r"\w+", source))
            linked = [i for i, word in enumerate(found) if word[0].lower() in links]
            if ranges := [(i, j) for i in linked for j in linked if 0 <= j - i < 4]:
                first, last = choose.choice(ranges)
                start, end = found[first].start(), found[last].end()
                planted = f"{source[:start]}<b>{source[start:end]}</b>{source[end:]}"
                cases.append((planted, words(source[start:end]), links, usual, reference))
        planted, marked, links, usual, references = zip(*cases, strict=True)
        outputs, survive, right, possible = self.translate(planted), [], [], []
        for output, inner, linked, plain in zip(outputs, marked, links, usual, strict=True):
            match = re.fullmatch("[^<]*<b>([^<]+)</b>[^<]*", output)
            tagged = words(match[1]) if match else []
            wanted = {linked[word] for word in inner if word in linked}

            def is_right(run, wanted=wanted, linked=linked, inner=inner):
                return set(run) & set(linked.values()) == wanted and len(run) <= len(inner) + 1

            places = [words(plain).index(word) for word in wanted]
            survive.append(bool(match))
            right.append(is_right(tagged))
            possible.append(is_right(words(plain)[min(places) : max(places) + 1]))
        around = bleu([re.sub("</?b>", "", output) for output in outputs], list(references))
        print(f"\nTags: {np.mean(survive):.1%} of {len(cases)} pairs survive; {np.mean(right):.1%} are right")
        found = np.mean(np.array(right)[possible])
        print(f"A right place exists for {np.mean(possible):.1%}, and {found:.1%} of those are right")
        print(f"BLEU around them {around:.2f}; without tags {bleu(list(usual), list(references)):.2f}")

    def capitals(self):
        references = [reference.upper() for reference in self.references]
        outputs = self.translate(source.upper() for source in self.sources)
        share = np.mean([output == output.upper() for output in outputs])
        usual = bleu([output.upper() for output in self.usual], references)
        score = bleu(outputs, references)
        print(f"\nCapitals: {share:.1%} come back so; BLEU {score:.2f}; in ordinary case {usual:.2f}")
        titles = self.translate(string.capwords(source) for source in self.sources)
        print(f"Title Case: BLEU {bleu(titles, self.references):.2f}; in ordinary case ", end="")
        print(f"{bleu(self.usual, self.references):.2f}")

    def time(self):
        """The least of three runs each."""
        examples = [span for kind in ("URL", "address", "code", "placeholder") for span in SPANS[kind]]
        planted = [text for _, text, *_ in self._between_words(examples)]
        seconds = [], []
        for _ in range(3):
            for texts, times in zip((self.sources, planted), seconds, strict=True):
                started = time.process_time()
                self.translate(texts)
                times.append(time.process_time() - started)
        plain, spans = map(min, seconds)
        print(f"\nCPU seconds: {plain:.2f}; with a span in each {spans:.2f} ({spans / plain:.2f} times)")

    def glossary(self):
        """Each sentence gets one term: a word of its reference that the model did not choose."""
        choose, outputs, usual, references, present = random.Random(0), [], [], [], []
        for source, plain, reference in zip(self.sources, self.usual, self.references, strict=True):
            links = self.links(source, reference).items()
            if links := [(s, t) for s, t in links if len(s) > 3 and t not in words(plain)]:
                s, t = choose.choice(links)
                term = re.search(whole(t), reference)[0]
                outputs += self.translate([source], glossary={s: term})
                present.append((t in words(outputs[-1]), t in outputs[-1].lower()))
                usual.append(plain)
                references.append(reference)
        alone, anyhow = np.sum(present, axis=0)
        print(f"\nGlossary: of {len(present)} terms, {alone} are there, and {anyhow - alone} in a compound")
        print(f"BLEU {bleu(outputs, references):.2f}; without the glossary {bleu(usual, references):.2f}")
        used = {
            word: word.title() for word, _ in Counter(words(" ".join(self.sources))).most_common(110)[100:]
        }
        for size in (10, 10_000, 10_000, 10):
            glossary = used | {f"term {i} x": f"Begriff {i}" for i in range(size - len(used))}
            started = time.process_time()
            self.translate(self.sources, glossary=glossary)
            print(f"{size:,} terms: {time.process_time() - started:.2f} CPU seconds")

    def changes(self, unfamiliar):
        """Count the lines that change or lose a name or a number, and those of them that have no warning."""
        source, target = self.direction.values()
        surnames = SURNAMES[source].split()
        names = {
            "rare names": {name: name for name in RARE_NAMES.split()},
            "title and surname": {f"{x} {name}": name for x in TITLES[source].split() for name in surnames},
            "first name and surname": {f"{x} {name}": name for x in FIRST_NAMES.split() for name in surnames},
        }
        rows = {
            "the corpus's own names": shared_names(zip(self.sources, self.references, strict=True)),
            "unfamiliar text's names": shared_names(unfamiliar),
        }
        for kind, texts in names.items():
            rows[kind] = self._planted(PERSON[source], {text: name_pattern(x) for text, x in texts.items()})
        full_names = random.Random(0).sample([*names["first name and surname"].items()], 20)
        rows["the same in short lines"] = [
            (line.format(text), text, [name_pattern(name)])
            for line in SHORT_LINES[source]
            for text, name in full_names
        ]
        numbers = {x[source]: rf"(?i)\b(?:{value}\b|{x[target]})" for value, x in NUMBERS.items()}
        rows["numbers in words"] = self._planted(SMALL_NUMBER[source], numbers)
        print("\n| Text | Lines | Changed | Silently | Warned, though kept | BLEU | Searches a sentence |")
        print("|---|---|---|---|---|---|---|")
        for kind, cases in rows.items():
            if cases := [*cases]:
                self._changes(kind, *zip(*cases, strict=True))

    def _planted(self, place, texts):
        """`texts` maps each text to a pattern that a right translation matches. References are unchanged."""
        choose = random.Random(0)
        pairs = [
            pair for pair in zip(self.sources, self.references, strict=True) if re.search(place, pair[0])
        ]
        for source, reference in islice(cycle(pairs), min(PLANTED, len(self.sources))):
            text = choose.choice([*texts])
            planted = re.sub(place, text, source, count=1)
            yield planted[0].upper() + planted[1:], reference, [texts[text]]

    def _changes(self, kind, sources, references, patterns):
        with mock.patch.object(
            TorchEngine, "search", autospec=True, side_effect=TorchEngine.search
        ) as search:
            results = self.translator.pipeline(**self.direction).translate([source] for source in sources)
        searches = sum(len(call.args[1]) for call in search.call_args_list)
        sentences = len({str(sentence.source) for result in results for sentence in result.sentences})
        warned = np.array([bool(result.warnings) for result in results])
        kept = np.array(
            [
                all(re.search(x, result.text) for x in own)
                for result, own in zip(results, patterns, strict=True)
            ]
        )
        counts = " | ".join(str(sum(each)) for each in (~kept, ~kept & ~warned, kept & warned))
        score = bleu([result.text for result in results], list(references))
        print(
            f"| {kind} | {len(sources)} | {counts} | {score:.2f} | {searches / sentences:.2f} |", flush=True
        )

    def confidence(self, unfamiliar):
        sets = {"familiar": list(zip(self.sources, self.references, strict=True)), "unfamiliar": unfamiliar}
        rows = {}
        for name, pairs in sets.items():
            results = self.translator.translate_with_confidence([s for s, _ in pairs], **self.direction)
            rows[name] = [
                (
                    result.confidence,
                    sacrebleu.sentence_chrf(result.translation, [ref]).score,
                    result.is_doubtful,
                )
                for result, (_, ref) in zip(results, pairs, strict=True)
            ]
        rows["both"] = unfamiliar and rows["familiar"] + rows["unfamiliar"]
        print("\n| Text | Lines | Spearman | Doubtful | chrF of those | chrF of the rest |")
        print("|---|---|---|---|---|---|")
        for name, found in rows.items():
            if found:
                confidence, chrf, doubtful = map(np.array, zip(*found, strict=True))
                spearman = np.corrcoef(ranks(confidence), ranks(chrf))[0, 1]
                means = " | ".join(f"{chrf[m].mean():.1f}" if m.any() else "" for m in (doubtful, ~doubtful))
                print(f"| {name} | {len(found)} | {spearman:.3f} | {doubtful.mean():.1%} | {means} |")


def ranks(values):
    """Equal values share the mean of their ranks."""
    ordered = np.sort(values)
    return (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")) / 2


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", required=True)
    parser.add_argument("--data", required=True)
    parser.add_argument("--source", default="en")
    parser.add_argument("--target", default="de")
    parser.add_argument("--split", default="validation")
    parser.add_argument("--lines", type=int, help="only the split's first so many")
    parser.add_argument(
        "--unfamiliar", metavar="DATA", help="text of another kind; its first 500 lines are used"
    )
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--without", nargs="+", choices=RULES, default=[], help="turn these rules off")
    args = parser.parse_args(argv)

    corpus = load_corpus(args.data, args.source, args.target)
    pairs = list(islice(scan(corpus.split(args.split)[1]), args.lines))
    direction = {"source": args.source, "target": args.target}
    training_pairs = islice(scan(corpus.splits["train"]), 30_000)
    benchmark = Benchmark(Translator.from_pretrained(args.model), direction, pairs, training_pairs)
    unfamiliar = []
    if args.unfamiliar:
        other = load_corpus(args.unfamiliar, args.source, args.target)
        unfamiliar = list(islice(scan(next(iter(other.splits.values()))), 500))
    with ExitStack() as stack:
        for rule in args.without:
            stack.enter_context(mock.patch.object(pipeline, *RULES[rule]))
        for part in args.only:
            getattr(benchmark, part)(*[unfamiliar] * (part in ("changes", "confidence")))


if __name__ == "__main__":
    logging.getLogger("vanilla_transformer").setLevel(logging.ERROR)  # warnings are counted, not shown
    main()
