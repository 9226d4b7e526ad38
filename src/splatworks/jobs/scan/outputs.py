"""A scan's files, from its trained surfels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from splatworks.capture.lenses import through_lens, views_of
from splatworks.capture.types import Photo
from splatworks.errors import SplatworksError
from splatworks.formats.glb import write_glb
from splatworks.formats.mesh_ply import write_mesh_ply
from splatworks.formats.splat_ply import write_ply
from splatworks.geometry.mesh import Mesh
from splatworks.geometry.splats import Splats
from splatworks.geometry.transform import transform_splats
from splatworks.jobs.scan.platter import Platter, find_platter, refine_platter
from splatworks.jobs.scan.rig import Rig
from splatworks.jobs.scan.shape import box_around, depth_views, own_surfels, sample_surface, within
from splatworks.jobs.scan.survey import Survey
from splatworks.jobs.scan.trainer import TurntableTrainer
from splatworks.jobs.scan.windows import Windows
from splatworks.meshing import DepthView, bake_texture, extract_surface, fuse
from splatworks.progress import log
from splatworks.rendering.scene import SurfelScene
from splatworks.runs.costs import Stopwatch
from splatworks.runs.folder import RunFolder
from splatworks.runs.pictures import picture_paths, write_pictures

_MARGIN, _SKIRT = 0.1, 0.015  # of the surveyed object's size
_MIN_PIECE = 0.1  # of the largest one's area
# Pixels. A layer of surfels fits the outline with its outer face, while the median depth lies in its middle.
_GROWTH = 0.5
_STRIP_PIXELS = 2_000_000  # of a mask, drawn at a time


@dataclass(frozen=True, eq=False)
class Shape:
    """The object alone. `voxel` is that of the fusion."""

    mesh: Mesh
    splats: Splats
    voxel: float
    platter: Platter | None


class Outputs:
    def __init__(self, trainer: TurntableTrainer, windows: Windows, rig: Rig, survey: Survey, threshold: float) -> None:
        self._trainer, self._windows, self._rig, self._survey = trainer, windows, rig, survey
        self._bounds, self._downscale = box_around(survey.outline, _MARGIN), trainer.recipe.downscale
        turning = trainer.surfels.labelled(rig.origin).object(threshold if trainer.surfels.design.background else 0)
        inside = within(turning, self._bounds)
        self._splats = turning.mapped(lambda tensor: tensor[inside])
        self._scene = SurfelScene(self._splats, trainer.backend)
        self._cameras = [
            replace(
                view.camera.downscaled(self._downscale),
                cam_from_world=trainer.refined_pose(view.photo.name, view.camera.cam_from_world),
            )
            for view in windows.views
        ]

    def shape(self, features: np.ndarray, keep_platter: bool, close_base: bool) -> Shape:
        up, platter = self._rig.up, self._survey.platter
        volume = fuse(self._views(), self._bounds).grown(_GROWTH)
        if not keep_platter:
            samples = sample_surface(self._scene, self._cameras, self._downscale, self._rig)
            # The survey's platter may be rough, and this one is smooth. A board's needs no finding.
            found = find_platter(samples, features, up, volume.voxel) if self._rig.platter is None else None
            platter = found or (platter and refine_platter(platter, samples, up))
        if platter:
            log.info("Removing the platter. If a part of the object went with it, add --keep-platter.")
        skirt, growth = _SKIRT * float(np.ptp(self._survey.outline, axis=0).max()), _GROWTH * volume.views.footprint
        height = platter.height + min(2 * platter.roughness, skirt) + growth if platter else None
        try:
            mesh = extract_surface(
                volume, up=up, height=height, skirt=skirt, close_base=close_base, min_piece=_MIN_PIECE, max_hole=1
            )
        except SplatworksError as error:
            raise SplatworksError(
                "The photos agree on no surface of an object. Take them closer and in smaller steps, "
                "or, if the object is very flat, add --keep-platter."
            ) from error
        return Shape(mesh, own_surfels(self._splats, mesh, volume.voxel, up, height), volume.voxel, platter)

    def write(self, run: RunFolder, shape: Shape, photos: Sequence[Photo], clock: Stopwatch) -> None:
        """With a mask for each of the `photos`."""
        with clock.stage("saving"):
            run.drop_scan()
            write_ply(run.scene, shape.splats)
            run.compact_scene.unlink(missing_ok=True)  # an overwritten run's, which would pass for this one's
            write_mesh_ply(run.mesh, shape.mesh)
            self._write_background(run.background)
        with clock.stage("masks"):
            scene = SurfelScene(shape.splats, self._trainer.backend)
            write_pictures("Masks", (mask_of(scene, photo) for photo in photos), picture_paths(photos, run.masks))
        with clock.stage("texturing"):
            try:
                textured = bake_texture(shape.mesh, self._views())
            except SplatworksError as error:
                raise SplatworksError(
                    f"{run.mesh} is written, but is too ragged to texture: the object was not told from its "
                    "background. Check that the camera and the light kept still."
                ) from error
            write_glb(run.textured_mesh, textured, self._rig.up)

    def _write_background(self, path: Path) -> None:
        """What stood still, placed as in the first training photo. Only the survey has seen the whole pictures."""
        if self._trainer.surfels.design.background:
            surfels, rig = self._survey.surfels, self._rig
            object_from_room = np.linalg.inv(rig.room_from_object[self._windows.views[0].photo.name])
            room = replace(surfels.where(surfels.logits <= 0).splats, origin=np.zeros(3))
            room = transform_splats(room, object_from_room)
            write_ply(path, replace(room, origin=room.origin + rig.origin))

    def _views(self) -> Iterator[DepthView]:
        """Each with its training picture, at the exposure that all of them share."""
        for drawn, view in zip(
            depth_views(self._scene, self._cameras, self._downscale), self._windows.views, strict=True
        ):
            matrix, picture = self._trainer.exposure_of(view.photo.name).astype(np.float32), self._windows.get(view)
            rgb = picture.rgb / (np.float32(255) if picture.alpha is None else np.maximum(picture.alpha, np.float32(1)))
            rgb = (rgb.transpose(1, 2, 0) - matrix[:, 3]) @ np.linalg.inv(matrix[:, :3]).T
            yield replace(drawn, rgb=rgb, known=None if picture.mask is None else picture.mask > 0)


def mask_of(scene: SurfelScene, photo: Photo) -> np.ndarray:
    """(H, W) at the photo's size and through its lens: 1 where the object covers most of the pixel, and else 0."""
    alphas = []
    for camera in (view.camera for view in views_of(photo)):
        alphas.append(alpha := np.empty((camera.height, camera.width, 1), np.float32))
        rows = max(1, _STRIP_PIXELS // camera.width)
        for top in range(0, camera.height, rows):
            strip = replace(camera, height=min(rows, camera.height - top), cy=camera.cy - top)
            alpha[top : top + rows, :, 0] = (1 - scene.planes(strip)[-1]).cpu().numpy()
    return (through_lens(photo, alphas)[..., 0] > 0.5).astype(np.float32)
