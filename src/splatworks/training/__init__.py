"""The training loop that every job shares, and the plain Gaussian model."""
