"""What lets one test serve every back end of the `backend` fixture."""

from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from splatworks.geometry.splats import Splats
from splatworks.kernels import devices
from splatworks.rendering.rasterize import Rendering, rasterize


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
    moved = Splats(*(tensor.to(backend.device) for tensor in splats.tensors), splats.origin, splats.antialiased)
    with patch.object(devices, "backend_for", return_value=backend):
        out = rasterize(moved, camera, extra=None if extra is None else extra.to(backend.device), **options)
    return Rendering(*(None if plane is None else plane.cpu() for plane in vars(out).values()))
