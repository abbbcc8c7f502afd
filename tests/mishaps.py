"""Things that go wrong in a process that `runs.launch` starts. It must be able to import them."""

import ctypes
import os
import signal
import sys
import threading
import time

import torch

from vanilla_transformer.training import start
from vanilla_transformer.training.update.updates import Updater


def stall_in_native_code(_rank):
    def stall(*_):
        signal.pthread_sigmask(
            signal.SIG_BLOCK, [signal.SIGTERM]
        )  # another thread gets it; this one sleeps on
        threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGTERM]).start()
        ctypes.CDLL(None).sleep(600)

    start.learn_vocabulary = stall


def lose_standard_error(how, _rank):
    reader, writer = os.pipe()
    os.close(reader)
    sys.stderr = open(writer, "w") if how == "pipe" else None  # noqa: SIM115


def run_out_of_memory(rank):
    def fail(*_):
        raise torch.OutOfMemoryError

    torch.distributed.destroy_process_group = lambda *_: time.sleep(600)  # as NCCL's would
    if rank == 1:
        Updater.update = fail


def use_a_missing_interface(_rank):
    os.environ["GLOO_SOCKET_IFNAME"] = "nosuch0"


def work_on_own_machine(base, rank):
    os.chdir(base / str(rank))


def translate_in_a_fork(translator, source, target):
    translator.translate([source])
    if child := os.fork():
        os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    os._exit(translator.translate([source]) != [target])
