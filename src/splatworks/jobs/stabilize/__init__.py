"""StabiGS: film a shaky video's scene again, along a steady path."""

from splatworks.jobs.stabilize.job import Stabilized, stabilize

__all__ = ["Stabilized", "stabilize"]
