"""Which device to compute on."""

import torch

from ..errors import UserError


def choose_device(wanted: str | torch.device | None = None) -> torch.device:
    """The device that was asked for, or else a GPU if there is one."""
    gpu = torch.accelerator.current_accelerator(check_available=True)
    device = torch.device(wanted or gpu or "cpu")
    if device.type != "cpu" and (gpu is None or gpu.type != device.type):
        raise UserError(f"{wanted} was asked for, but PyTorch finds no such device here.")
    return device
