"""The points that training starts from, made from the training photos alone."""

from collections.abc import Callable, Sequence

import numpy as np

from splatworks import progress
from splatworks.capture.lenses import prepare_lenses, rays, views_of
from splatworks.capture.pictures import load_picture
from splatworks.capture.start_points.neighbours import FEATURE_PIXELS, inside, shrunk
from splatworks.capture.start_points.triangulation import intersect
from splatworks.capture.types import Capture, Lens, Photo, Picture, Points, Tracks, View
from splatworks.errors import SplatworksError

__all__ = ["start_points"]

_ENOUGH = 500  # supplied points; with fewer, more are made
_TOO_FEW = 20
_TOLERANCE = 0.004  # radians by which the rays of a supplied track may miss


def start_points(
    capture: Capture,
    train: Sequence[Photo],
    *,
    seed: int,
    views: Sequence[View] | None = None,
    pictures: Callable[[View], Picture] | None = None,
) -> Points:
    """Points in the capture's frame whose positions and colours owe nothing to the photos outside `train`.

    Args:
        views: the views of the training photos, if the caller has them already. They are in the capture's frame.
        pictures: gives the picture of one of `views` at any size, to spare decoding it again.
    """
    if not train:
        raise SplatworksError("No photo is left for training. Hold out fewer.")
    if views is None:
        prepare_lenses(train)
        views = [view for photo in train for view in views_of(photo)]
    pictures = pictures or _small_picture
    known = _supplied(capture, {photo.name for photo in train}, views, pictures)
    if len(known.xyz) >= _ENOUGH:
        return known

    from splatworks.capture.start_points.stereo import stereo_points

    made = stereo_points([view.camera for view in views], lambda i: pictures(views[i]), capture.depth_range, seed)
    if len(known.xyz) + len(made.xyz) < _TOO_FEW:
        folder = train[0].path.parent if train[0].path else "the capture"
        raise SplatworksError(
            f"No depth can be measured in the {len(train)} training photos of {folder}: no two show the same textured "
            "surface from different places. Check that the poses belong to these photos and follow the format's "
            "axes, or supply a point cloud."
        )
    progress.log.info("Made %d start points from the training photos.", len(made.xyz))
    return Points(np.concatenate([known.xyz, made.xyz]), np.concatenate([known.rgb, made.rgb]))


def _small_picture(view: View) -> Picture:
    camera = shrunk(view.camera, FEATURE_PIXELS)
    return load_picture(view, camera.width, camera.height)


def _supplied(capture: Capture, train: set[str], views: Sequence[View], pictures: Callable[[View], Picture]) -> Points:
    """What may be used of the capture's own points."""
    points = capture.points
    trains = np.array([photo.name in train for photo in capture.photos])
    if points is not None and points.tracks is not None and len(points.tracks.point):
        used = trains[points.tracks.photo]
        tracks = Tracks(points.tracks.point[used], points.tracks.photo[used], points.tracks.xy[used])
        # A photo may hold several sightings of a point, so compare the first and last photo instead of counting.
        first, last = np.full(len(points.xyz), len(trains)), np.full(len(points.xyz), -1)
        np.minimum.at(first, tracks.point, tracks.photo.astype(first.dtype))
        np.maximum.at(last, tracks.point, tracks.photo.astype(last.dtype))
        kept = first < last
        if trains.all():
            kept &= np.isfinite(points.xyz).all(1)
            return Points(points.xyz[kept], points.rgb[kept])
        xyz, sound = _retriangulate(capture.photos, tracks, len(points.xyz))
        rgb, seen = _colours(xyz, capture.photos, tracks, views, pictures)
        return Points(xyz[kept & sound & seen], rgb[kept & sound & seen])
    if points is not None and trains.all():
        finite = np.isfinite(points.xyz).all(1)
        return Points(points.xyz[finite], points.rgb[finite])
    return Points(np.zeros((0, 3)), np.zeros((0, 3), np.uint8))


def _by_photo(tracks: Tracks, count: int) -> list[np.ndarray]:
    """For each of `count` photos, the indices of its sightings."""
    order = np.argsort(tracks.photo.astype(np.min_scalar_type(count)), kind="stable")  # narrow keys sort by radix
    return np.split(order, np.bincount(tracks.photo, minlength=count).cumsum()[:-1])


def _retriangulate(photos: Sequence[Photo], tracks: Tracks, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Positions (count, 3) from these sightings alone, and whether each is sound (count,)."""
    groups = _by_photo(tracks, len(photos))
    through: dict[Lens, list[np.ndarray]] = {}
    for photo, group in zip(photos, groups, strict=True):
        if len(group):
            through.setdefault(photo.lens, []).append(group)
    directions, origins = np.zeros((2, len(tracks.point), 3))
    for lens, parts in through.items():
        group = np.concatenate(parts)
        directions[group] = rays(lens, tracks.xy[group])
    for photo, group in zip(photos, groups, strict=True):
        rotation, translation = photo.cam_from_world[:3, :3], photo.cam_from_world[:3, 3]
        directions[group], origins[group] = directions[group] @ rotation, -translation @ rotation
    valid = np.isfinite(directions).all(1)
    return intersect(tracks.point[valid], origins[valid], directions[valid], np.full(valid.sum(), _TOLERANCE), count)


def _colours(
    xyz: np.ndarray, photos: Sequence[Photo], tracks: Tracks, views: Sequence[View], pictures: Callable[[View], Picture]
) -> tuple[np.ndarray, np.ndarray]:
    """The mean colour (N, 3) of points in the views that sighted them, and whether any shows them unmasked (N,)."""
    groups = dict(zip((photo.name for photo in photos), _by_photo(tracks, len(photos)), strict=True))
    sums = np.zeros((len(xyz), 4))  # red, green, blue and weight
    for view in views:
        point = tracks.point[groups[view.photo.name]]
        point = point[sums[point, 3] < 4 * 255]  # a few samples will do, and whole pictures may then be skipped
        if not len(point):
            continue
        picture = pictures(view)
        camera = view.camera.resized(picture.rgb.shape[2], picture.rgb.shape[1])
        xy, depth = camera.project(xyz[point])
        visible = inside(camera, xy, depth)
        column, row = xy[visible].astype(int).T
        sample = np.full((len(row), 4), 255.0)
        sample[:, :3] = picture.rgb[:, row, column].T
        if picture.alpha is not None:
            sample[:, 3] = picture.alpha[row, column]
        if picture.mask is not None:
            sample[picture.mask[row, column] < 128] = 0
        sums[point[visible]] += sample
    rgb = 255 * sums[:, :3] / np.maximum(sums[:, 3:], 1)
    return np.minimum(rgb + 0.5, 255).astype(np.uint8), sums[:, 3] > 0
