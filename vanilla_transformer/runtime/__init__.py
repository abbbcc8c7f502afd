"""Devices, processes, files and the console. Nothing here knows the model."""

__version__ = "0.3.0"
