"""The files in which the child process hands over a posed turntable capture."""

import json
from pathlib import Path

import numpy as np

from splatworks.capture.poses.result import load_result, save_result
from splatworks.capture.turntable.types import Turntable
from splatworks.files import atomic


def save_turntable(path: Path, turntable: Turntable) -> None:
    """Write `path`, and before it the capture in a file beside it."""
    facts = dict(vars(turntable))
    capture = facts.pop("capture")
    save_result(path.with_suffix(".npz"), capture.photos, capture.points, capture.left_out)
    with atomic(path) as partial:
        partial.write_text(json.dumps(facts, default=lambda array: array.tolist()))


def load_turntable(path: Path, kind: str, folder: Path, masks: dict[str, Path | None]) -> Turntable:
    """What `save_turntable` wrote, for pictures in `folder` with these masks by name."""
    facts = json.loads(path.read_text())
    facts |= {key: np.array(facts[key]) for key in ("up", "pivot")}
    facts["cam_from_room"] = {name: np.array(pose) for name, pose in facts["cam_from_room"].items()}
    return Turntable(load_result(path.with_suffix(".npz"), kind, folder, masks), **facts)
