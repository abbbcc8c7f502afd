"""From a corpus to a trained model. Start at `api.py`, then read `fit.py`, `loop.py` and `finish.py`."""
