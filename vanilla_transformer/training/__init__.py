"""From a corpus to a trained model. Start at `api.py`, then read `fit.py` and the loop."""
