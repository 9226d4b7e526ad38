"""A quick check that two back ends take the same training step."""

import numpy as np
from torch import Tensor

from splatworks.kernels import layout
from splatworks.kernels.backend import Backend, Viewport

_SPLATS, _WIDTH, _HEIGHT = 40, 37, 21
_TOLERANCE = 0.01  # relative; a pixel or two may fall on the other side of a cut-off


def _step(backend: Backend, surfels: bool) -> dict[str, Tensor]:
    rng = np.random.default_rng(0)
    parameters = rng.normal(scale=0.5, size=(_SPLATS, layout.SH + 48)).astype(np.float32)
    parameters[:, layout.LOG_SCALES : layout.OPACITY_LOGIT] -= 2
    camera = [1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 3, 40, 41, 17, 11, _WIDTH, _HEIGHT, 0.1, 0.2, 0.1]
    if surfels:
        parameters[:, layout.OBJECT_LOGIT] = rng.uniform(-2, 4, _SPLATS)
        camera += [1, 0, 0, 0.2, 0, 1, 0, 0, 0, 0, 1, 3, 3]
    viewport = Viewport(backend.upload(np.array(camera, np.float32)), _WIDTH, _HEIGHT)
    rgb = backend.upload(rng.integers(0, 256, (3, _HEIGHT, _WIDTH), dtype=np.uint8))
    color = backend.upload(np.array([*np.eye(3, 4).ravel(), 0.2, 0.5, 0.8], np.float32))
    rates = backend.upload(np.full(layout.ADAM_FIELDS + 1, 1e-3, np.float32))

    buffers, table = backend.buffers(), backend.pack(backend.upload(parameters))
    state = backend.new_table(_SPLATS, layout.STATE_FIELDS).zero_()
    projection = backend.project(table, _SPLATS, 16, viewport, buffers)
    blended = backend.blend(projection, 3, 1e-4, buffers)
    sums, d_image = backend.photometric_loss(blended.image[-4:], (rgb, None, None), color, (0.8, 0.2), buffers)
    if surfels:
        weights = backend.upload(np.full(4, 0.1, np.float32))
        d_image = backend.shape_loss(blended.image, d_image, viewport, weights, buffers)
    d_pose = backend.project_backward(
        projection, backend.blend_backward(projection, blended, d_image, buffers), state, rates
    )
    return {
        "picture": blended.image[-4:, :_HEIGHT, :_WIDTH],
        "loss": sums,
        "pose gradient": d_pose,
        "gradient": backend.unpack(state, _SPLATS, layout.MOMENTUM, layout.ADAM_FIELDS),
        "step": backend.unpack(table, _SPLATS, 0, parameters.shape[1]) - backend.upload(parameters),
    }


def disagreement(backend: Backend, trusted: Backend, surfels: bool = False) -> str | None:
    """What differs between them, or None."""
    (trusted.prepare_surfels if surfels else trusted.prepare)(training=True)
    found = _step(backend, surfels)
    for name, wanted in _step(trusted, surfels).items():
        error = float((found[name].cpu() - wanted).norm() / wanted.norm())
        # Adam's first step is the gradient's sign, which rounding can flip where the gradient is nearly zero.
        if not error < (0.2 if name == "step" else _TOLERANCE):
            return f"the {name} is off by {error:.1%}"
    return None
