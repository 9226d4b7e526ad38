"""Small posed captures of the ray-cast scene, and trainers for them."""

import functools
from dataclasses import replace

import numpy as np
from capture import raycast
from PIL import Image

from splatworks.capture.colmap import write_colmap
from splatworks.capture.datasets import open_dataset
from splatworks.capture.lenses import views_of
from splatworks.capture.types import Lens, Photo, Points, Tracks
from splatworks.training.gaussians import Gaussians
from splatworks.training.loop import Trainer
from splatworks.training.picture_cache import PictureCache
from splatworks.training.seeding import seed_splats

_SUPERSAMPLING = 2


@functools.cache
def _shots(count, size, floor):
    """(camera, RGBA picture, points that it sees) for each photo."""
    shots = []
    for camera in raycast.arc(count, 100, size=size, focal=float(size[0])):
        rgba, xyz = raycast.render(camera.downscaled(1 / _SUPERSAMPLING), floor=floor)
        shots.append((camera, np.array(Image.fromarray(rgba).reduce(_SUPERSAMPLING)), xyz[np.isfinite(xyz).all(2)]))
    return shots


def write_capture(folder, *, count=10, size=(64, 48), points=800, floor=True, retouch=None, repose=None):
    """A COLMAP data set with the photos 00.png, 01.png, ..., which are transparent where they see nothing.

    `retouch(i, rgba)` returns a changed picture, and `repose(i, cam_from_world)` a changed pose.
    """
    (folder / "images").mkdir(parents=True)
    shots, photos = _shots(count, size, floor), []
    for i, (camera, rgba, _) in enumerate(shots):
        Image.fromarray(retouch(i, rgba.copy()) if retouch else rgba).save(folder / "images" / f"{i:02}.png")
        lens = Lens("PINHOLE", *size, (camera.fx, camera.fy, camera.cx, camera.cy))
        photos.append(Photo(f"{i:02}.png", lens, camera.cam_from_world))
    if repose:
        photos = [replace(p, cam_from_world=repose(i, p.cam_from_world)) for i, p in enumerate(photos)]
    xyz = np.random.default_rng(0).choice(np.concatenate([seen for _, _, seen in shots]), points, replace=False)
    xy, depth = (np.stack(part) for part in zip(*(camera.project(xyz) for camera, _, _ in shots), strict=True))
    photo, point = np.nonzero((depth > 0) & ((xy > 0) & (xy < size)).all(2))
    cloud = Points(xyz, raycast.colour(xyz).astype(np.uint8), Tracks(point, photo, xy[photo, point]))
    write_colmap(folder / "sparse" / "0", photos, cloud)
    return folder


def trainer_for(backend, folder, recipe, **cache_options):
    """A trainer of plain Gaussians on all of a capture's photos."""
    capture, origin = open_dataset(folder), np.zeros(3)
    views = [view for photo in capture.photos for view in views_of(photo)]
    xyz, centers = capture.points.xyz, np.array([view.camera.center for view in views])
    splats = seed_splats(xyz, capture.points.rgb, centers, recipe)
    model = Gaussians(backend, splats, recipe, len(views), recipe.downscale / views[0].camera.fx)
    return Trainer(model, views, PictureCache(backend, recipe.downscale, **cache_options), recipe, xyz, origin)
