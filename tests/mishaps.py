"""What happens to a process that `runs.launch` starts. It must be able to import them."""

import ctypes
import os
import signal
import sys
import threading
import time

import torch

from vanilla_transformer.training import back_translation, fit
from vanilla_transformer.training.loop import Updater


def stall_in_native_code(_rank):
    def stall(*_):
        # Another thread gets the signal, and this one sleeps on.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGTERM]).start()
        ctypes.CDLL(None).sleep(600)

    fit.learn_vocabulary = stall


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


def use_two_threads(_rank):
    torch.set_num_threads(2)


def always_keep_back_translation(_rank):
    """So that the saved weights depend on every stage, however little the stages learn."""
    back_translation.no_worse_than = lambda _before, after, _scorer: after


def use_a_missing_interface(_rank):
    os.environ["GLOO_SOCKET_IFNAME"] = "nosuch0"


def work_on_own_machine(base, rank):
    os.chdir(base / str(rank))


def translate_in_a_fork(translator, source, target):
    translator.translate([source])
    if child := os.fork():
        os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    os._exit(translator.translate([source]) != [target])
