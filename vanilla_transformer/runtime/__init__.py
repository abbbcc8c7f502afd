"""Devices, threads, processes and atomic files. Nothing here knows the model."""
