"""The first surfels: faint ones where the object may be, and a far wall of opaque ones for the room."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from splatworks.capture.resample import area_resize
from splatworks.capture.start_points.neighbours import inside
from splatworks.capture.types import Picture, Points, View
from splatworks.geometry.splats import SH_DC, Splats
from splatworks.jobs.scan.model import START_LOGIT, Labelled
from splatworks.jobs.scan.sampling import some
from splatworks.jobs.scan.site import Site
from splatworks.training.recipe import Recipe
from splatworks.training.seeding import seed_splats

WALL_DISTANCE = 5.0  # of the cameras' distance from the object
WALL_SHARE, RANDOM_SHARE, POINT_SHARE = 0.2, 0.2, 0.2  # of the budget
MAX_WALLS = 12
_SAMPLED_VIEWS = 16
_SEEN_BY = 0.7  # share of the views that a random point must be in

Pictures = Callable[[View], Picture]


def seed_surfels(
    site: Site, points: Points, views: Sequence[View], pictures: Pictures, recipe: Recipe, background: bool
) -> Labelled:
    """`points` count from the site's origin."""
    chosen = recipe.random("points", 0).permutation(len(points.xyz))[: int(POINT_SHARE * recipe.max_splats)]
    scattered = _scatter(site, views, pictures, recipe)
    xyz, rgb = np.concatenate([points.xyz[chosen], scattered.xyz]), np.concatenate([points.rgb[chosen], scattered.rgb])
    centers = np.array([view.camera.center for view in views]) - site.origin
    parts = [seed_splats(xyz, rgb, centers, recipe)]
    if background:
        stands: dict[int, list[View]] = {}
        for view in views:
            stands.setdefault(site.stands[view.photo.name], []).append(view)
        groups = some(list(stands.values()), MAX_WALLS)
        parts += [
            _wall(site, group, pictures, WALL_SHARE * recipe.max_splats / len(groups), recipe) for group in groups
        ]
    means, wxyz, log_scales, opacity_logits, sh = map(torch.cat, zip(*(part.tensors for part in parts), strict=True))
    logits = torch.where(torch.arange(len(means)) < len(parts[0]), START_LOGIT, -START_LOGIT)
    return Labelled(Splats(means, wxyz, log_scales, opacity_logits, sh, site.origin, surfels=True), logits)


def _scatter(site: Site, views: Sequence[View], pictures: Pictures, recipe: Recipe) -> Points:
    """Random points that most cameras see, in their mean colour. They find the surfaces that have no features."""
    count = max(2, int(RANDOM_SHARE * recipe.max_splats))
    xyz = site.center + site.radius * recipe.random("scatter", 0).uniform(-1, 1, (8 * count, 3))
    sums, sampled = np.zeros((len(xyz), 4)), some(views, _SAMPLED_VIEWS)
    for view in sampled:
        rgb = pictures(view).rgb
        camera = view.camera.recentred(site.origin).resized(rgb.shape[2], rgb.shape[1])
        xy, depth = camera.project(xyz)
        seen = inside(camera, xy, depth)
        column, row = xy[seen].astype(int).T
        sums[seen] += np.column_stack([rgb[:, row, column].T, np.ones(len(row))])
    kept = np.argsort(sums[:, 3] < _SEEN_BY * len(sampled), kind="stable")[:count]
    return Points(xyz[kept], (sums[kept, :3] / np.maximum(sums[kept, 3:], 1)).astype(np.uint8))


def _wall(site: Site, views: Sequence[View], pictures: Pictures, count: float, recipe: Recipe) -> Splats:
    """About `count` surfels that show one stand the median of its pictures."""
    camera = replace(views[0].camera, cam_from_world=site.cam_from_room(views[0]))
    camera = camera.downscaled(np.sqrt(camera.width * camera.height / max(count, 1)))
    shrunk = [area_resize(pictures(view).rgb, camera.width, camera.height) for view in some(views, _SAMPLED_VIEWS)]
    rgb, depth = np.median(shrunk, axis=0).reshape(3, -1).T, WALL_DISTANCE * site.distance
    y, x = np.mgrid[: camera.height, : camera.width].reshape(2, -1) + 0.5
    rays = np.column_stack([(x - camera.cx) / camera.fx, (y - camera.cy) / camera.fy, np.ones_like(x)])
    # Equal depths would leave the order of blending to the slightest shake of the camera.
    depths = depth * recipe.random("wall", 0).uniform(0.9, 1.1, (len(x), 1))
    rotation = camera.cam_from_world[:3, :3]
    sh = np.zeros((len(x), (recipe.sh_degree + 1) ** 2, 3))
    sh[:, 0] = (rgb / 255 - 0.5) / SH_DC
    wxyz = np.tile(np.roll(Rotation.from_matrix(rotation.T).as_quat(), 1), (len(x), 1))
    log_scales = np.log(0.8 * depths / camera.fx).repeat(3, 1)
    arrays = camera.center + (depths * rays) @ rotation, wxyz, log_scales, np.full(len(x), 2.0), sh
    means, rotations, sizes, logits, harmonics = (torch.tensor(array, dtype=torch.float32) for array in arrays)
    return Splats(means, rotations, sizes, logits, harmonics)
