"""From a corpus to a trained model. `run.py` has the outline, and `loop.py` the loop."""
