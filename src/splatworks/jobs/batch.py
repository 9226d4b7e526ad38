"""One job on many captures, each with a run of its own."""

import inspect
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import splatworks
from splatworks.capture.names import folded
from splatworks.errors import SplatworksError, file_errors
from splatworks.progress import log
from splatworks.runs.cluster import Unit, Workers, open_workers
from splatworks.runs.cluster.whole_jobs import job_unit
from splatworks.runs.folder import RunFolder

JOBS = "reconstruct", "scan", "stream", "stabilize"
_DIVISIBLE = "stream", "stabilize"
_DIVIDE_AT = 4  # workers for each capture, from which it pays to take them in turn, though some stages use only one
_KEPT_SUFFIXES = ".mp4", ".mov", ".m4v", ".mkv", ".webm"  # other videos become .mp4


@dataclass(frozen=True)
class Batch:
    """By capture, as it was given: the job's result for those that worked, and the message for those that did not."""

    job: str
    folder: Path
    results: dict[str, Any]
    errors: dict[str, str]


class BatchError(SplatworksError):
    """Some captures failed. `batch` has the results of the others."""

    def __init__(self, batch: Batch) -> None:
        lines = [f"{len(batch.errors)} of {len(batch.errors) + len(batch.results)} captures failed."]
        if batch.results:
            lines[0] += f" The others are in {batch.folder}, and --resume keeps them."
        super().__init__("\n  ".join([*lines, *(f"{capture}: {error}" for capture, error in batch.errors.items())]))
        self.batch = batch


@file_errors()
def batch(
    job: str, captures: Iterable[str | Path], output: str | Path, *, cluster: str | None = None, **options: Any
) -> Batch:
    """Run a job on each capture, into `output/<its name>`. If any fail, a BatchError comes after all the others.

    Args:
        job: "reconstruct", "scan", "stream" or "stabilize".
        cluster: the address of a Ray cluster, as HOST:PORT or "auto". By default they run here, one after another.
        options: the job's own, for every capture.
    """
    if job not in JOBS:
        raise SplatworksError(f"There is no job {job!r}. Choose {', '.join(JOBS)}.")
    function, folder = getattr(splatworks, job), Path(output)
    inspect.signature(function).bind(folder, folder, **options)
    if folder.exists() and not folder.is_dir():
        raise SplatworksError(f"{folder} is a file. Give a folder for the outputs.")
    given = [captures] if isinstance(captures, str | Path) else captures
    # A pattern such as * matches the output too, once that exists.
    sources = {str(capture): Path(capture) for capture in given if Path(capture).resolve() != folder.resolve()}
    if not sources:
        raise SplatworksError(f"There are no captures to {job}. Give at least one besides the output, {folder}.")
    names = _names(list(sources.values()))

    inputs = [*sources.values(), *([Path(options["mask"])] if options.get("mask") else [])]
    results, errors = dict[str, Any](), dict[str, str]()
    divides = job in _DIVISIBLE
    most = None if divides else len(sources)
    with open_workers(cluster, options.get("device", "auto"), inputs, folder, most=most) as workers:
        if divides and cluster and (len(sources) == 1 or workers.count >= _DIVIDE_AT * len(sources)):
            workers, options = Workers(), options | {"cluster": "auto"}
        units = {
            _unit(job, source, folder, name, options): capture
            for (capture, source), name in zip(sources.items(), names, strict=True)
        }
        with closing(workers.outcomes(units)) as outcomes:
            for done, (unit, outcome) in enumerate(outcomes, 1):
                try:
                    results[units[unit]] = outcome()
                    log.info("%s is finished (%d of %d).", unit.title, done, len(units))
                except Exception as error:  # even a fault of ours with one capture must not cost the others
                    errors[units[unit]] = message = _message(error)
                    log.warning("%s failed (%d of %d). %s", unit.title, done, len(units), message)
    result = Batch(job, folder, *({key: each[key] for key in sources if key in each} for each in (results, errors)))
    if errors:
        raise BatchError(result)
    return result


def _names(sources: list[Path]) -> list[str]:
    """Their own. Those that would share one, as in shelf/*/photos, also get the folders in which they differ."""
    paths = [Path(os.path.normpath(source.absolute())) for source in sources]
    paths = [path.with_suffix("") if path.is_file() else path for path in paths]
    names = []
    for path in paths:
        namesakes = [other.parent for other in paths if folded(other.name) == folded(path.name)]
        names.append("-".join(path.relative_to(os.path.commonpath(namesakes)).parts))
    name, times = Counter(map(folded, names)).most_common(1)[0]
    if times > 1:
        clashing = [str(source) for source, own in zip(sources, names, strict=True) if folded(own) == name]
        raise SplatworksError(f"{' and '.join(clashing)} would have the same output. Rename one, or leave it out.")
    return names


def _unit(job: str, source: Path, folder: Path, name: str, options: dict[str, Any]) -> Unit[Any]:
    output = run = folder / name
    if job == "stabilize":
        suffix = source.suffix if source.suffix.lower() in _KEPT_SUFFIXES else ".mp4"
        output, run = folder / f"{name}{suffix}", folder / f"{name}.run"
    unit = job_unit(getattr(splatworks, job), source, output, RunFolder(run), options)
    return replace(unit, work=_under_name, own=(name, unit.do))


def _under_name(name: str, work: Callable[[], Any]) -> Any:
    """Do the work, with the capture's name before all that it says."""

    def named(record: logging.LogRecord) -> bool:
        record.msg, record.args = f"{name}: {record.getMessage()}", ()
        if progress := getattr(record, "progress", None):
            record.progress = f"{name}: {progress[0]}", *progress[1:]
        return True

    log.addFilter(named)
    try:
        return work()
    finally:
        log.removeFilter(named)


def _message(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "It ran out of memory. Try a larger --downscale or a smaller --max-splats."
    if isinstance(error, SplatworksError):
        return str(error)
    return f"{type(error).__name__}: {error}. Please report this; running it alone shows where it happened."
