"""What the benchmarks share: taking turns, and reading the clock and the memory."""

import argparse
import ctypes
import math
import re
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch

Work = Callable[[], float]  # does some work, and returns how much: tokens, sentences or operations


class Result(NamedTuple):
    speed: float  # amount a second
    batch_size: int
    megabytes: float


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", required=True)
    parser.add_argument("--source", default="en")
    parser.add_argument("--target", default="de")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="float32 or bf16, in turn")
    parser.add_argument("--rounds", type=int, default=3)
    return parser


def compare(
    contenders: dict[str, dict[int, Work]], device: str, rounds: int, short: bool = False
) -> dict[str, Result]:
    """Each contender's median speed, at the batch size that suits it best.

    A first round warms up and reads the memory. In each later round, every contender has a turn at each size.
    A `short` turn is run twice and timed the second time, so it does not pay for memory that another freed.
    """
    turns = {(name, size): work for name, sizes in contenders.items() for size, work in sizes.items()}
    memory = {turn: peak_megabytes(work, device) for turn, work in turns.items()}

    def take_turn(work: Work) -> float:
        if short:
            work()
        return speed(work, device)

    speeds = [{turn: take_turn(work) for turn, work in turns.items()} for _ in range(rounds)]

    def result(name: str, size: int) -> Result:
        return Result(statistics.median(each[name, size] for each in speeds), size, memory[name, size])

    return {name: max(result(name, size) for size in sizes) for name, sizes in contenders.items()}


def report(title: str, unit: str, results: dict[str, Result]) -> None:
    """A table, with how many times faster the first contender is than each."""
    first = next(iter(results.values()))
    print(f"\n{title}\n\n| | {unit} | Ratio | Batch | Peak MB |\n|---|---|---|---|---|")
    for name, (value, size, memory) in results.items():
        print(f"| {name} | {value:,.1f} | {first.speed / value:.2f} | {size} | {memory:,.0f} |", flush=True)


def speed(work: Work, device: str) -> float:
    torch.get_device_module(device).synchronize()
    started = time.perf_counter()
    amount = work()
    torch.get_device_module(device).synchronize()
    return amount / (time.perf_counter() - started)


def peak_megabytes(work: Work, device: str) -> float:
    """The most memory that the work needs, beyond what was in use before. On a CPU, it needs Linux."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    if sys.platform != "linux":
        work()
        return math.nan
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = _high_water_mark()
    work()
    return (_high_water_mark() - before) / 1e6


def _high_water_mark() -> int:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024
