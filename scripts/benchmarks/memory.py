"""What a translation memory gains, what it costs, and whether it brings its own facts along.

python scripts/benchmarks/memory.py quality --model model_cards/sorbian --source de --target hsb \\
    --data data/sorbian/hsb --memory data/sorbian/hsb --memory data/sorbian/hsb-2021
python scripts/benchmarks/memory.py facts --model model_cards/sorbian --source de --target hsb
python scripts/benchmarks/memory.py meaning --model model_cards/everyday-en-de --source en --target de
python scripts/benchmarks/memory.py scale --data data/sorbian/hsb --source de --target hsb --pairs 1000000
"""

import argparse
import csv
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from itertools import islice, product
from pathlib import Path
from typing import NamedTuple

from vanilla_transformer import Memory, Translator
from vanilla_transformer.data.cache import scan
from vanilla_transformer.data.corpus import load_corpus
from vanilla_transformer.inference.metrics import score

# Model-written sentences with slots, and what may fill each slot, as source=target.
TEMPLATES = {
    ("en", "de"): [
        ("{who} pays {number} euros on {day}.", "{who} bezahlt am {day} {number} Euro."),
        ("{person} is wearing a {colour} hat in {place}.", "{person} hat in {place} einen {colour} Hut auf."),
        ("{person} feeds {count} {things} in the park.", "{person} füttert im Park {count} {things}."),
        ("{who} sells {count} {things} on {day}.", "{who} verkauft am {day} {count} {things}."),
    ],
    ("de", "hsb"): [
        ("{who} zahlt am {day} {number} Euro.", "{who} zapłaći {day} {number} eurow."),
        ("{person} kauft in {place} ein {colour} Auto.", "{person} kupi sej w {place} {colour} awto."),
        ("{person} hat {count} {things} in der Stadt.", "{person} ma w měsće {count} {things}."),
        ("{who} verkauft am {day} {count} {things}.", "{who} předawa {day} {count} {things}."),
    ],
}
FILLERS = {
    ("en", "de"): {
        "who": "He=Er, She=Sie, Anna=Anna, Peter=Peter",
        "person": "The man=Der Mann, The woman=Die Frau, The boy=Der Junge, The girl=Das Mädchen",
        "day": "Monday=Montag, Tuesday=Dienstag, Friday=Freitag, Sunday=Sonntag",
        "number": "30=30, 40=40, 12=12, 75=75",
        "count": "two=zwei, three=drei, four=vier, five=fünf",
        "colour": "red=roten, blue=blauen, green=grünen, black=schwarzen",
        "place": "Berlin=Berlin, London=London, Paris=Paris, Boston=Boston",
        "things": "dogs=Hunde, horses=Pferde, birds=Vögel",
    },
    ("de", "hsb"): {
        "who": "Er=Wón, Sie=Wona, Anna=Anna, Peter=Peter",
        "person": "Der Mann=Muž, Die Frau=Žona, Der Lehrer=Wučer, Die Mutter=Mać",
        "day": "Montag=póndźelu, Dienstag=wutoru, Freitag=pjatk, Sonntag=njedźelu",
        "number": "30=30, 40=40, 12=12, 75=75",
        "count": "fünf=pjeć, sechs=šěsć, sieben=sydom, zehn=dźesać",
        "colour": "rotes=čerwjene, blaues=módre, grünes=zelene, schwarzes=čorne",
        "place": "Berlin=Berlinje, Bautzen=Budyšinje, Prag=Praze, Dresden=Drježdźanach",
        "things": "Bücher=knihow, Häuser=domow, Bilder=wobrazow",
    },
}

# Model-written sentences. [a|b] is a difference in meaning, and <a|b> is a second, unrelated difference.
CONTRASTS = Path(__file__).with_name("contrasts.tsv")
MEANING, OTHER = re.compile(r"\[(.*?)\|(.*?)\]"), re.compile(r"<(.*?)\|(.*?)>")
ENDINGS = {
    "en": [".", ", as our new neighbours often tell the people.", ", says the young woman at the hotel."],
    "de": [".", ", wie unsere neuen Nachbarn den Leuten oft sagen.", ", sagt die junge Frau im Hotel."],
}

# Run in a new process, so that its CPU time includes the imports and its memory is its own. It needs Linux.
OPEN_AND_LOOK_UP = """
import json, re, sys, time
start = time.process_time()
from vanilla_transformer import Memory
memory = Memory(sys.argv[1], source=sys.argv[2], target=sys.argv[3])
opened, texts = time.process_time(), json.load(sys.stdin)
for text in texts:
    memory.match(text)
each = (time.process_time() - opened) / len(texts)
peak = int(re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1]) / 1000
print(f"ready in {opened - start:.1f} s; {1000 * each:.1f} ms a look-up; {peak:.0f} MB at the peak")
"""


def quality(args: argparse.Namespace) -> None:
    """BLEU and speed with and without the memory, on the sentences that it has no exact match for."""
    languages = {"source": args.source, "target": args.target}
    data = args.memory
    if args.pairs:
        stored = [pair for each in data for pair in scan(load_corpus(each, **languages).splits["train"])]
        data = random.Random(0).sample(stored, args.pairs)
    memory, translator = Memory(data, **languages), Translator.from_pretrained(args.model)
    pairs = list(
        islice(scan(load_corpus(args.data, **languages).evaluation_split(args.split)[1]), args.lines)
    )
    scores = [match.score if (match := memory.match(source)) else 0 for source, _ in pairs]
    rows = [(*pair, match) for pair, match in zip(pairs, scores, strict=True) if match < 1]
    sources, references, scores = map(list, zip(*rows, strict=True))
    near = [i for i, match in enumerate(scores) if match >= 0.5]
    print(f"{len(memory):,} pairs in the memory; {len(rows):,} of {len(pairs):,} lines have no exact match")
    translator.translate(sources[:8], memory=memory, **languages)  # a warm-up
    for name, used in [("without", None), ("with", memory)]:
        start = time.process_time()
        found = translator.translate(sources, split_sentences=False, memory=used, **languages)
        speed = len(sources) / (time.process_time() - start)
        report = f"{name:>7}: BLEU {bleu(found, references, args.target):.2f}, {speed:.0f} lines a CPU second"
        if near:
            part = bleu([found[i] for i in near], [references[i] for i in near], args.target)
            report += f"; {part:.2f} on the {len(near)} lines with a match of 50% or more"
        print(report)


def facts(args: argparse.Namespace) -> None:
    """Each sentence has one entry in the memory, which differs from it in one or more facts."""
    languages = {"source": args.source, "target": args.target}
    translator, generator = Translator.from_pretrained(args.model), random.Random(args.seed)
    cases = [generate(generator, (args.source, args.target)) for _ in range(args.lines or 300)]
    total = sum(len(changes) for _, _, changes in cases)
    print(f"{len(cases)} sentences, with {total} facts that differ from their entries'")
    for name in ("without", "with"):
        found, kept, brought = [], 0, 0
        for stored, (source, _), changes in cases:
            memory = Memory(**languages)
            memory.add(*stored)
            used = memory if name == "with" else None
            found.append(
                translator.translate_with_confidence([source], memory=used, **languages)[0].translation
            )
            kept += sum(has_word(found[-1], new) for _, new in changes)
            brought += sum(has_word(found[-1], old) for old, _ in changes)
        result = bleu(found, [reference for _, (_, reference), _ in cases], args.target)
        print(f"{name:>7}: {kept} right, {brought} as in the entry; BLEU {result:.1f}")


def generate(generator: random.Random, languages: tuple[str, str]) -> tuple[list[str], list[str], list]:
    """A stored pair, another pair, and the old and the new target word of each fact in which they differ."""
    template = generator.choice(TEMPLATES[languages])
    slots = re.findall(r"\{(\w+)\}", template[0])
    changed = generator.sample(slots, generator.randint(1, len(slots)))
    old, new = {}, {}
    for slot in slots:
        first, second = (x.split("=") for x in generator.sample(FILLERS[languages][slot].split(", "), 2))
        old[slot], new[slot] = first, second if slot in changed else first
    stored, asked = (
        [template[side].format(**{slot: fillers[slot][side] for slot in slots}) for side in (0, 1)]
        for fillers in (old, new)
    )
    return stored, asked, [(old[slot][1].split()[-1], new[slot][1].split()[-1]) for slot in changed]


def has_word(text: str, word: str) -> bool:
    """A longer word may have another ending."""
    return bool(re.search(rf"(?i)\b{word}\b" if len(word) < 5 else rf"(?i)\b{word[:-2][:5]}", text))


class Contrast(NamedTuple):
    kind: str
    stored: list[str]  # the memory's entry
    source: str  # the sentence to translate, which means something else
    own: list[str]  # the words that a right translation has
    others: list[str]  # those that the entry has in their place

    def verdict(self, translation: str) -> str:
        """`right`; `turned`, to the entry's meaning; or `unclear`, which may be a synonym or an omission."""
        text = translation.replace("n't", " not").replace("cannot", "can not")

        def has(phrases: list[str]) -> bool:
            """Where the two meanings have the same words, their order counts."""
            patterns = [rf"\b{phrase.strip()}\b" for phrase in phrases]
            patterns = [".*".join(patterns)] if sorted(self.own) == sorted(self.others) else patterns
            return all(re.search(pattern, text, re.IGNORECASE) for pattern in patterns)

        if has(self.own) and not (any(self.others) and has(self.others)):
            return "right"
        return "turned" if has(self.others) else "unclear"


def contrasts(source: str, target: str, split: str) -> Iterator[Contrast]:
    """Each row with either meaning stored, and with more and more else that differs from the entry."""
    with CONTRASTS.open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["split"] == split]

    def filled(row: dict[str, str], language: str, meaning: int, other: int, ending: int) -> str:
        text = OTHER.sub(lambda x: x[1 + other], MEANING.sub(lambda x: x[1 + meaning], row[language]))
        return text[0].upper() + text[1:-1] + ENDINGS[language][ending]

    ways = [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 1, 2)]  # the second difference, and the two endings
    for row, asked, (other, ending, stored_ending) in product(rows, (0, 1), ways):
        stored = [filled(row, language, 1 - asked, 0, stored_ending) for language in (source, target)]
        own, others = ([x[i] for x in MEANING.findall(row[target])] for i in (asked, 1 - asked))
        yield Contrast(row["kind"], stored, filled(row, source, asked, other, ending), own, others)


def meaning(args: argparse.Namespace) -> None:
    """Each sentence has one entry, which differs in meaning. It fails if the entry does harm."""
    languages = {"source": args.source, "target": args.target}
    translator, counts = Translator.from_pretrained(args.model), Counter[tuple[str, str]]()
    for case in contrasts(args.source, args.target, args.split or "test"):
        memory = Memory(**languages)
        memory.add(*case.stored)
        alone, guided = (
            translator.translate_with_confidence([case.source], memory=used, **languages)[0]
            for used in (None, memory)
        )
        was_right, verdict = case.verdict(alone.translation) == "right", case.verdict(guided.translation)
        outcomes = {
            "sentences": True,
            "right without": was_right,
            "right with": verdict == "right",
            "reworded": guided.translation != alone.translation,
            "turned": was_right and verdict == "turned",
            "made unclear": was_right and verdict == "unclear",
            "more confident": guided.confidence > alone.confidence + 1e-4,
        }
        counts.update({(kind, x): int(y) for kind in (case.kind, "all") for x, y in outcomes.items()})
        if was_right and verdict != "right":
            print(f"{verdict}: {case.source} | {alone.translation} | {guided.translation}", file=sys.stderr)
    for kind in sorted({kind for kind, _ in counts}, reverse=True):
        print(f"{kind:>9}: " + ", ".join(f"{counts[kind, name]} {name}" for name in outcomes))
    if counts["all", "turned"] or counts["all", "more confident"]:
        sys.exit("The memory must turn no sentence's meaning, and raise no confidence.")


def scale(args: argparse.Namespace) -> None:
    """Each stored sentence joins the halves of two of the corpus's, so that no two are the same."""
    corpus, generator = load_corpus(args.data, args.source, args.target), random.Random(0)
    pairs = [[side.split() for side in pair] for pair in scan(corpus.splits["train"])]
    texts = [source for source, _ in islice(scan(corpus.evaluation_split(args.split)[1]), args.lines or 500)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "memory.jsonl")
        with path.open("w", encoding="utf-8") as file:
            for _ in range(args.pairs or 1_000_000):
                halves = zip(generator.choice(pairs), generator.choice(pairs), strict=True)
                source, target = (" ".join(a[: len(a) // 2] + b[len(b) // 2 :]) for a, b in halves)
                print(json.dumps({"source": source, "target": target}, ensure_ascii=False), file=file)
        command = [sys.executable, "-c", OPEN_AND_LOOK_UP, str(path), args.source, args.target]
        for name in ("First", "Again"):
            done = subprocess.run(
                command, input=json.dumps(texts), text=True, stdout=subprocess.PIPE, check=True
            )
            print(f"{name}: {done.stdout.strip()}")


def bleu(translations: list[str], references: list[str], language: str) -> float:
    return score(translations, references, language)["bleu"]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", choices=["quality", "facts", "meaning", "scale"])
    parser.add_argument("--source", required=True)
    parser.add_argument("--target", required=True)
    parser.add_argument("--model")
    parser.add_argument("--data", help="the corpus whose sentences are translated or looked up")
    parser.add_argument("--split", help="by default test, or else validation")
    parser.add_argument("--lines", type=int, help="use only so many sentences")
    parser.add_argument("--memory", action="append")
    parser.add_argument("--pairs", type=int, help="the memory's size")
    parser.add_argument("--seed", type=int, default=0, help="of the generated facts")
    args = parser.parse_args(arguments)
    {"quality": quality, "facts": facts, "meaning": meaning, "scale": scale}[args.work](args)


if __name__ == "__main__":
    main()
