"""PlayCanvas's SOG: a meta.json and lossless WebP pictures with a pixel for each splat, loose or in a zip file."""
