import gc
import os
from importlib.util import find_spec

import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

# Triton reads this on import, so one process has either the interpreter or a GPU.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
TRITON = "interpreter" if os.environ.get("TRITON_INTERPRET") == "1" else "cuda"


def pytest_configure(config):
    for name in "cpu", "interpreter", "cuda":
        config.addinivalue_line("markers", f"on_{name}: runs the kernels of that back end")
    # The interpreter computes inactive lanes too, and NumPy warns of what they hold.
    config.addinivalue_line("filterwarnings", "ignore::RuntimeWarning:triton.runtime.interpreter")


def pytest_unconfigure():
    gc.unfreeze()  # the command line freezes what is loaded, and Triton would report that as leaked


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if hasattr(item, "callspec") and "backend" in item.callspec.params:
            item.add_marker(f"on_{item.callspec.params['backend']}")


@pytest.fixture(scope="session", params=["cpu", TRITON])
def backend(request):
    """Each back end in turn. Select one with `-m on_cpu`, `-m on_interpreter` or `-m on_cuda`."""
    from splatworks.kernels import devices

    if request.param != "interpreter":
        return devices.backend_for(torch.device(request.param))
    if find_spec("triton") is None:
        pytest.skip("Triton is not installed")
    from splatworks.kernels.gpu.backend import GpuBackend

    return GpuBackend(torch.device("cpu"))
