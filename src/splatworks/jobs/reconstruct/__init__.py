"""Photos, a video or a posed data set to a scene."""

from splatworks.jobs.reconstruct.job import Reconstruction, demo, reconstruct

__all__ = ["Reconstruction", "demo", "reconstruct"]
