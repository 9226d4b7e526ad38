"""A cluster's nodes: whether they can do a job, and how they are divided among workers."""

import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from splatworks.cores import thread_limits
from splatworks.errors import SplatworksError
from splatworks.progress import log

_CORES, _MEMORY = 4, 4 * 2**30  # the least for a worker without a GPU, where a node is divided
_CHECK_SECONDS = 120
_SHARE = "Every node needs the input and the output on a shared file system, at the same paths."


@dataclass(frozen=True)
class Place:
    """Room for one worker, which is the `index`th on the node with this id."""

    node: str
    host: str
    index: int
    cores: int
    gpus: int

    @property
    def options(self) -> dict[str, Any]:
        """Ray's, for a process there. Libraries size their thread pools as they load, so the environment tells them."""
        # Idle OpenMP threads would spin on cores that the node's other workers need.
        variables = thread_limits(self.cores) | {"GOMP_SPINCOUNT": "3000"}
        if not self.gpus:  # Ray would leave in sight those that the node keeps back, or has given to others
            variables["CUDA_VISIBLE_DEVICES"] = ""
        strategy = NodeAffinitySchedulingStrategy(self.node, soft=False)
        return {"scheduling_strategy": strategy, "runtime_env": {"env_vars": variables}}


def places_on(nodes: Sequence[dict[str, Any]], on_gpus: bool, most: int | None) -> list[Place]:
    """For nodes as `ray.nodes` lists them. Every node's first place comes before any second."""
    usable = [node for node in nodes if node["Alive"] and node["Resources"].get("GPU" if on_gpus else "CPU", 0) >= 1]
    places = []
    for node in usable:
        cores, gpus, memory = (int(node["Resources"].get(name, 0)) for name in ("CPU", "GPU", "memory"))
        count = min(gpus, cores) if on_gpus else max(1, min(cores // _CORES, memory // _MEMORY))
        count = min(count, -(-most // len(usable))) if most else count
        host = node["NodeManagerHostname"]
        places += [Place(node["NodeID"], host, i, (cores + i) // count, int(on_gpus)) for i in range(count)]
    return sorted(places, key=lambda place: (place.index, -place.cores))


class Nodes:
    """Those that a job uses; see `open_workers`. One that cannot do it is refused now, or left out if it joins late."""

    def __init__(self, device: str, inputs: Sequence[Path], output: Path, most: int | None) -> None:
        self._inputs, self._output, self._most = inputs, output, most
        self._on_gpus = device == "cuda" or (device != "cpu" and bool(places_on(ray.nodes(), True, None)))
        self._faults: dict[str, str | None] = {}
        if not (places := self._checked_places()):
            raise SplatworksError(
                "The cluster has no node with a GPU and a core. Add one, or use --device cpu."
                if self._on_gpus
                else "The cluster has no node with a core to offer. Add one with `ray start --address`."
            )
        if fault := next(filter(None, self._faults.values()), None):
            raise SplatworksError(fault)
        cores, kind = sum(place.cores for place in places), "workers with a GPU each" if self._on_gpus else "workers"
        log.info("On the cluster (nodes: %d, cores: %d, %s: %d).", len(self._faults), cores, kind, len(places))

    def places(self) -> list[Place]:
        """As they are now."""
        known, places = set(self._faults), self._checked_places()
        for node, fault in self._faults.items():
            if fault and node not in known:
                log.warning("Leaving out a node that has joined. %s", fault)
        return [place for place in places if not self._faults[place.node]]

    def _checked_places(self) -> list[Place]:
        places = places_on(ray.nodes(), self._on_gpus, self._most)
        if new := [place for place in places if place.index == 0 and place.node not in self._faults]:
            self._check(new)
        return [place for place in places if place.node in self._faults]

    def _check(self, places: list[Place]) -> None:
        """A node that is lost meanwhile gets no verdict."""
        folder = next(path for path in (self._output, *self._output.absolute().parents) if path.is_dir())
        # A mount point without its file system is an empty folder, so something inside is looked for too.
        paths = [*self._inputs, *(inner for path in self._inputs for inner in islice(path.glob("*"), 1))]
        survey = _survey()
        with tempfile.NamedTemporaryFile(dir=folder, prefix=".partial-") as sign:
            arguments = [str(path.absolute()) for path in paths], sign.name
            task, ours = ray.remote(num_cpus=0)(survey), survey(*arguments)
            answers = [task.options(**place.options).remote(*arguments) for place in places]
            ready, _ = ray.wait(answers, num_returns=len(answers), timeout=_CHECK_SECONDS)
        for place, answer in zip(places, answers, strict=True):
            if answer not in ready:
                self._faults[place.node] = f"The node {place.host} does not answer. Restart Ray on it."
                continue
            try:
                self._faults[place.node] = fault_of(place.host, ray.get(answer), ours, folder)
            except RayError as error:
                if any(node["Alive"] and node["NodeID"] == place.node for node in ray.nodes()):
                    cause = cause_of(error)
                    self._faults[place.node] = f"The node {place.host} cannot run a task ({cause}). Restart Ray on it."


def cause_of(error: RayError) -> str:
    """Ray's messages hold a traceback, or end with the reason."""
    return str(error).strip().splitlines()[-1]


def fault_of(host: str, theirs: dict[str, Any], ours: dict[str, Any], folder: Path) -> str | None:
    """What keeps a node from the job, given its survey and this machine's."""
    if theirs["version"] != ours["version"]:
        found = f"Splatworks {theirs['version']}" if theirs["version"] else "no Splatworks"
        return f"The node {host} has {found}, and this machine has {ours['version']}. Install the same on every node."
    for path, size in ours["sizes"].items():
        if size is not None and theirs["sizes"][path] != size:
            return f"The node {host} does not see {path} as this machine does. {_SHARE}"
    if not theirs["shares"]:
        return f"The node {host} does not see what this machine writes in {folder}, or may not write there. {_SHARE}"
    return None


def _survey() -> Callable[[list[str], str], dict[str, Any]]:
    """A nested function travels as code, so it also runs on a node that has another Splatworks or none."""

    def survey(paths: list[str], sign: str) -> dict[str, Any]:
        import hashlib
        from importlib.util import find_spec

        version = None
        if (package := find_spec("splatworks")) and package.origin:
            from splatworks.version import __version__

            sources = b"".join(file.read_bytes() for file in sorted(Path(package.origin).parent.rglob("*.py")))
            version = f"{__version__} (sources {hashlib.sha256(sources).hexdigest()[:8]})"
        sizes = {
            path: (Path(path).is_dir() or Path(path).stat().st_size) if os.access(path, os.R_OK) else None
            for path in paths
        }
        shares = os.access(sign, os.F_OK) and os.access(Path(sign).parent, os.W_OK)
        return {"version": version, "sizes": sizes, "shares": shares}

    return survey
