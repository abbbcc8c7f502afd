"""How much planted noise `--clean` finds, how many good pairs it loses, and its time and memory.

python scripts/benchmarks/cleaning.py --data bentrevett/multi30k --source en --target de --foreign french.txt
"""

import argparse
import random
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import datasets
from timing import peak_megabytes

from vanilla_transformer.data.cache import scan
from vanilla_transformer.data.corpus import load_corpus
from vanilla_transformer.data.holdout import is_empty, sentence_hash
from vanilla_transformer.runtime.files import read_lines

Pair = tuple[str, str]
RUN = 10  # pairs in a row that are shifted by one line


def plant(pairs: list[Pair], foreign: list[str], share: float, rng: random.Random) -> list[tuple[str, Pair]]:
    """Each pair with its kind, after a share of them is spoilt, in equal parts by each kind of noise."""

    def on_one_side(i: int, spoil: Callable[[str], str]) -> Pair:
        source, target = pairs[i]
        return (spoil(source), target) if rng.random() < 0.5 else (source, spoil(target))

    noise: dict[str, Callable[[int], Pair]] = {
        "duplicate": lambda i: pairs[i],
        "copy": lambda i: (pairs[i][0], pairs[i][0]),
        "near copy": lambda i: (pairs[i][0], pairs[i][0].lower().rsplit(" ", 1)[0]),
        "third language": lambda i: on_one_side(i, lambda _: rng.choice(foreign)),
        "other side's language": lambda i: (pairs[i][0], rng.choice(pairs)[0]),
        "swapped": lambda i: (pairs[i][1], pairs[i][0]),
        "random": lambda i: (pairs[i][0], rng.choice(pairs)[1]),
        "truncated": lambda i: on_one_side(i, lambda text: text[: len(text) // 2 + 1]),
        "shifted": lambda i: (pairs[i][0], pairs[(i + 1) % len(pairs)][1]),
    }
    if not foreign:
        del noise["third language"]
    each = round(share * len(pairs) / len(noise))
    runs = rng.sample(range(len(pairs) // RUN), each // RUN)
    kinds = {run * RUN + i: "shifted" for run in runs for i in range(RUN)}
    scattered = [kind for kind in noise if kind != "shifted"] * each
    free = [i for i in range(len(pairs)) if i not in kinds]
    kinds |= dict(zip(rng.sample(free, len(scattered)), scattered, strict=True))
    spoilt = {i: (kind, noise[kind](i)) for i, kind in kinds.items()}
    repeats = [row for row in spoilt.values() if row[0] == "duplicate"]
    in_place = {i: row for i, row in spoilt.items() if row[0] != "duplicate"}
    return [in_place.get(i, ("good", pair)) for i, pair in enumerate(pairs)] + repeats


def distinct(pairs: Iterator[Pair]) -> list[Pair]:
    """Without the corpus's own duplicates and copies, which it would be right to drop."""
    by_hashes = {tuple(map(sentence_hash, pair)): pair for pair in pairs if not is_empty(*pair)}
    return [pair for (source, target), pair in by_hashes.items() if source != target]


def resized(pairs: list[Pair], size: int, rng: random.Random) -> list[Pair]:
    """A sample, or the corpus repeated with a number on each pair, which is only good for timing."""
    if size <= len(pairs):
        return [pairs[i] for i in sorted(rng.sample(range(len(pairs)), size))]
    return [(f"{i} {pairs[i % len(pairs)][0]}", f"{i} {pairs[i % len(pairs)][1]}") for i in range(size)]


def measure(rows: list[tuple[str, Pair]], source: str, target: str) -> None:
    def as_dataset(pairs: list[Pair]) -> datasets.Dataset:
        return datasets.Dataset.from_dict(
            dict(zip(("source", "target"), zip(*pairs, strict=True), strict=True))
        )

    # With a validation split, no planted pair is held out.
    data = datasets.DatasetDict(
        train=as_dataset([pair for _, pair in rows]), validation=as_dataset([("a", "b")])
    )
    cleaned = []
    started, cpu_started = time.perf_counter(), time.process_time()
    memory = peak_megabytes(lambda: cleaned.append(load_corpus(data, source, target, clean=True)), "cpu")
    seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_started

    kept = Counter(scan(cleaned[0].splits["train"]))
    dropped: Counter[str] = Counter()
    for kind, pair in sorted(rows, key=lambda row: row[0] != "good"):  # a repeat is not the one that is kept
        dropped[kind] += kept[pair] <= 0
        kept[pair] -= 1
    print("\n| Kind | Pairs | Dropped |\n|---|---:|---:|")
    for kind, count in sorted(Counter(kind for kind, _ in rows).items()):
        print(f"| {kind} | {count:,} | {dropped[kind] / count:.1%} |")
    print("", *cleaned[0].remarks, sep="\n")
    print(
        f"{len(rows):,} pairs: {seconds:.1f} s, {cpu_seconds:.1f} s of CPU, {memory:,.0f} MB more at the peak"
    )


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", required=True, action="append")
    parser.add_argument("--source", required=True)
    parser.add_argument("--target", required=True)
    parser.add_argument("--foreign", type=Path, help="sentences in a third language, one on each line")
    parser.add_argument("--noise", type=float, default=0.2, help="the share of pairs to spoil")
    parser.add_argument("--pairs", type=int, help="sample or repeat the corpus to this size")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args(argv)
    rng = random.Random(args.seed)
    with tempfile.TemporaryDirectory() as cache:
        datasets.config.HF_DATASETS_CACHE = cache  # an empty one, so that the work is done and timed
        pairs = distinct(scan(load_corpus(args.data, args.source, args.target).splits["train"]))
        foreign = [line for line in read_lines(args.foreign) if line.strip()] if args.foreign else []
        rows = plant(resized(pairs, args.pairs or len(pairs), rng), foreign, args.noise, rng)
        measure(rows, args.source, args.target)


if __name__ == "__main__":
    main()
