"""What a test's other processes run first, to show how they make their updates. See `runs.launch`."""

import threading

from torch import distributed

from vanilla_transformer.data.tokens import TokenPairs
from vanilla_transformer.training import compiling, packing
from vanilla_transformer.training.loop import Updater


def replay_graphs_on_the_cpu(_rank):
    """All of `CudaGraphs` but the recording: a replay runs the operations again, on the same tensors."""
    real, pack = Updater.__init__, packing.pack

    def with_graphs(self, *arguments):
        real(self, *arguments)
        assert self.packs and compiling.fits_in_a_graph(self)
        self.graphs = compiling.CudaGraphs(self)

    def record(_self, run):
        print("Recorded a graph")
        return run

    Updater.__init__, compiling.CudaGraphs._record = with_graphs, record
    packing.pack = lambda *arguments: pack(*arguments[:-1], few_shapes=True)
    compiling.compiled = lambda function, _options: function


def print_reads_and_waits(rank):
    """Before each update, print the pairs that were read and the collectives that blocked since the last."""
    events, update, read = [], Updater.update, TokenPairs.__getitem__

    def watched(name, real):
        def collective(*args, **kwargs):
            events.extend([] if kwargs.get("async_op") else [name])
            return real(*args, **kwargs)

        return collective

    def reading(self, row):
        print(f"read {rank} {threading.current_thread() is threading.main_thread()}\n", end="")
        return read(self, row)

    def updating(self, pairs, step, *rest):
        print(f"update {rank} {step} {len(pairs)} {len(events)}\n", end="")
        events.clear()
        return update(self, pairs, step, *rest)

    for name in (
        "all_reduce",
        "all_gather",
        "all_gather_object",
        "barrier",
        "broadcast",
        "broadcast_object_list",
    ):
        setattr(distributed, name, watched(name, getattr(distributed, name)))
    Updater.update, TokenPairs.__getitem__ = updating, reading


def in_small_chunks(_rank):
    from vanilla_transformer.training import distillation

    distillation.CHUNK = 16
