"""Starting from a trained model, the parent, without losing what it knows."""
