"""The training loop, its state and checkpoints, and the metrics and validation along the way."""
