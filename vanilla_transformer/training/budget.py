"""To be deleted: import `resolve` from `presets`."""

from .presets import resolve as settle

__all__ = ["settle"]
