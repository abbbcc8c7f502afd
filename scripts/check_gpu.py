"""Check training and decoding on this machine's GPUs. docs/large-runs.md explains the rows.

    python scripts/check_gpu.py                    # every row, speeds first
    python scripts/check_gpu.py speed profile      # only these
    python scripts/check_gpu.py --cpu              # the same code on tiny shapes

Each row is printed as it ends. The exit status is 1 if one failed.
"""

import argparse
import logging
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from unittest import SkipTest
from xml.etree import ElementTree

import torch
from datasets import Dataset
from tqdm import tqdm
from transformers.utils.logging import disable_progress_bar

from vanilla_transformer import VanillaTransformerConfig
from vanilla_transformer.data.batches import target_tokens
from vanilla_transformer.data.cache import scan
from vanilla_transformer.data.corpus import load_corpus
from vanilla_transformer.data.sample import sample_splits
from vanilla_transformer.data.tokens import Pair, learn_vocabulary, tokenise
from vanilla_transformer.inference.metrics import score
from vanilla_transformer.runtime.processes import join_process_group
from vanilla_transformer.training.presets import PRESETS
from vanilla_transformer.training.record import versions
from vanilla_transformer.training.settings import Settings

ROOT = Path(__file__).resolve().parent.parent
sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("tests", "scripts/benchmarks")]
import decoding  # noqa: E402
import runs  # noqa: E402  The test suite's way to start, kill and read real runs
import training  # noqa: E402

RELEASED_MODEL = str(ROOT / "model_cards" / "multi30k-en-de")
PASSED, MEASURED, SKIPPED, FAILED = "passed", "measured", "skipped", "FAILED"
ROW_SECONDS = 235  # after which a row is stopped, and fails
WEIGHT_TOLERANCE = 1e-4  # between one process and several, in float32
LEAST_AGREEMENT = 70  # chrF. With another length penalty Marian reaches about 90; unrelated text gets 16.


@dataclass(frozen=True)
class Scale:
    """All that differs between a GPU's checks and a CPU's."""

    device: str
    run_flags: str  # of the runs that are killed
    run_steps: int
    timed: Settings
    timed_pairs: int  # in the corpus that the timed updates come from
    timed_updates: int  # in each turn
    matrix_side: int
    sentences: int  # to translate
    rounds: int


GPU = Scale(
    device="cuda",
    run_flags="--d-model 128 --d-ff 256 --encoder-layers 2 --decoder-layers 2 --batch-tokens 512",
    run_steps=120,
    timed=PRESETS["base"],
    timed_pairs=100_000,
    timed_updates=24,
    matrix_side=8192,
    sentences=1024,
    rounds=3,
)
CPU = Scale(
    device="cpu",
    run_flags="--learning-rate 0.03",
    run_steps=6,
    timed=Settings(
        d_model=16,
        d_ff=32,
        num_heads=2,
        encoder_layers=1,
        decoder_layers=1,
        vocab_size=1000,
        batch_tokens=256,
    ),
    timed_pairs=100,
    timed_updates=1,
    matrix_side=256,
    sentences=8,
    rounds=1,
)


class Outcome(NamedTuple):
    status: str
    summary: str  # for the table
    details: str = ""  # for below it


Check = Callable[[], Outcome]


def run_tests(tests: Path, device: str, folder: Path) -> Outcome:
    if not find_spec("pytest"):
        return Outcome(SKIPPED, "needs pytest")
    report = folder / "report.xml"
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", f"--junitxml={report}", str(tests)]
    environment = os.environ | ({"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {})
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    cases = list(ElementTree.parse(report).iter("testcase")) if report.exists() else []
    if done.returncode:
        causes = [
            f"{case.get('name')}: {problem.get('message')}".splitlines()[0]
            for case in cases
            for problem in [*case.iter("failure"), *case.iter("error")]
        ]
        summary = "; ".join(causes) or f"pytest ended with status {done.returncode}"
        return Outcome(FAILED, summary, done.stdout + done.stderr)
    skips = [skip.get("message", "") for case in cases for skip in case.iter("skipped")]
    passes = len(cases) - len(skips)
    counts = [f"{passes} passed"] if passes else []
    counts += [f"{skips.count(reason)} skipped ({reason})" for reason in sorted(set(skips))]
    return Outcome(PASSED if passes else SKIPPED, ", ".join(counts))


def train(
    output: Path, flags: str, processes: int = 1, killed_after: int | None = None, backend: str = ""
) -> str:
    """Run the `train` command in new processes, and return what they printed."""
    corpus = runs.write_corpus(output.with_name("corpus"), train=500, val=4)
    fault = (0, "update", killed_after, runs.SIGKILL) if killed_after else None
    argv = runs.command(corpus, output, flags, length="")
    codes, log = runs.launch(
        argv, output.with_suffix(".log"), processes, fault, partial(prepare_process, backend)
    )
    if codes != [-runs.SIGKILL if killed_after else 0] * processes:
        last_line = log.strip().rpartition("\n")[2]
        raise RuntimeError(f"The run '{output.name}' ended with status {codes}: {last_line}\n{log}")
    return log


def prepare_process(backend: str, _rank: int) -> None:
    """With a `backend`, every process takes the first GPU, and even a lone one forms a group."""
    if backend:
        alone = {
            "RANK": "0",
            "WORLD_SIZE": "1",
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(runs.free_port()),
        }
        os.environ.update(alone | runs.LOOPBACK | dict(os.environ) | {"LOCAL_RANK": "0"})
        torch.distributed.init_process_group(backend)
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a kill would leak
    # Some of a GPU's usual kernels add in no fixed order, so two runs would drift apart by themselves.
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True)


def weight_gap(first: Path, second: Path) -> float:
    ours, theirs = runs.weights(first), runs.weights(second)
    return torch.stack([(ours[name] - theirs[name]).abs().max() for name in ours]).max().item()


def kill_and_resume(scale: Scale, precision: str, folder: Path) -> Outcome:
    if (scale.device, precision) == ("cpu", "fp16"):
        return Outcome(SKIPPED, "fp16 needs a GPU")
    saved, killed = scale.run_steps // 2, scale.run_steps * 3 // 4
    flags = f"{scale.run_flags} --device {scale.device} --precision {precision} --steps {scale.run_steps}"
    flags += f" --save-every {saved} --average 2"  # an average, so never the best weights of before the kill
    whole, resumed = folder / "whole", folder / "resumed"
    train(whole, flags)
    train(resumed, flags, killed_after=killed)
    log = train(resumed, flags)
    if f"Resuming after update {saved}." not in log:  # starting again would give the same weights too
        return Outcome(FAILED, f"The run did not resume from its checkpoint at update {saved}", log)
    if not runs.same_bytes(whole, resumed):
        gap = weight_gap(whole, resumed)
        return Outcome(FAILED, f"Weights differ from an uninterrupted run's by up to {gap:.1e}")
    first, *_, last = runs.metric(whole, "loss").values()
    losses = f"loss {first:.2f} to {last:.2f}"
    if last > 0.9 * first:  # as when fp16 skips every update
        return Outcome(FAILED, f"The model did not learn: {losses}")
    return Outcome(PASSED, f"Killed at update {killed} of {scale.run_steps}; the same weights; {losses}")


def many_make_the_updates_of_one(
    device: str, processes: int, folder: Path, backend: str = "", more_flags: str = "", bf16: bool = False
) -> Outcome:
    """Without a `backend`, each process has a GPU of its own."""
    if processes < 2 and not backend:
        return Outcome(SKIPPED, "needs two GPUs")
    if device == "cpu" and (backend == "nccl" or more_flags):
        return Outcome(SKIPPED, "needs a GPU")
    # With so large an ε, Adam neither hides a gradient of the wrong size nor magnifies rounding.
    flags = f"--device {device} --precision no --dropout 0 --optimizer adam --adam-epsilon 1e-3 --clip-norm 0"
    flags += f" --steps 5 --batch-tokens {64 * processes} --average 2"
    # In bf16, both runs take the same kernels, so that they differ only by the rounding of the exchange.
    flags, limit = (
        (f"{flags} --precision bf16 {more_flags}", 10 * WEIGHT_TOLERANCE)
        if bf16
        else (flags, WEIGHT_TOLERANCE)
    )
    train(folder / "one", flags)
    log = train(folder / "many", f"{flags} {more_flags}", processes, backend=backend)
    if "--compile" in more_flags and "replayed as CUDA graphs" not in log:
        return Outcome(FAILED, "No CUDA graph was used", log)
    if (joined := runs.record(folder / "many")["processes"]) != processes:
        return Outcome(FAILED, f"Only {joined} of {processes} processes trained together")
    gap = weight_gap(folder / "one", folder / "many")
    summary = f"In a group of {processes}, weights differ by up to {gap:.1e} (limit {limit:.0e})"
    return Outcome(PASSED if gap <= limit else FAILED, summary)


def lengthened_sample(count: int) -> list[tuple[str, str]]:
    """Pairs of one to six sentences each, which makes them about as long as WMT's."""
    pairs, rng = sample_splits()["train"], random.Random(0)
    groups = (rng.sample(pairs, rng.randint(1, 6)) for _ in range(count))
    return [(" ".join(en for en, _ in group), " ".join(de for _, de in group)) for group in groups]


def timed_batches(scale: Scale, args: argparse.Namespace) -> list[list[Pair]]:
    if args.data:
        whole = load_corpus(args.data, args.source, args.target).training_splits()[0]
        rows = list(islice(scan(whole), 0, None, max(1, len(whole) // scale.timed_pairs)))
    else:
        rows = lengthened_sample(scale.timed_pairs)
    texts = Dataset.from_list([{"source": source, "target": target} for source, target in rows])
    pairs = tokenise(texts, learn_vocabulary(texts, size=scale.timed.vocab_size))
    size = scale.timed.batch_tokens
    return training.sorted_batches(pairs, size, scale.timed_updates * size)


def training_speed(scale: Scale, args: argparse.Namespace, compile: bool) -> Outcome:
    if compile and scale.device == "cpu":
        return Outcome(SKIPPED, "compiling takes minutes on a CPU")
    batches = timed_batches(scale, args)
    with join_process_group("bf16" if scale.device == "cuda" else "no", scale.device, compile) as group:
        results, loop = training.race_marian(scale.timed, batches, scale.matrix_side, group, scale.rounds)
        counts = training.count_operations(loop, batches[0])
    ours, marian, ideal = (results[x].speed for x in (training.OURS, training.MARIAN, training.MATRIX_RATE))
    teraflops = ideal * training.linear_operations(scale.timed, batches) / 1e12
    tokens, pairs = sum(map(target_tokens, batches)), sum(map(len, batches))
    minutes = 100_000 * tokens / len(batches) / ours / 60
    return Outcome(
        MEASURED,
        f"{ours:,.0f} target tokens/s, {ours / marian:.2f} × Marian's {marian:,.0f}; "
        f"{ours / ideal:.0%} of the matrix rate ({teraflops:,.2f} TFLOP/s); "
        f"100,000 updates in {minutes:,.0f} minutes; {counts} "
        f"(targets of {tokens / pairs:.0f} tokens, {tokens / len(batches):,.0f} an update)",
    )


def profile_an_update(scale: Scale, args: argparse.Namespace) -> Outcome:
    batches, gpu = timed_batches(scale, args), scale.device == "cuda"
    batch = sorted(batches, key=len)[len(batches) // 2]  # of the median length
    with join_process_group("bf16" if gpu else "no", scale.device) as group:
        update = training.over([batch], training.our_loop(scale.timed, group))
        for _ in range(3):
            update()
        with torch.profiler.profile() as profiler:
            update()  # it ends by reading the loss, so the GPU has finished
    order = "self_device_time_total" if gpu else "self_cpu_time_total"
    return Outcome(MEASURED, "On standard error", profiler.key_averages().table(sort_by=order, row_limit=30))


def race_decoders(scale: Scale, racers: dict[str, decoding.Translate], sentences: list[str]) -> str:
    results = decoding.race(racers, sentences, [len(sentences)], scale.device, scale.rounds)
    ours, marian = results[decoding.OURS].speed, results[decoding.MARIAN].speed
    return f"{ours:,.0f} sentences/s, {ours / marian:.2f} × Marian's {marian:,.0f}"


def trained_decoding(scale: Scale) -> Outcome:
    sources = [source for source, _ in sample_splits()["train"][: scale.sentences]]
    racers = decoding.contenders(RELEASED_MODEL, scale.device)
    ours, marian = (racers[name](sources, len(sources)) for name in (decoding.OURS, decoding.MARIAN))
    chrf = score(ours, marian, "de")["chrf"]
    agreement = f"chrF {chrf:.1f} against Marian's translations (least {LEAST_AGREEMENT})"
    if chrf < LEAST_AGREEMENT:
        return Outcome(FAILED, agreement)
    return Outcome(PASSED, f"{agreement}; {race_decoders(scale, racers, sources)}")


def untrained_decoding(scale: Scale, folder: Path) -> Outcome:
    config = VanillaTransformerConfig(**scale.timed.shape(), vocab_size=scale.timed.vocab_size)
    decoding.save_untrained(config, RELEASED_MODEL, str(folder))
    texts = [source for source, _ in sample_splits()["train"]]
    sources = decoding.forty_tokens_each(RELEASED_MODEL, texts, scale.sentences // 8)
    return Outcome(MEASURED, race_decoders(scale, decoding.contenders(str(folder), scale.device), sources))


def be_quiet() -> None:
    logging.disable(logging.WARNING)  # untrained weights reach the length limit in every sentence
    disable_progress_bar()


def in_own_process(check: Callable[..., Outcome], *arguments: object) -> Outcome:
    """A CUDA error spoils its process for good, and memory that one check holds would be lost to the next."""
    with ProcessPoolExecutor(1, runs.FORK, be_quiet) as pool:
        worker = pool.submit(os.getpid).result()
        try:
            return pool.submit(check, *arguments).result()
        except OutOfTime:
            os.kill(worker, signal.SIGKILL)
            raise


def list_checks(args: argparse.Namespace, scratch: Path) -> dict[str, Check]:
    def folder() -> Path:
        return Path(tempfile.mkdtemp(dir=scratch))

    scale, processes = (CPU, 2) if args.cpu else (GPU, torch.cuda.device_count())
    against_one = partial(many_make_the_updates_of_one, scale.device)
    return {
        "speed": partial(in_own_process, training_speed, scale, args, False),
        "compiled": partial(in_own_process, training_speed, scale, args, True),
        "decoding": partial(in_own_process, trained_decoding, scale),
        "base-decoding": partial(in_own_process, untrained_decoding, scale, folder()),
        "profile": partial(in_own_process, profile_an_update, scale, args),
        "tests": partial(run_tests, ROOT / "tests" / "test_gpu.py", scale.device, folder()),
        "bf16-resume": partial(kill_and_resume, scale, "bf16", folder()),
        "fp16-resume": partial(kill_and_resume, scale, "fp16", folder()),
        "nccl": partial(against_one, 1, folder(), "nccl"),
        "nccl-bf16": partial(against_one, 1, folder(), "nccl", bf16=True),
        "nccl-graphs": partial(against_one, 1, folder(), "nccl", "--compile", bf16=True),
        "gloo": partial(against_one, 2, folder(), "gloo"),
        "gloo-graphs": partial(against_one, 2, folder(), "gloo", "--compile"),
        "devices": partial(against_one, processes, folder()),
    }


class OutOfTime(Exception):
    pass


def attempt(check: Check) -> Outcome:
    def stop(*_: object) -> None:
        raise OutOfTime(f"It was stopped after {ROW_SECONDS} seconds.")

    before = signal.signal(signal.SIGALRM, stop)
    signal.alarm(ROW_SECONDS)
    try:
        return check()
    except SkipTest as skip:  # from `runs.launch`, on a platform that lacks what it needs
        return Outcome(SKIPPED, str(skip))
    except Exception as error:
        return Outcome(FAILED, f"{type(error).__name__}: {error}".splitlines()[0], traceback.format_exc())
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, before)


def run_checks(checks: dict[str, Check]) -> int:
    """Print the table, a row at a time, and return the exit status. Details go to standard error."""
    print("| Row | Status | Result | Seconds |\n|---|---|---|---:|", flush=True)
    statuses = []
    for name, check in checks.items():
        started = time.monotonic()
        status, summary, details = attempt(check)
        statuses.append(status)
        cell = summary.replace("|", r"\|")
        print(f"| {name} | {status} | {cell} | {time.monotonic() - started:.0f} |", flush=True)
        if details:
            print(f"\n{name}:\n{details}\n", file=sys.stderr, flush=True)
    return int(FAILED in statuses)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cpu", action="store_true", help="try this script without a GPU")
    parser.add_argument("rows", nargs="*", metavar="ROW", help="the rows to run (default: all)")
    parser.add_argument("--data", help="time training on this corpus, in place of the lengthened sample")
    parser.add_argument("--source", default="en")
    parser.add_argument("--target", default="de")
    args = parser.parse_args(argv)
    if not (args.cpu or torch.cuda.is_available()):
        parser.error("PyTorch finds no CUDA GPU here. --cpu tries the script without one.")
    hardware = "CPU" if args.cpu else f"{torch.cuda.device_count()} × {torch.cuda.get_device_name()}"
    print(", ".join([hardware, *(f"{name} {number}" for name, number in versions().items())]), end="\n\n")
    with tempfile.TemporaryDirectory() as scratch:
        checks = list_checks(args, Path(scratch))
        if unknown := [name for name in args.rows if name not in checks]:
            parser.error(f"There is no row {unknown[0]}. The rows are: {', '.join(checks)}.")
        return run_checks({name: checks[name] for name in args.rows or checks})


if __name__ == "__main__":
    sys.exit(main())
