"""What can be shown: files and run folders, streams, steady videos, and jobs in training."""
