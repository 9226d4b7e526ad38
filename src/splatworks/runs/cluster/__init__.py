"""Where a job's units of work run: in this process, or on a Ray cluster. Only the latter imports Ray."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from splatworks.runs.cluster.units import Unit, Workers
from splatworks.runs.costs import Stopwatch

__all__ = ["Unit", "Workers", "open_workers"]


@contextmanager
def open_workers(
    cluster: str | None,
    device: str,
    inputs: Sequence[Path],
    output: Path,
    *,
    clock: Stopwatch | None = None,
    most: int | None = None,
) -> Iterator[Workers]:
    """This process, or the cluster at an address once all its nodes have shown that they can do the job.

    Args:
        inputs, output: what the units read, and the folder that they write in, which need not exist yet.
        clock: gets the seconds that units add to any Stopwatch that they were sent.
        most: how many workers can be of use. Fewer get more cores each.
    """
    if cluster is None:
        yield Workers()
        return
    from splatworks.runs.cluster.connection import connected

    with connected(cluster):
        from splatworks.runs.cluster.nodes import Nodes
        from splatworks.runs.cluster.pool import Pool

        with closing(Pool(Nodes(device, inputs, output, most), clock or Stopwatch())) as pool:
            yield pool
