"""One sentence's way through a real model, as named tensors and as a page."""

from .trace import Trace
from .tracing import explain

__all__ = ["Trace", "explain"]
