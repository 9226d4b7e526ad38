"""A turntable capture to the object alone, after S2GS."""

from splatworks.jobs.scan.job import Scan, scan

__all__ = ["Scan", "scan"]
