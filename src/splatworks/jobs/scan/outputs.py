"""A scan's files, from its trained surfels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from splatworks.capture.types import Photo
from splatworks.errors import SplatworksError
from splatworks.formats.glb import write_glb
from splatworks.formats.mesh_ply import write_mesh_ply
from splatworks.formats.splat_ply import write_ply
from splatworks.geometry.mesh import Mesh
from splatworks.geometry.splats import Splats
from splatworks.geometry.transform import transform_splats
from splatworks.jobs.scan.masks import masks_of
from splatworks.jobs.scan.platter import Platter, find_platter, refine_platter
from splatworks.jobs.scan.sampling import all_around
from splatworks.jobs.scan.shape import box_around, depth_views, own_surfels, sample_surface, within
from splatworks.jobs.scan.start import Start
from splatworks.jobs.scan.trainer import TurntableTrainer
from splatworks.jobs.scan.windows import Windows
from splatworks.meshing import DepthView, ViewStore, bake_texture, extract_surface, fuse
from splatworks.progress import log
from splatworks.rendering.scene import SurfelScene
from splatworks.runs.costs import Stopwatch
from splatworks.runs.pictures import picture_paths, write_pictures

_MARGIN, _SKIRT = 0.1, 0.015  # of the surveyed object's size
_MIN_PIECE = 0.1  # of the largest one's area
# Pixels. A layer of surfels fits the outline with its outer face, while the median depth lies in its middle.
_GROWTH = 0.5
_MESHED_VIEWS = 160  # at most; further ones would show the same surfels again


@dataclass(frozen=True, eq=False)
class Shape:
    """The object alone. `voxel` and `views` are those of the fusion."""

    mesh: Mesh
    splats: Splats
    voxel: float
    views: ViewStore
    platter: Platter | None


class Outputs:
    """Meshes what the `trainer` has made of the `windows`, and writes the files."""

    def __init__(self, trainer: TurntableTrainer, windows: Windows, start: Start) -> None:
        self._trainer, self._windows, self._start = trainer, windows, start
        self._site, self._survey, request = start.site, start.survey, start.request
        self._bounds, self._downscale = box_around(start.survey.outline, _MARGIN), trainer.recipe.downscale
        threshold = request.finishing.threshold if request.design.background else 0
        turning = trainer.surfels.labelled(start.site.origin).object(threshold)
        inside = within(turning, self._bounds)
        self._splats = turning.mapped(lambda tensor: tensor[inside])
        self._scene = SurfelScene(self._splats, trainer.backend)
        meshed = all_around([view.camera for view in windows.views], _MESHED_VIEWS)
        self._views = [windows.views[index] for index in meshed]
        self._cameras = [
            replace(
                view.camera.downscaled(self._downscale),
                cam_from_world=trainer.refined_pose(view.photo.name, view.camera.cam_from_world),
            )
            for view in self._views
        ]

    def shape(self) -> Shape:
        up, platter, request = self._site.up, self._survey.platter, self._start.request
        volume = fuse(self._depth_views(), self._bounds).grown(_GROWTH)
        if not request.options.keep_platter:
            samples = sample_surface(self._scene, self._cameras, self._downscale, self._site)
            # The survey's platter may be rough, and this one is smooth. A board's needs no finding.
            features = self._start.points.xyz
            found = find_platter(samples, features, up, volume.voxel) if self._site.platter is None else None
            platter = found or (platter and refine_platter(platter, samples, up))
        if platter:
            log.info("Removing the platter. If a part of the object went with it, add --keep-platter.")
        skirt, growth = _SKIRT * float(np.ptp(self._survey.outline, axis=0).max()), _GROWTH * volume.views.footprint
        height = platter.height + min(2 * platter.roughness, skirt) + growth if platter else None
        try:
            mesh = extract_surface(
                volume, up=up, height=height, skirt=skirt, close_base=request.finishing.close_base, min_piece=_MIN_PIECE
            )
        except SplatworksError as error:
            raise SplatworksError(
                "The photos agree on no surface of an object. Take them closer and in smaller steps, "
                "or, if the object is very flat, add --keep-platter."
            ) from error
        splats = own_surfels(self._splats, mesh, volume.voxel, up, height)
        return Shape(mesh, splats, volume.voxel, volume.views, platter)

    def write(self, shape: Shape, photos: Sequence[Photo], clock: Stopwatch) -> None:
        """With a mask for each of the `photos`."""
        run = self._start.request.run
        with clock.stage("saving"):
            run.drop_scan()
            write_ply(run.scene, shape.splats)
            run.compact_scene.unlink(missing_ok=True)  # an overwritten run's, which would pass for this one's
            write_mesh_ply(run.mesh, shape.mesh)
            self._write_background(run.background)
        with clock.stage("masks"):
            scene = SurfelScene(shape.splats, self._trainer.backend)
            write_pictures("Masks", masks_of(scene, photos, self._downscale), picture_paths(photos, run.masks))
        with clock.stage("texturing"):
            try:
                textured = bake_texture(shape.mesh, shape.views)
            except SplatworksError as error:
                raise SplatworksError(
                    f"{run.mesh} is written, but is too ragged to texture: the object was not told from its "
                    "background. Check that the camera and the light kept still."
                ) from error
            write_glb(run.textured_mesh, textured, self._site.up)

    def _write_background(self, path: Path) -> None:
        """What stood still, placed as in the first training photo. Only the survey has seen the whole pictures."""
        if self._start.request.design.background:
            surfels, site = self._survey.surfels, self._site
            object_from_room = np.linalg.inv(site.room_from_object[self._windows.views[0].photo.name])
            room = replace(surfels.where(surfels.logits <= 0).splats, origin=np.zeros(3))
            room = transform_splats(room, object_from_room)
            write_ply(path, replace(room, origin=room.origin + site.origin))

    def _depth_views(self) -> Iterator[DepthView]:
        """Each with its training picture, at the exposure that all of them share."""
        for drawn, view in zip(depth_views(self._scene, self._cameras, self._downscale), self._views, strict=True):
            matrix, picture = self._trainer.exposure_of(view.photo.name), self._windows.get(view)
            rgb = cv2.merge(list(picture.rgb))
            if picture.alpha is not None:
                rgb = cv2.divide(rgb, cv2.merge([picture.alpha] * 3), scale=255)
            rgb = cv2.transform(rgb, np.linalg.solve(matrix[:, :3], np.column_stack([np.eye(3), -255 * matrix[:, 3]])))
            yield replace(drawn, rgb=rgb, known=None if picture.mask is None else picture.mask > 0)
