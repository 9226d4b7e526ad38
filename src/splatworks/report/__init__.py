"""A run's two reports: report.json for programs and a self-contained report.html for people."""

from splatworks.report.page import Figure, write_report
from splatworks.report.plots import Plot

__all__ = ["Figure", "Plot", "write_report"]
