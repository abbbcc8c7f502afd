"""Files as units of text to translate, and back. Nothing here knows the model."""
