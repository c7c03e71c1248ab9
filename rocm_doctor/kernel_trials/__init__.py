"""`kernels`: try a model's operations, and search for cures."""
