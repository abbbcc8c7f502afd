"""Text to segments, and back. Nothing here knows the model."""
