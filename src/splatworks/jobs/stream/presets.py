"""From options and cameras to what the encoder does. Nothing here looks at the clock."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from splatworks.errors import SplatworksError
from splatworks.geometry.camera import Camera
from splatworks.jobs.stream import sam
from splatworks.jobs.stream.design import StreamDesign
from splatworks.jobs.stream.encoder import Method
from splatworks.jobs.stream.flow import FlowEstimator, dis_flow
from splatworks.jobs.stream.plan import Plan
from splatworks.kernels import devices
from splatworks.kernels.backend import Backend
from splatworks.progress import log
from splatworks.runs import presets
from splatworks.runs.budget import check_budget, within_memory
from splatworks.runs.settings import check_compression, check_options
from splatworks.training.recipe import Recipe

MASKS = "auto", "sam", "fusion"
_REFERENCE_VIEWS = 24  # with fewer, a frame takes more passes through them
_DENSE = np.radians(10)  # between neighbouring cameras; sparser ones cannot tell how colour depends on the view


@dataclass(frozen=True)
class Effort:
    """Passes through the cameras, and live splats for each pixel that changes; see Plan."""

    seek_passes: int
    offset_passes: int
    residual_passes: int
    density: float


EFFORTS = {
    "draft": Effort(seek_passes=30, offset_passes=2, residual_passes=2, density=0.15),
    "standard": Effort(seek_passes=100, offset_passes=3, residual_passes=6, density=0.25),
    "best": Effort(seek_passes=200, offset_passes=4, residual_passes=12, density=0.4),
}


@dataclass(frozen=True)
class Options:
    """The encoder's options, as `stream` describes them, and the back end that they choose."""

    quality: str = "standard"
    device: str = "auto"
    seed: int = 0
    steps: int | None = None
    max_splats: int | None = None
    downscale: int | None = None
    sh_degree: int | None = None
    exposure: bool = True
    segment: int = 30
    compression: float = 1.0
    masks: str = "auto"
    flow: FlowEstimator = dis_flow
    design: StreamDesign | None = None
    backend: Backend = field(init=False)

    def __post_init__(self) -> None:
        numbers = {name: getattr(self, name) for name in ("steps", "max_splats", "downscale", "sh_degree", "segment")}
        check_options(self.quality, **numbers)
        check_compression(self.compression)
        if self.masks not in MASKS:
            raise SplatworksError(f"There are no masks from {self.masks!r}. Choose {', '.join(MASKS)}.")
        object.__setattr__(self, "backend", devices.choose(self.device))
        check_budget(self.backend, self.max_splats, self.sh_degree or 0)


@dataclass(frozen=True)
class Setup:
    """The first frame's recipe, and the plan and method for every frame."""

    backend: Backend
    quality: str
    recipe: Recipe
    plan: Plan
    method: Method

    @classmethod
    def of(cls, options: Options, cameras: Sequence[Camera]) -> "Setup":
        backend = options.backend
        backend.prepare(training=True)
        preset, effort = presets.PRESETS[backend.device.type][options.quality], EFFORTS[options.quality]
        downscale = options.downscale or presets.working_downscale(preset, cameras)
        steps, splats = presets.steps_and_splats(preset, cameras, downscale)
        sh_degree = _sh_degree(cameras) if options.sh_degree is None else options.sh_degree
        steps, splats = options.steps or steps, options.max_splats or within_memory(backend, splats, sh_degree)
        recipe = Recipe(steps, splats, downscale, sh_degree, options.exposure, seed=options.seed)
        more = (_REFERENCE_VIEWS / len(cameras)) ** 0.5
        passes = effort.seek_passes, effort.offset_passes, effort.residual_passes
        seek, offset, residual = (max(2, round(more * each)) for each in passes)
        design = options.design or StreamDesign()
        density = effort.density if design.confidence else recipe.max_splats  # then every splat is live
        plan = Plan(options.segment, seek, offset, residual, density, splats, options.compression, options.seed)
        method = Method(design, options.flow, _segmenter(options.masks, backend))
        return cls(backend, options.quality, recipe, plan, method)

    @property
    def settings(self) -> dict[str, Any]:
        """For the report, and to tell whether a resumed run is the same."""
        recipe = {
            name: value for name, value in asdict(self.recipe).items() if name not in ("refine_poses", "antialiased")
        }
        estimator = getattr(self.method.flow, "__name__", type(self.method.flow).__name__)
        own = {"quality": self.quality, "device": self.backend.device.type, "flow_estimator": estimator}
        own["masks"] = "sam" if self.method.segmenter else "fusion"
        return own | recipe | asdict(self.plan) | asdict(self.method.design)


def _sh_degree(cameras: Sequence[Camera]) -> int:
    axes = np.array([camera.cam_from_world[2, :3] for camera in cameras])
    return 2 if np.median(np.sort(axes @ axes.T, axis=1)[:, -2]) > np.cos(_DENSE) else 0


def _segmenter(masks: str, backend: Backend) -> sam.Sam2 | None:
    if masks == "auto" and sam.is_installed() and backend is devices.CPU:
        log.info("Fusing motion masks in 3D, as SAM 2 takes seconds for each picture on a CPU. --masks sam uses it.")
        return None
    return sam.Sam2(backend.device) if masks == "sam" or (masks == "auto" and sam.is_installed()) else None
