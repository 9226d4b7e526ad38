"""What the main training starts from: the photos that can be read, the settings, and the survey."""

from contextlib import closing
from dataclasses import asdict, dataclass, replace
from typing import Any

from splatworks.capture.start_points import start_points
from splatworks.capture.turntable.types import Turntable
from splatworks.capture.types import Points
from splatworks.jobs.scan import presets
from splatworks.jobs.scan.design import ScanDesign
from splatworks.jobs.scan.site import Site, site_of
from splatworks.jobs.scan.survey import Survey, survey
from splatworks.jobs.scan.windows import window_of
from splatworks.kernels.backend import Backend
from splatworks.runs.budget import within_memory
from splatworks.runs.costs import Stopwatch
from splatworks.runs.folder import RunFolder
from splatworks.runs.resuming import is_finished, save_start, saved_start
from splatworks.runs.selection import Selection
from splatworks.runs.settings import check_same, fingerprint
from splatworks.training.picture_cache import PictureCache
from splatworks.training.recipe import Recipe


@dataclass(frozen=True)
class Options:
    """Those that training depends on. Sizes that are None come from the preset."""

    quality: str
    seed: int
    steps: int | None
    max_splats: int | None
    downscale: int | None
    sh_degree: int
    exposure: bool
    keep_platter: bool


@dataclass(frozen=True)
class Finishing:
    """The options that come after training, which a finished run can change."""

    close_base: bool
    threshold: float

    def differs_from(self, run: RunFolder) -> bool:
        return not asdict(self).items() <= run.read_report()["settings"].items()


@dataclass(frozen=True)
class Request:
    """What the caller asks for."""

    run: RunFolder
    options: Options
    design: ScanDesign
    finishing: Finishing
    resume: bool


@dataclass(frozen=True, eq=False)
class Start:
    """`request` has what the pictures decided, and `settings` are those that the report states."""

    request: Request
    settings: dict[str, Any]
    turntable: Turntable
    photos: Selection
    points: Points
    site: Site
    survey: Survey

    def recipe(self, backend: Backend) -> Recipe:
        """That of the main training."""
        options, design = self.request.options, self.request.design
        preset = presets.PRESETS[backend.device.type][options.quality]
        windows = [window_of(camera, self.survey.outline)[0] for camera in self.photos.cameras]
        downscale = options.downscale or presets.working_downscale(preset, windows)
        steps, splats = presets.steps_and_splats(preset, windows, downscale)
        splats = round(splats * presets.ROOM_FACTOR) if design.background else splats
        splats = options.max_splats or within_memory(backend, splats, options.sh_degree)
        refine = design.refine and self.turntable.source != "supplied"
        return Recipe(
            options.steps or steps, splats, downscale, options.sh_degree, options.exposure, refine, seed=options.seed
        )


def start_of(
    backend: Backend, request: Request, turntable: Turntable, photos: Selection, clock: Stopwatch
) -> Start | None:
    """That of the run being resumed, or a new one, which is saved with the settings. None if the run is finished."""
    run, recipe = request.run, _survey_recipe(photos, request.options)
    run.work.mkdir(parents=True, exist_ok=True)
    with closing(PictureCache(backend, recipe.downscale, run.work)) as pictures:
        with clock.stage("pictures"):
            photos = photos.readable(pictures)
        # Cut-outs say for themselves what the object is.
        if all(pictures.get(view).alpha is not None for view in photos.views):
            design, options = replace(request.design, background=False), replace(request.options, keep_platter=True)
            request = replace(request, design=design, options=options)
        settings = asdict(request.options) | asdict(request.design)
        settings |= {"device": backend.device.type, "training_photos": fingerprint(photos.train)}
        if request.resume and run.report.exists() and not run.start.exists() and request.finishing.differs_from(run):
            check_same(run, run.read_report()["settings"], settings)
            run.reopen()
        stated = settings | asdict(request.finishing)
        if is_finished(run, stated, request.resume):
            return None
        if saved := saved_start(run, settings, request.resume):
            site = site_of(turntable, photos.views, saved["xyz"])
            points, found = Points(saved["xyz"], saved["rgb"]), Survey.of(saved, site.origin)
            return Start(request, stated, turntable, photos, points, site, found)

        with clock.stage("start_points"):
            # Supplied poses owe nothing to held-out photos, but the tracks that were found with them do.
            is_tainted = turntable.source == "supplied" and photos.held_out
            posed = replace(turntable.capture, points=None) if is_tainted else turntable.capture
            points = start_points(posed, photos.train, seed=recipe.seed, views=photos.views)
            site = site_of(turntable, photos.views, points.xyz)
        with clock.stage("survey"):
            keep_platter = request.options.keep_platter
            found = survey(backend, photos.views, pictures, points, recipe, request.design, site, keep_platter)
    save_start(run, settings, {"xyz": points.xyz, "rgb": points.rgb} | found.arrays())
    return Start(request, stated, turntable, photos, points, site, found)


def _survey_recipe(photos: Selection, options: Options) -> Recipe:
    """The sizes that were asked of the main training cap it."""
    downscale = max(presets.working_downscale(presets.SURVEY, photos.cameras), options.downscale or 1)
    steps, splats = presets.steps_and_splats(presets.SURVEY, photos.cameras, downscale)[0], presets.SURVEY.splats
    steps, splats = min(steps, options.steps or steps), min(splats, options.max_splats or splats)
    return Recipe(steps, splats, downscale, min(options.sh_degree, 1), options.exposure, seed=options.seed)
