"""From one splat file to another, which docs/converting.md describes."""

from splatworks.jobs.convert.job import Converted, convert

__all__ = ["Converted", "convert"]
