"""The models that `reconstruct` can train: how each one starts, and what it writes."""

from splatworks.formats.splat_ply import write_ply
from splatworks.jobs.reconstruct.sags.design import SagsDesign
from splatworks.runs.costs import Stopwatch
from splatworks.runs.folder import RunFolder
from splatworks.training import checkpoint
from splatworks.training.loop import Trainer
from splatworks.training.seeding import START_SHARE, seed_splats
from splatworks.training.start import Start


class PlainTraining:
    def __init__(self, start: Start) -> None:
        self._model = start.gaussians()
        self.trainer = Trainer(self._model, start.views, start.pictures, start.recipe, start.points.xyz, start.origin)

    def save(self, run: RunFolder, clock: Stopwatch) -> None:
        with clock.stage("saving"):
            write_ply(run.scene, self._model.splats(self.trainer.origin))
            run.compact_scene.unlink(missing_ok=True)  # an overwritten run's, which would pass for this one's


class SagsTraining:
    """Imports its parts when it is used, so that a plain run does not wait for them."""

    def __init__(self, start: Start, design: SagsDesign, compression: float, ply_splats: int) -> None:
        from splatworks.jobs.reconstruct.sags.model import Anchors
        from splatworks.jobs.reconstruct.sags.start import densified, frame_for

        self._pixel_angle, self._ply_splats = start.pixel_angle, ply_splats
        recipe, frame = start.recipe, frame_for(start.points.xyz, start.centers)
        limit = max(2, int(START_SHARE * design.anchors(recipe.max_splats)))
        cloud = densified(start.points, frame, design.flat_midpoints, limit, recipe.random("midpoints", 0))
        splats = seed_splats(cloud.xyz, cloud.rgb, start.centers, recipe)
        self._model = Anchors(
            start.backend, splats, frame, recipe, design, compression, len(start.views), start.pixel_angle
        )
        self.trainer = Trainer(self._model, start.views, start.pictures, recipe, start.points.xyz, start.origin)

    def save(self, run: RunFolder, clock: Stopwatch) -> None:
        from splatworks.formats.sags import write_sags
        from splatworks.jobs.reconstruct.sags.export import plain_splats
        from splatworks.rendering.sags.scene import SagsScene

        with clock.stage("saving"):
            checkpoint.save(run.checkpoint, self.trainer.state())  # a resumed export must meet the same scene
            write_sags(run.compact_scene, compact := self._model.finish(self.trainer.origin))
        with clock.stage("exporting"):
            scene = SagsScene(compact, self.trainer.backend)
            splats = plain_splats(scene, self.trainer, self._pixel_angle, self._ply_splats, run.export_checkpoint)
        with clock.stage("saving"):
            write_ply(run.scene, splats)
