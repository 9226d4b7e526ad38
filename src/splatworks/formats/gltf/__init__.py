"""glTF 2.0: its container, and splats as the points of KHR_gaussian_splatting."""
