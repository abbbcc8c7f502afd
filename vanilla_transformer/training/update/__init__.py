"""The loss, and the methods that make it cheaper."""
