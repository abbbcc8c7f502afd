"""Measure `train`'s preparation time and memory on corpora of WMT's size, made by recombining a small one.

Each made pair joins two of DATA's pairs. The model is tiny, with `base`'s vocabulary limit, so that the
figures are those of the data. For example:
    python scripts/benchmarks/scale.py --data bentrevett/multi30k data/newstest2014 --source en --target de
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from vanilla_transformer.data.cache import scan
from vanilla_transformer.data.corpus import load_corpus


def write_corpus(pairs: list[tuple[str, str]], size: int, folder: Path) -> None:
    for side, language in enumerate(["src", "tgt"]):
        draw = random.Random(0).choice
        with (folder / f"train.{language}").open("w", encoding="utf-8") as file:
            file.writelines(f"{draw(pairs)[side]} {draw(pairs)[side]}\n" for _ in range(size))


def measure(folder: Path, output: Path) -> tuple[float, float]:
    """Seconds from the command's start to the end of its first update, and its peak resident GB."""
    command = [sys.executable, "-m", "vanilla_transformer", "train", "--data", folder, "--output", output]
    command += ["--source", "src", "--target", "tgt", "--preset", "tiny", "--vocab-size", "37000"]
    command += ["--steps", "20", "--beams", "1"]
    environment = os.environ | {"HF_DATASETS_CACHE": str(folder / "cache")}
    started, metrics = time.monotonic(), output / "metrics.jsonl"
    process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)
    while not (metrics.exists() and metrics.stat().st_size):  # with 20 steps, every update is logged
        if process.poll() is not None:
            sys.exit("train failed")
        time.sleep(0.05)
    seconds = time.monotonic() - started
    process.terminate()
    return seconds, os.wait4(process.pid, 0)[2].ru_maxrss * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", nargs="+", required=True)
    parser.add_argument("--source", required=True)
    parser.add_argument("--target", required=True)
    parser.add_argument("--pairs", type=int, nargs="+", default=[450_000, 4_500_000])
    args = parser.parse_args()
    corpora = [load_corpus(data, args.source, args.target) for data in args.data]
    pairs = [pair for corpus in corpora for split in corpus.splits.values() for pair in scan(split)]
    for size in args.pairs:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name) / "corpus"
            folder.mkdir()
            write_corpus(pairs, size, folder)
            for run in ("first", "cached"):
                seconds, memory = measure(folder, Path(name) / run)
                print(
                    f"{size:,} pairs, {run} run: first update at {seconds:.0f} s, peak {memory:.2f} GB",
                    flush=True,
                )
            tokens = sum(path.stat().st_size for path in folder.glob("cache/**/tokens.arrow"))
            print(f"{size:,} pairs: {tokens / 1e9:.2f} GB of memory-mapped tokens", flush=True)


if __name__ == "__main__":
    main()
