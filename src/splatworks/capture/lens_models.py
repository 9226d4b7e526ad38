"""How COLMAP's camera models lay out their parameters. Their mathematics stays in pycolmap."""

import math
from typing import NamedTuple

from splatworks.capture.limits import MAX_PIXELS, MAX_SIDE
from splatworks.capture.types import Lens

_FOCALS = 1e-3, 1e5  # in longer sides of the picture; the principal point may be as far out


class Model(NamedTuple):
    """A model's parameters are its focal lengths (0, 1 or 2), then cx and cy, then the distortion."""

    name: str
    focal_count: int
    param_count: int


MODELS = (  # the position is COLMAP's model id
    Model("SIMPLE_PINHOLE", 1, 3),
    Model("PINHOLE", 2, 4),
    Model("SIMPLE_RADIAL", 1, 4),
    Model("RADIAL", 1, 5),
    Model("OPENCV", 2, 8),
    Model("OPENCV_FISHEYE", 2, 8),
    Model("FULL_OPENCV", 2, 12),
    Model("FOV", 2, 5),
    Model("SIMPLE_RADIAL_FISHEYE", 1, 4),
    Model("RADIAL_FISHEYE", 1, 5),
    Model("THIN_PRISM_FISHEYE", 2, 12),
    Model("RAD_TAN_THIN_PRISM_FISHEYE", 2, 16),
    Model("SIMPLE_DIVISION", 1, 4),
    Model("DIVISION", 2, 5),
    Model("SIMPLE_FISHEYE", 1, 3),
    Model("FISHEYE", 2, 4),
    Model("EUCM", 2, 6),
    Model("EQUIRECTANGULAR", 0, 2),
)
MODEL_IDS = {model.name: index for index, model in enumerate(MODELS)}

# The model with two focal lengths that holds each model with one.
_TWO_FOCALS = {
    "SIMPLE_PINHOLE": "PINHOLE",
    "SIMPLE_RADIAL": "OPENCV",
    "RADIAL": "OPENCV",
    "SIMPLE_RADIAL_FISHEYE": "OPENCV_FISHEYE",
    "RADIAL_FISHEYE": "OPENCV_FISHEYE",
    "SIMPLE_DIVISION": "DIVISION",
    "SIMPLE_FISHEYE": "FISHEYE",
}


def checked_lens(model: str, width: float, height: float, params: tuple[float, ...]) -> Lens:
    """A lens from values found in a file. Raises ValueError with the cause, for the reader to put in context."""
    if model not in MODEL_IDS:
        raise ValueError(f"the camera model {model!r} is unknown")
    _, focal_count, param_count = MODELS[MODEL_IDS[model]]
    if len(params) != param_count:
        raise ValueError(f"{model} takes {param_count} parameters, not {len(params)}")
    if not all(1 <= side <= MAX_SIDE and side % 1 == 0 for side in (width, height)):
        raise ValueError(f"the picture size {width} x {height} is not a whole number from 1 to {MAX_SIDE}")
    if width * height > MAX_PIXELS:
        raise ValueError(f"the picture size {width} x {height} is past the limit of {MAX_PIXELS // 10**6} megapixels")
    if not all(map(math.isfinite, params)) or min(params[: focal_count or 2]) <= 0:
        raise ValueError(f"the camera parameters {params} are not finite with a positive focal length")
    low, high = (share * max(width, height) for share in _FOCALS)
    if min(params[: focal_count or 2]) < low or max(map(abs, params[: focal_count + 2])) > high:
        raise ValueError(f"the camera parameters {params} do not suit a picture of {width} x {height} pixels")
    return Lens(model, int(width), int(height), tuple(map(float, params)))


def intrinsics(lens: Lens) -> tuple[float, float, float, float]:
    """fx, fy, cx and cy in pixels. For a panorama, the pixels per radian and its middle."""
    count = MODELS[MODEL_IDS[lens.model]].focal_count
    if count == 0:
        return lens.width / math.tau, lens.height / math.pi, lens.width / 2, lens.height / 2
    return lens.params[0], lens.params[count - 1], lens.params[count], lens.params[count + 1]


def distortion(lens: Lens) -> tuple[float, ...]:
    """The parameters that follow the principal point."""
    return lens.params[MODELS[MODEL_IDS[lens.model]].focal_count + 2 :]


def is_pinhole(lens: Lens) -> bool:
    """Whether the lens keeps straight lines straight."""
    return "FISHEYE" not in lens.model and lens.model != "EQUIRECTANGULAR" and not any(distortion(lens))


def resize_lens(lens: Lens, width: int, height: int) -> Lens:
    """The same lens on another pixel grid. Where the axes scale differently, one focal length becomes two."""
    if (width, height) == (lens.width, lens.height):
        return lens
    if lens.model == "EQUIRECTANGULAR":
        return Lens(lens.model, width, height, (float(width), float(height)))
    sx, sy = width / lens.width, height / lens.height
    fx, fy, cx, cy = intrinsics(lens)
    model = MODELS[MODEL_IDS[lens.model if sx == sy else _TWO_FOCALS.get(lens.model, lens.model)]]
    params = (*(fx * sx, fy * sy)[: model.focal_count], cx * sx, cy * sy, *distortion(lens))
    return Lens(model.name, width, height, params + (0.0,) * (model.param_count - len(params)))
