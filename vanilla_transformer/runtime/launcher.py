"""What a launcher asks of this process. Each of its settings is obeyed, or refused by name."""

import os
from argparse import Namespace
from pathlib import Path
from typing import Any

import psutil
from accelerate.utils import get_cpu_distributed_information, parse_flag_from_env

from ..errors import UserError

# The variables by which `accelerate launch` asks for a model that is split among the processes
SHARDING = {
    "FSDP": "ACCELERATE_USE_FSDP",
    "DeepSpeed": "ACCELERATE_USE_DEEPSPEED",
    "Megatron-LM": "ACCELERATE_USE_MEGATRON_LM",
    "a `parallelism_config`": "ACCELERATE_USE_PARALLELISM_CONFIG",
}


def launchers_precision() -> str | None:
    """The mixed precision of `accelerate launch`, or None if the user left it open.

    The launcher passes "no" both when the user chose it and when they chose nothing. Only its own command
    line and config file tell the two apart.
    """
    value = os.environ.get("ACCELERATE_MIXED_PRECISION", "").lower() or None
    if value == "no" and (arguments := _launch_arguments()) and not _given(arguments, "mixed_precision"):
        return None
    return value


def check_launcher() -> None:
    for name, variable in SHARDING.items():
        if parse_flag_from_env(variable):
            raise UserError(
                f"The launcher is set up for {name}, but each process here holds the whole model. Launch "
                "with `accelerate launch --multi_gpu` and a config without it, or with `torchrun`."
            )
    if (
        not is_launched()
        and "ACCELERATE_MIXED_PRECISION" in os.environ
        and (arguments := _launch_arguments())
    ):
        wanted = _given(arguments, "num_processes") or 1
        if wanted > 1:
            raise UserError(
                f"The launcher's num_processes is {wanted}, but it started one process. On GPUs, add "
                f"--multi_gpu. On a CPU, launch with `torchrun --nproc_per_node {wanted}`."
            )


def is_launched() -> bool:
    """Whether this is one of a group of processes, from `accelerate launch`, `torchrun` or `mpirun`."""
    return "LOCAL_RANK" in os.environ or get_cpu_distributed_information().world_size > 1


def adopt_mpi_variables() -> None:
    """Set the variables that PyTorch reads from those that `mpirun` sets."""
    if "LOCAL_RANK" in os.environ:
        return
    place = get_cpu_distributed_information()
    if "MASTER_ADDR" not in os.environ and place.local_world_size != place.world_size:
        raise UserError(
            "Under mpirun on several machines, set MASTER_ADDR to the first one's address, and MASTER_PORT "
            "to a free port there, as in `mpirun -x MASTER_ADDR=... -x MASTER_PORT=29500`."
        )
    defaults = {name.upper(): str(value) for name, value in vars(place).items()}
    for name, value in (defaults | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}).items():
        os.environ.setdefault(name, value)


def _launch_arguments() -> Namespace | None:
    """Those of the `accelerate launch` that started this process, if one did."""
    from accelerate.commands.launch import launch_command_parser

    for process in psutil.Process().parents():
        try:
            words = process.cmdline()
        except psutil.Error:
            return None
        names = [Path(word).name.removesuffix(".exe") for word in words]
        for at, name in enumerate(names[:3]):
            if name in ("accelerate-launch", "accelerate.commands.launch"):
                return launch_command_parser().parse_args(words[at + 1 :])
            if (
                name in ("accelerate", "accelerate.commands.accelerate_cli")
                and "launch" in names[at + 1 : at + 2]
            ):
                return launch_command_parser().parse_args(words[at + 2 :])
    return None


def _given(arguments: Namespace, setting: str) -> Any:
    """A flag's value, or else that in the config file which the launcher read."""
    from accelerate.commands.config import default_config_file, load_config_from_file

    if (value := getattr(arguments, setting)) is not None:
        return value
    if arguments.config_file or (os.path.isfile(default_config_file) and not arguments.cpu):
        return getattr(load_config_from_file(arguments.config_file), setting, None)
    return None
