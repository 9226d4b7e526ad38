"""`splatworks batch`."""

from argparse import SUPPRESS, ArgumentParser
from typing import Any

from splatworks.cli.commands import reconstruct, scan, stabilize, stream

SUMMARY = "Run one job on many captures, here or on a cluster."
_JOBS = {"reconstruct": reconstruct, "scan": scan, "stream": stream, "stabilize": stabilize}


def add_arguments(parser: ArgumentParser) -> None:
    jobs = parser.add_subparsers(dest="job", required=True, metavar="JOB")
    for name, module in _JOBS.items():
        job = jobs.add_parser(
            name, help=module.SUMMARY, description=module.SUMMARY, argument_default=SUPPRESS, allow_abbrev=False
        )
        job.add_argument("captures", metavar="INPUT", nargs="+", help=f"each as for `{name}`")
        job.add_argument("-o", "--output", metavar="DIR", required=True, help="gets each one's result, under its name")
        module.add_options(job)
        job.add_argument("--json", action="store_true", help="print the results as JSON")
        job.add_argument("-q", "--quiet", action="store_true", help="print no progress")


def describe(result: Any) -> list[str]:
    lines = []
    for capture, each in result.results.items():
        lines += [capture, *(f"  {line}" for line in _JOBS[result.job].describe(each))]
    return lines
