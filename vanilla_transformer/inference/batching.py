"""Until its users import these from pytorch.engine."""

from .pytorch.engine import default_batch_size, in_batches

__all__ = ["default_batch_size", "in_batches"]
