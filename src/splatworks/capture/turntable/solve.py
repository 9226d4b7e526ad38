"""The child process that poses a turntable capture from its pictures."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from splatworks import progress
from splatworks.capture.child import child_threads
from splatworks.capture.limits import MAX_TURNTABLE_VIEWS, check_count
from splatworks.capture.poses.framing import CAMERA_DISTANCE
from splatworks.capture.turntable.charuco import STANDARD_BOARD, parse_board
from splatworks.capture.turntable.glance import check_something_turns
from splatworks.capture.turntable.handover import save_turntable
from splatworks.capture.turntable.keys import choose_keys, with_the_rest
from splatworks.capture.turntable.looking import Look, Shot, find_board, glance_at, look
from splatworks.capture.turntable.markers import Gauge
from splatworks.capture.turntable.placing import Model, Placer
from splatworks.capture.turntable.refusal import CAMERA_MOVES, nothing_turns
from splatworks.capture.turntable.result import by_stand, points_of
from splatworks.capture.turntable.spin import UP, Spin, turn
from splatworks.capture.turntable.stands import check_stands
from splatworks.capture.turntable.stillness import moves_all_over
from splatworks.capture.turntable.types import Turntable
from splatworks.capture.types import Capture, Lens, Photo, Points
from splatworks.errors import SplatworksError

_ENOUGH = 0.85  # of the photos: with fewer on one axis, free poses are tried as well
_LEAST_SHARE = 1 / 3
_BARE = 30  # moving features


def solve(source: str, shots: list[tuple[str, str, str | None]], board: str | None, result: str, seed: int) -> None:
    """Pose the pictures, each a name, a file and a mask, and write `result`. Work in progress is kept beside it."""
    origin, work = Path(source), Path(result).parent
    files = [Shot(name, Path(path), Path(mask) if mask else None) for name, path, mask in shots]
    with child_threads() as pool:
        thumbnails = glance_at(files, pool)
        finder = find_board(files, parse_board(board) if board else [STANDARD_BOARD], pool)
        if board and not finder:
            raise SplatworksError(
                f"The board {board} is not found in {source}. Check its columns, rows and dictionary, "
                "or leave the option out to do without true scale."
            )
        if not finder:  # a board may fill the picture, and then only the poses tell
            check_something_turns(origin, list(thumbnails.values()))
        everything = look(origin, files, thumbnails, work, pool, finder)
        keys = choose_keys(everything)
        remedy = "Keep a few hundred, or name them in the order in which they were taken"
        check_count(origin, len(keys), MAX_TURNTABLE_VIEWS, "photos that differ much from their neighbours", remedy)
        seen = everything.of(keys)
        is_bare = not finder and (seen.stillness.background < 0).all()
        if is_bare and moves_all_over(seen.matches, seen.sizes):  # detail too fine for the thumbnails
            raise nothing_turns(origin, CAMERA_MOVES)
        model = _place(origin, seen, work, seed)
        spin = with_the_rest(everything, keys, seen.matches, model)
    gauge = finder.gauge(seen.matches.features, model.cloud) if finder else None
    if finder and not gauge:
        trouble = f"The board in {source} gives no scale: it does not turn with the object, or too little of it shows."
        if board:
            raise SplatworksError(f"{trouble} Lay it flat on the platter, or leave the option out.")
        progress.log.warning(trouble)
    points = points_of(model.cloud, seen, (np.cumsum(spin.placed) - 1)[keys])
    turntable = replace(_framed(everything, spin, points, gauge, model.on_axis), error=_mean_error(seen, model))
    progress.log.info("Placed %d of %d pictures, with %d points and a mean error of %.2f pixels.",
                      spin.placed.sum(), len(shots), len(model.cloud.xyz), turntable.error)  # fmt: skip
    save_turntable(Path(result), turntable)


def _place(source: Path, seen: Look, work: Path, seed: int) -> Model:
    """Fit the axis first, and free poses only where that fails."""
    matches, background = seen.matches, seen.stillness.background
    matches.add_likely(background, seed)
    placer = Placer(matches, seen.devices, background, seed)
    with progress.task("Fitting the axis", 3) as update:
        model = placer.from_rings()
        update(1)
        if model and _count(model) > matches.count / 2 and model.on_axis:
            model = placer.with_strays(model)
        if not model or _count(model) < _ENOUGH * matches.count or not model.on_axis:
            from splatworks.capture.turntable.free_poses import free_poses

            found = free_poses(matches, seen.devices, work, seed)
            if other := found and placer.from_poses(*found):
                other = placer.with_strays(other)
                # Free poses fold a symmetric object onto itself, and fit it all the better for that.
                if not model or _count(other) > 1.1 * _count(model):
                    model = other
                elif not model.on_axis:
                    model = max(model, other, key=placer.support)
        update(2)
        if model is None or _count(model) < _LEAST_SHARE * matches.count:
            raise _too_few_placed(source, seen, _count(model))
        model = placer.finish(model, seen.gray)
    check_stands(source, model.spin, background, model.cloud.xyz)
    return model


def _count(model: Model | None) -> int:
    return int(model.spin.placed.sum()) if model else 0


def _too_few_placed(source: Path, seen: Look, placed: int) -> SplatworksError:
    matches = seen.matches
    moving = max((clear.sum() for _, clear in matches.found.values()), default=0)
    if moving < 8 and (seen.stillness.background >= 0).mean() > 0.5:
        return nothing_turns(source, "its features all stay in place (or the object has none: then put it on a board)")
    return SplatworksError(
        f"Only {placed} of the {matches.count} pictures of {source} could be placed: too few features of the object "
        "can be followed from one to the next. Turn it by 10 to 15 degrees at a time, fill more of the picture with "
        "it, or put it on the sheet that `splatworks board` prints. If it also travels, supply its poses. "
        "If it is the camera that moves, use `splatworks reconstruct`."
    )


def _framed(seen: Look, spin: Spin, points: Points, gauge: Gauge | None, on_axis: bool) -> Turntable:
    """The result: at angle zero in the first photo, with the origin halfway up the points."""
    spin, placed = spin.copy(), np.flatnonzero(spin.placed)
    middle, first_angle = np.percentile(points.xyz[:, 1], [3, 97]).mean(), spin.angle[placed[0]]
    spin.reframe(1.0, -middle, first_angle)
    scale = gauge.metres if gauge else CAMERA_DISTANCE / spin.distance
    spin.reframe(scale)
    xyz = scale * (points.xyz - (0, middle, 0)) @ turn(first_angle).T

    photos, poses = [], spin.poses()
    for i in placed:
        device, (*pinhole, radial) = seen.devices[i], spin.lenses[spin.lens[i]].tolist()
        params = (*(value / device.scale for value in pinhole), *([radial] if radial else []))
        lens = Lens("SIMPLE_RADIAL" if radial else "SIMPLE_PINHOLE", device.width, device.height, params)
        photos.append(Photo(seen.shots[i].name, lens, poses[i]))
    left_out = seen.unreadable | {
        seen.shots[i].name: f"shows too little that moves ({count} features)"
        if (count := np.sum(~seen.stillness.still[i])) < _BARE
        else "shares too few features of the object with the other pictures"
        for i in np.flatnonzero(~spin.placed).tolist()
    }
    capture = Capture("photos", photos, replace(points, xyz=xyz), dict(sorted(left_out.items())))
    platter = None if gauge is None or gauge.height is None else float(scale * (gauge.height + middle))
    source = "board" if gauge else "pictures"
    return Turntable(capture, source, *by_stand(spin, seen), UP, on_axis, platter, metric=bool(gauge))


def _mean_error(seen: Look, model: Model) -> float:
    """In the photos' own pixels."""
    tracks, scales = model.cloud.tracks(seen.matches), np.array([device.scale for device in seen.devices])
    errors = model.spin.pixels(tracks.photo, model.cloud.xyz[tracks.point]) - tracks.xy
    return float(np.mean(np.linalg.norm(errors, axis=1) / scales[tracks.photo]))
