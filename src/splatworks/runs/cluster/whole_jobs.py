"""A whole job as one unit."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from splatworks.runs.cluster import open_workers
from splatworks.runs.cluster.units import Unit
from splatworks.runs.folder import RunFolder


def job_unit[T](
    job: Callable[..., T], source: Path, output: Path, run: RunFolder, options: Mapping[str, Any]
) -> Unit[T]:
    """`job(source, output, **options)`, which a later attempt resumes."""
    return Unit(str(source), _attempt, own=(job, source, output, run, options, _marks(run)))


def on_one_worker[T](job: Callable[..., T], capture: str | Path, output: str | Path, cluster: str, **options: Any) -> T:
    """For a job that cannot be divided."""
    source, run = Path(capture), RunFolder(Path(output))
    with open_workers(cluster, options["device"], [source], run.path, most=1) as workers:
        return workers.result(job_unit(job, source, run.path, run, options))


def _attempt[T](
    job: Callable[..., T], source: Path, output: Path, run: RunFolder, options: Mapping[str, Any], before: set[int]
) -> T:
    # An attempt that was lost before it had started the run leaves an earlier run there, which must not be resumed.
    has_started = bool(_marks(run) - before)
    return job(source, output, **{**options, **({"resume": True, "overwrite": False} if has_started else {})})


def _marks(run: RunFolder) -> set[int]:
    """When the run last started and finished."""
    return {file.stat().st_mtime_ns for file in (run.start, run.report) if file.is_file()}
