"""Training: the compiled step, and `fit` around it."""
