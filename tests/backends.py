"""What lets one test serve every back end of the `backend` fixture."""

from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from splatworks.kernels import devices
from splatworks.rendering.rasterize import Rendering, Surface, rasterize


def sized(backend, usual, tiny):
    """`tiny` in Triton's interpreter, where one splat on one tile takes milliseconds."""
    return tiny if backend is not devices.CPU and backend.device.type == "cpu" else usual


def examples(*strategies):
    """Hypothesis's `given` for a test of (backend, *values), with few examples in the interpreter."""

    def decorate(test):
        def run(backend):
            @settings(max_examples=sized(backend, settings().max_examples, 3))
            @given(st.tuples(*strategies))
            def check(values):
                test(backend, *values)

            check()

        return run

    return decorate


def draw(backend, splats, camera, *, extra=None, **options):
    """`rasterize` on this back end, from and to tensors on the CPU."""
    moved = splats.mapped(lambda tensor: tensor.to(backend.device))
    if "object_logits" in options:
        options["object_logits"] = options["object_logits"].to(backend.device)
    with patch.object(devices, "backend_for", return_value=backend):
        out = rasterize(moved, camera, extra=None if extra is None else extra.to(backend.device), **options)
    surface = out.surface and Surface(*(plane.cpu() for plane in vars(out.surface).values()))
    return Rendering(
        out.color.cpu(), out.alpha.cpu(), out.depth.cpu(), None if out.extra is None else out.extra.cpu(), surface
    )
