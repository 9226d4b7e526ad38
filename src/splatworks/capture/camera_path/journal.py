"""The poses of an unfinished shot on disk, from which following goes on to exactly the same result."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from splatworks.capture.arrays import load_arrays
from splatworks.capture.camera_path.stretch import Solution
from splatworks.capture.camera_path.tracking import Features, State
from splatworks.files import atomic

_REMEDY = "Delete its folder, and resume again."


class Journal:
    """A folder for following a video from frame `first`, where a shot starts.

    Attributes:
        state: what was last saved of that shot, or None.
        start: the frame that following needs first.
    """

    def __init__(self, folder: Path, first: int) -> None:
        self._folder, self.first = folder, first
        path = self._file(first, "state")
        self.state = load_arrays(path, _REMEDY) if path.exists() else None
        self.start = first if self.state is None else first + len(self.state["times"]) - 1
        self._written = {} if self.state is None else {first: int(self.state["solutions"])}

    def save(self, first: int, state: State, solutions: Sequence[Solution]) -> None:
        """Of the shot from frame `first`. Each solution is written once, so the cost does not grow with the shot."""
        for number in range(self._written.get(first, 0), len(solutions)):
            _save(self._file(first, number), packed(solutions[number : number + 1]))
        _save(self._file(first, "state"), state | {"solutions": np.array(len(solutions))})
        self._written[first] = len(solutions)

    def solutions(self) -> list[Solution]:
        """Those that go with `state`."""
        files = (self._file(self.first, number) for number in range(self._written[self.first]))
        return [unpacked(Solution, load_arrays(file, _REMEDY))[0] for file in files]

    def drop(self, first: int) -> None:
        """Forget the shot from that frame, once it is kept elsewhere."""
        self._file(first, "state").unlink(missing_ok=True)
        shutil.rmtree(self._file(first, "state").parent, ignore_errors=True)

    def _file(self, first: int, name: str | int) -> Path:
        return self._folder / f"{first:06d}" / f"{name}.npz"


def packed[T: (Features, Solution)](items: Sequence[T]) -> State:
    """Dataclasses of numbers and arrays, at least one, as an array or two for each field."""
    arrays = {}
    for field in fields(items[0]):
        values = [getattr(item, field.name) for item in items]
        if np.ndim(values[0]):
            arrays[field.name] = np.concatenate(values)
            arrays[f"{field.name}_ends"] = np.cumsum([len(value) for value in values])
        else:
            arrays[field.name] = np.array(values)
    return arrays


def unpacked[T: (Features, Solution)](kind: type[T], arrays: Mapping[str, np.ndarray]) -> list[T]:
    """The inverse of `packed`."""
    columns: list[list[Any]] = [
        np.split(arrays[name], arrays[f"{name}_ends"][:-1]) if f"{name}_ends" in arrays else arrays[name].tolist()
        for name in (field.name for field in fields(kind))
    ]
    return [kind(*values) for values in zip(*columns, strict=True)]


def _save(path: Path, arrays: State) -> None:
    with atomic(path) as partial:
        np.savez(partial, allow_pickle=False, **arrays)
