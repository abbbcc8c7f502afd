"""From a corpus to a trained model. Start at `api.py`, whose `train` and `_fit` have the outline."""
