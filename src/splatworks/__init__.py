"""Real captures to 3D Gaussian splats."""

__version__ = "0.1.0"
