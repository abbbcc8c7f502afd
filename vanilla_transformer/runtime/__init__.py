"""Devices, threads, processes and atomic files. Nothing here knows the model."""

__version__ = "0.3.0"
