"""A short, coarse training on the whole pictures, which finds the platter and the object's extent."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from splatworks.capture.resample import area_resize
from splatworks.capture.types import Points, View
from splatworks.errors import SplatworksError
from splatworks.geometry.splats import Splats
from splatworks.jobs.scan.design import ScanDesign
from splatworks.jobs.scan.model import Labelled
from splatworks.jobs.scan.platter import Platter, find_platter, refine_platter
from splatworks.jobs.scan.sampling import some
from splatworks.jobs.scan.seeding import seed_surfels
from splatworks.jobs.scan.shape import box_around, depth_views, sample_surface
from splatworks.jobs.scan.site import Site
from splatworks.jobs.scan.trainer import TurntableTrainer
from splatworks.kernels.backend import Backend
from splatworks.meshing import DepthView, extract_surface, fuse
from splatworks.progress import log
from splatworks.rendering.scene import SurfelScene
from splatworks.training.picture_cache import PictureCache
from splatworks.training.recipe import Recipe

_SHAPE_WEIGHT = 0.2  # at full strength those losses would stretch a skin over gaps before the pictures clear them
_RESOLUTION, _FUSED_VIEWS = 128, 48
_OUTLINE_POINTS = 2000
_THUMBNAIL = 32  # pixels


@dataclass(frozen=True, eq=False)
class Survey:
    """`outline` (N, 3) are world points all over the object, and `exposures` (photos, 12) those of the trainer."""

    surfels: Labelled
    exposures: np.ndarray
    outline: np.ndarray
    platter: Platter | None

    def arrays(self) -> dict[str, np.ndarray]:
        tensors = *self.surfels.splats.tensors, self.surfels.logits
        platter = np.array([self.platter.height, self.platter.roughness] if self.platter else [])
        own = {"exposures": self.exposures, "outline": self.outline, "platter": platter}
        return own | {f"surfels_{i}": tensor.cpu().numpy() for i, tensor in enumerate(tensors)}

    @classmethod
    def of(cls, arrays: dict[str, np.ndarray], origin: np.ndarray) -> "Survey":
        means, wxyz, log_scales, opacity_logits, sh, logits = (torch.tensor(arrays[f"surfels_{i}"]) for i in range(6))
        surfels = Labelled(Splats(means, wxyz, log_scales, opacity_logits, sh, origin, surfels=True), logits)
        platter = Platter(*arrays["platter"].tolist()) if len(arrays["platter"]) else None
        return cls(surfels, arrays["exposures"], arrays["outline"], platter)


def survey(
    backend: Backend,
    views: Sequence[View],
    pictures: PictureCache,
    points: Points,
    recipe: Recipe,
    design: ScanDesign,
    site: Site,
    keep_platter: bool,
) -> Survey:
    start = seed_surfels(
        site, Points(points.xyz - site.origin, points.rgb), views, pictures.get, recipe, design.background
    )
    exposures = _exposures(views, pictures, site) if design.background and recipe.exposure else None
    gentle = replace(design, normal=_SHAPE_WEIGHT * design.normal, distortion=_SHAPE_WEIGHT * design.distortion)
    trainer = TurntableTrainer(backend, start, views, pictures, recipe, gentle, site, exposures)
    trainer.run(title="Finding the object")
    surfels = trainer.surfels.labelled(site.origin)

    scene, cameras = SurfelScene(surfels.object(), backend), [v.camera.downscaled(recipe.downscale) for v in views]
    samples, pixel = sample_surface(scene, cameras, recipe.downscale, site), site.distance / cameras[0].fx
    if keep_platter:
        platter = None
    elif site.platter is None:
        platter = find_platter(samples, points.xyz, site.up, pixel)
    else:
        platter = refine_platter(Platter(site.platter, pixel), samples, site.up)
    views_of_depth = depth_views(scene, some(cameras, _FUSED_VIEWS), recipe.downscale)
    outline = _outline(views_of_depth, samples.points, site.up, platter, pixel)
    return Survey(surfels, trainer.exposures.state[0], outline, platter)


def _outline(
    views: Iterable[DepthView], points: np.ndarray, up: np.ndarray, platter: Platter | None, pixel: float
) -> np.ndarray:
    """Points (N, 3) that span the object, from its depth and from `points` (M, 3) of all that turns."""
    floor = platter.height + 3 * platter.roughness if platter else None
    above = points if floor is None else points[points @ up > min(floor - pixel, np.quantile(points @ up, 0.98))]
    try:
        above = extract_surface(fuse(views, box_around(above, 0.05), _RESOLUTION), up=up, height=floor).vertices
    except SplatworksError:
        log.debug("The object is too flat or too small for a coarse mesh.")
    outline = some(above, _OUTLINE_POINTS)
    # A plain platter comes out rough, and the cut above it may then have taken the object's feet.
    return np.concatenate([outline, outline - 4 * platter.roughness * up]) if platter else outline


def _exposures(views: Sequence[View], pictures: PictureCache, site: Site) -> np.ndarray:
    """Gains that match each photo to its stand's median. Training alone would take too long to follow a large one."""
    photos = {view.photo.name: view for view in reversed(views)}
    names = list(dict.fromkeys(view.photo.name for view in views))
    logs = np.log([area_resize(pictures.get(photos[name]).rgb, _THUMBNAIL, _THUMBNAIL) + 8.0 for name in names])
    stands, matrices = np.array([site.stands[name] for name in names]), np.zeros((len(names), 3, 4))
    for stand in np.unique(stands):
        logs[stands == stand] -= np.median(logs[stands == stand], axis=0)
    gains = np.exp(np.median(logs, axis=(2, 3)))
    matrices[:, range(3), range(3)] = gains - gains.mean(0)
    return matrices.reshape(len(names), -1)
