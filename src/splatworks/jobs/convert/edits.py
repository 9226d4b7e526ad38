"""What `convert` does to a scene between reading and writing it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from splatworks.errors import SplatworksError
from splatworks.geometry.rigid import turn_about
from splatworks.geometry.splats import SH_COUNTS, SplatArrays
from splatworks.geometry.transform import transform_splats, without_near_origin
from splatworks.runs.sources import steady_run_of

_SCALES = 1e-12, 1e12


@dataclass(frozen=True, eq=False)
class Edits:
    """`box` is (2, 3) in the source's frame, and `new_from_old` is a similarity (4, 4)."""

    box: np.ndarray | None
    new_from_old: np.ndarray
    sh_count: int

    @classmethod
    def checked(
        cls,
        crop: Sequence[float] | None,
        upright_from_old: np.ndarray | None,
        rotate: Sequence[float] | None,
        scale: float,
        translate: Sequence[float] | None,
        sh_degree: int | None,
    ) -> "Edits":
        box = None if crop is None else _numbers("crop", crop, 6).reshape(2, 3)
        if box is not None and (box[0] > box[1]).any():
            raise SplatworksError(f"--crop {_text(box)} is no box. Give its lowest x, y and z, and then its highest.")
        if not _SCALES[0] <= scale <= _SCALES[1]:
            raise SplatworksError(f"--scale is {scale}. Give a factor from {_SCALES[0]:g} to {_SCALES[1]:g}.")
        if sh_degree not in (None, *range(len(SH_COUNTS))):
            raise SplatworksError(f"--sh-degree is {sh_degree!r}. Give a whole number from 0 to 3.")
        matrix = np.eye(4) if upright_from_old is None else upright_from_old
        for axis, degrees in zip(np.eye(3), _numbers("rotate", rotate, 3), strict=True):
            matrix = turn_about(np.zeros(3), axis, np.radians(degrees)) @ matrix
        matrix[:3, :3], matrix[:3, 3] = scale * matrix[:3, :3].round(15), _numbers("translate", translate, 3)
        return cls(box, matrix, SH_COUNTS[-1 if sh_degree is None else int(sh_degree)])

    @property
    def change_nothing(self) -> bool:
        return self.box is None and self.sh_count == SH_COUNTS[-1] and bool((self.new_from_old == np.eye(4)).all())

    def apply(self, splats: SplatArrays) -> SplatArrays:
        splats = replace(splats, sh=splats.sh[:, : self.sh_count])
        if self.box is not None:
            low, high = self.box - splats.origin
            inside = ((splats.means >= low) & (splats.means <= high)).all(1)
            if len(splats) and not inside.any():
                extent = splats.bounds() + splats.origin
                raise SplatworksError(f"--crop {_text(self.box)} holds no splats. Choose a box within {_text(extent)}.")
            splats = splats[inside]
        if (self.new_from_old == np.eye(4)).all():
            return splats
        with np.errstate(all="ignore"):
            return without_near_origin(transform_splats(splats, self.new_from_old))


def upright_turn(source: Path) -> np.ndarray:
    """The smallest turn (4, 4) after which gravity, as the cameras of the source's run tell it, is along +y."""
    from splatworks.geometry.gravity import gravity
    from splatworks.runs.scenes import cameras_of

    if steady_run_of(source):  # each shot's world stands upright already, by more cameras than one scene has
        return np.eye(4)
    if (capture := cameras_of(source)) is None:
        raise SplatworksError(f"{source} is not in a run folder, whose cameras --upright needs. Use --rotate.")
    down = gravity(np.array([photo.cam_from_world[:3, :3] for photo in capture.photos]))
    sine = np.linalg.norm(axis := np.cross(down, (0, 1, 0)))
    return turn_about(np.zeros(3), axis / sine if sine > 1e-9 else np.eye(3)[0], np.arctan2(sine, down[1]))


def _numbers(name: str, given: Sequence[float] | None, count: int) -> np.ndarray:
    try:
        return np.zeros(count) if given is None else np.asarray_chkfinite(given, float).reshape(count)
    except (TypeError, ValueError):
        raise SplatworksError(f"--{name} is {given!r}. Give {count} finite numbers.") from None


def _text(numbers: np.ndarray) -> str:
    return " ".join(f"{number:.9g}" for number in numbers.ravel())
