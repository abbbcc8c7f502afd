"""The engine that runs a model in PyTorch, and its beam search."""
