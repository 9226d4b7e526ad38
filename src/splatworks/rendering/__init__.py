"""Drawing splats, with gradients."""
