"""The host's time for one process's update of `base` among eight, with the device's work taken out.

It needs no GPU. The model has `base`'s layers, and so its tensors and operations, at a width of 16. The pairs
are about as long as WMT's. A graph's replay does nothing, and collectives go to a group of one over gloo.
Without graphs, every batch is cut down to one short pair. What a GPU's driver adds to a launch is missing.
"""

import statistics
import tempfile
import time
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pyarrow as pa
import torch
from torch import distributed

from vanilla_transformer import VanillaTransformerConfig, VanillaTransformerForConditionalGeneration
from vanilla_transformer.data.batches import BatchSampler, collate
from vanilla_transformer.data.tokens import TokenPairs
from vanilla_transformer.runtime.processes import ProcessGroup
from vanilla_transformer.training import packing
from vanilla_transformer.training.compiling import CudaGraphs
from vanilla_transformer.training.loop import Updater
from vanilla_transformer.training.packing import pack
from vanilla_transformer.training.presets import PRESETS, resolve
from vanilla_transformer.training.shares import shares_ahead

PROCESSES, WORDS = 8, 100
MICRO_BATCH_TOKENS = 40_000  # about the default on an H100


def random_pairs(count: int) -> TokenPairs:
    random = np.random.default_rng(0)
    sources = random.gamma(3, 9, count).astype(int) + 2
    targets = (sources * random.uniform(0.8, 1.25, count)).astype(int) + 1
    sides = [
        pa.ListArray.from_arrays(np.r_[0, lengths.cumsum()], random.integers(4, WORDS, lengths.sum()))
        for lengths in (sources, targets)
    ]
    return TokenPairs([pa.record_batch(sides, ["source", "target"])], 256)


def milliseconds(with_graphs: bool, updates: int) -> float:
    """The median for an update of the loop, while the thread that prepares the next runs beside it."""
    settings = resolve(replace(PRESETS["base"], d_model=16, d_ff=16), updates, updates)
    config = VanillaTransformerConfig(**settings.shape(), vocab_size=WORDS)
    group = ProcessGroup(torch.device("cpu"), "no", 0, PROCESSES, distributed.group.WORLD, with_graphs)
    updater = Updater(VanillaTransformerForConditionalGeneration(config), settings, group, MICRO_BATCH_TOKENS)
    updater.graphs = CudaGraphs(updater) if with_graphs else None
    data = SimpleNamespace(
        sampler=BatchSampler(random_pairs(200_000), settings.batch_tokens), augmentation=None
    )
    short, moments = collate([(np.array([5, 3]),) * 2], 2, group.device), []
    with (
        mock.patch.object(CudaGraphs, "_record", lambda *_: lambda: None),
        mock.patch.object(packing, "pack", lambda *arguments: pack(*arguments[:-1], few_shapes=True)),
        shares_ahead(data, updater, 0) as shares,
    ):
        agreed = group.start_max(0, 0)
        for step, share in zip(range(updates), shares, strict=False):
            share.batches = share.batches if with_graphs else [short]
            updater.update(share, step, 1e-4)
            earlier, agreed = agreed, group.start_max(time.monotonic(), 0)
            earlier()
            moments.append(time.perf_counter())
    if with_graphs:
        print(f"{updates:,} updates needed {len(updater.graphs.recordings)} graphs.")
    return 1000 * statistics.median(np.diff(moments))


def main(updates: int = 1000) -> None:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        distributed.init_process_group("gloo", f"file://{folder}/store", rank=0, world_size=1)
        print(f"With CUDA graphs (--compile): {milliseconds(True, updates):.1f} ms")
        print(f"Without: {milliseconds(False, updates):.1f} ms")
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
