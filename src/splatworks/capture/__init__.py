"""Photos, videos and posed data sets. Nothing here imports torch."""
