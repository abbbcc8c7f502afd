"""One update of the weights: the loss, its gradient, and the methods that make either cheaper or better."""
