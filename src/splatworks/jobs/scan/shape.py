"""From the surfels that turn to the object alone: where it stands, its mesh, and its own surfels."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from splatworks import progress
from splatworks.errors import SplatworksError
from splatworks.geometry.camera import Camera
from splatworks.geometry.mesh import Mesh
from splatworks.geometry.splats import Splats
from splatworks.jobs.scan.platter import Samples
from splatworks.jobs.scan.sampling import some
from splatworks.jobs.scan.site import Site
from splatworks.kernels import layout
from splatworks.meshing import DepthView, near_surface
from splatworks.rendering.scene import SurfelScene

_SAMPLED_VIEWS, _SAMPLED_PIXELS = 24, 10_000
_DEPTH = 0.03  # of the object's size: how far from its surface a surfel may lie
_TIP, _NEAR = 3.0, 3.0  # standard deviations, and voxels
_REACH = 2.0  # radii of the site, past which nothing is the object


def sample_surface(scene: SurfelScene, cameras: Sequence[Camera], downscale: float, site: Site) -> Samples:
    """What some of the cameras, which are `downscale` times smaller than the photos, see of the scene."""
    found = []
    for camera in some(cameras, _SAMPLED_VIEWS):
        stride = max(1, round((camera.width * camera.height / _SAMPLED_PIXELS) ** 0.5))
        planes = scene.blend(camera, 3, downscale)[1].image[:, : camera.height : stride, : camera.width : stride]
        y, x = (planes[-1] < 0.5).nonzero().T
        values = planes[:, y, x].cpu().double().numpy()
        u, v = (stride * part.cpu().numpy() + 0.5 for part in (x, y))
        local = values[layout.MEDIAN] * [(u - camera.cx) / camera.fx, (v - camera.cy) / camera.fy, np.ones_like(u)]
        rotation = camera.cam_from_world[:3, :3]
        found.append([local.T @ rotation + camera.center, values[layout.NORMAL : layout.SHARE].T @ rotation])
    points, normals = np.concatenate(found, axis=1)
    near = np.linalg.norm(points - site.origin - site.center, axis=1) < _REACH * site.radius
    if near.sum() < 10:
        raise SplatworksError(
            "No object was found: a still background explains all of the photos. Check that the object turns between "
            "them and fills a good part of each, also after any --downscale. "
            "For a scene that stands still, use `splatworks reconstruct`."
        )
    return Samples(points[near], normals[near] / (np.linalg.norm(normals[near], axis=1, keepdims=True) + 1e-30))


def box_around(points: np.ndarray, margin: float) -> np.ndarray:
    """(2, 3), larger on every side by this share of its longest one."""
    low, high = points.min(0), points.max(0)
    return np.array([low, high]) + margin * (high - low).max() * np.array([[-1], [1]])


def within(splats: Splats, bounds: np.ndarray) -> torch.Tensor:
    """Which of them have their centres in a box (2, 3)."""
    low, high = splats.means.new_tensor(bounds - splats.origin)
    return ((splats.means > low) & (splats.means < high)).all(1)


def depth_views(scene: SurfelScene, cameras: Sequence[Camera], downscale: float) -> Iterator[DepthView]:
    with progress.task("Meshing", len(cameras)) as update:
        for done, camera in enumerate(cameras, 1):
            yield DepthView(camera, scene.depth(camera, downscale))
            update(done)


def own_surfels(splats: Splats, mesh: Mesh, voxel: float, up: np.ndarray, cut: float | None) -> Splats:
    """Those that draw the mesh's surface, and not the platter below the height `cut` or beside the object's foot."""
    means, wxyz, log_scales = (tensor.cpu().double().numpy() for tensor in splats.tensors[:3])
    means, size = means + splats.origin, float(np.ptp(mesh.vertices, axis=0).max())
    kept = near_surface(mesh, means, max(4 * voxel, _DEPTH * size))
    if cut is not None:
        kept &= means @ up > cut
        # Near the platter, a surfel must not reach away from the mesh either.
        low = np.flatnonzero(kept & (means @ up < cut + _DEPTH * size))
        arms = Rotation.from_quat(np.roll(wxyz[low], -1, 1)).as_matrix().mT[:, :2] * np.exp(log_scales[low, :2, None])
        tips = means[low, None] + _TIP * np.concatenate([arms, -arms], axis=1)
        tips += np.maximum(cut - tips @ up, 0)[..., None] * up
        kept[low] = near_surface(mesh, tips.reshape(-1, 3), _NEAR * voxel).reshape(-1, 4).all(1)
    return splats.mapped(lambda tensor: tensor[torch.from_numpy(kept).to(tensor.device)])
