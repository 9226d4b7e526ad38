"""Choosing a device, with a mock for the GPU."""

import logging
import sys
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import pytest
import torch

from splatworks.errors import SplatworksError
from splatworks.kernels import devices
from splatworks.kernels.cpu.backend import CpuBackend
from splatworks.kernels.parity import disagreement

CUDA_ADVICE = "\nCUDA kernel errors might be asynchronously reported.\nCompile with `TORCH_USE_CUDA_DSA`."


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    """A machine with all that a GPU needs. The CPU's kernels stand in for the GPU's."""
    stand_in = CpuBackend()
    (tmp_path / "gcc").touch(0o755)
    (tmp_path / "Python.h").touch()
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setattr(devices, "sysconfig", SimpleNamespace(get_path=lambda *_: tmp_path))
    monkeypatch.setitem(sys.modules, "triton", SimpleNamespace(__version__="3.10.0+git", __spec__=ModuleSpec("", None)))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(devices, "_gpu_backend", lambda _: stand_in)
    return stand_in


@pytest.fixture
def assert_refused(caplog):
    """Both "auto" and "cuda" give this reason; the first then uses the CPU, and the second stops."""

    def check(*words, level=logging.WARNING):
        with caplog.at_level(logging.INFO, "splatworks"):
            assert devices.choose("auto") is devices.CPU
        record = caplog.records[-1]
        assert record.levelno == level and record.message.startswith("Using the CPU")
        with pytest.raises(SplatworksError, match="--device cpu") as error:
            devices.choose("cuda")
        for message in record.message, str(error.value):
            assert all(word in message for word in words) and "\n" not in message, message

    return check


def fail_with(error):
    def fail(*_):
        raise error

    return fail


def test_a_gpu_that_agrees_with_the_cpu_is_taken(gpu):
    assert devices.choose("auto") is devices.choose("cuda") is gpu
    assert devices.choose("cpu") is devices.CPU


@pytest.mark.parametrize(("built", "reason"), [(False, "install a CUDA build"), (True, "check its driver")])
def test_no_gpu(monkeypatch, assert_refused, built, reason):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)
    assert_refused(reason, level=logging.INFO)


@pytest.mark.skipif(sys.platform == "win32", reason="Triton brings its own compiler there")
@pytest.mark.parametrize(("file", "words"), [("gcc", ("C compiler", "install gcc")), ("Python.h", ("python3-dev",))])
def test_a_missing_build_tool_is_named(gpu, tmp_path, assert_refused, file, words):
    (tmp_path / file).unlink()
    assert_refused(*words)


@pytest.mark.skipif(sys.platform == "win32", reason="Triton brings its own compiler there")
def test_cc_names_the_compiler(gpu, tmp_path, monkeypatch, assert_refused):
    monkeypatch.setenv("CC", "other-cc")
    assert_refused("C compiler", "CC")
    (tmp_path / "gcc").rename(tmp_path / "other-cc")
    assert devices.choose("cuda") is gpu


def test_triton_is_absent(gpu, monkeypatch, assert_refused):
    monkeypatch.setitem(sys.modules, "triton", None)
    assert_refused("pip install triton")


def test_triton_is_old(gpu, assert_refused):
    sys.modules["triton"].__version__ = "3.5.1"
    assert_refused("3.5.1 is too old")


def test_triton_is_broken(gpu, tmp_path, monkeypatch, assert_refused):
    (tmp_path / "triton.py").write_text("raise ImportError('libstdc++ is too old')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "triton")
    assert_refused("Triton cannot be loaded", "libstdc++")


@pytest.mark.parametrize(
    ("method", "spoil", "what"),
    [
        ("blend", lambda blended: blended.image[0].mul_(1.1), "picture"),
        ("blend", lambda blended: blended.image[0, 5, 5].fill_(torch.nan), "picture"),
        ("photometric_loss", lambda results: results[0].mul_(1.1), "loss"),
        ("blend_backward", lambda screen: screen[0].zero_(), "gradient"),
    ],
)
def test_a_gpu_that_disagrees_is_refused(gpu, monkeypatch, assert_refused, method, spoil, what):
    sound = getattr(gpu, method)

    def spoiled(*args):
        spoil(result := sound(*args))
        return result

    monkeypatch.setattr(gpu, method, spoiled)
    assert_refused("failed a check against the CPU", f"{what} is off")


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (RuntimeError(f"CUDA error: no kernel image is available{CUDA_ADVICE}"), "no kernel image is available"),
        (Exception("at 3:4:\ndef forward(\n    ^\nunsupported tuple"), "unsupported tuple"),
        (RuntimeError(f"CUDA error: out of memory{CUDA_ADVICE}"), "memory is full"),
    ],
)
def test_a_gpu_that_raises_is_refused_with_the_cause(gpu, monkeypatch, assert_refused, error, reason):
    monkeypatch.setattr(gpu, "blend", fail_with(error))
    assert_refused(reason)


@pytest.mark.parametrize("surfels", [False, True])
def test_each_back_end_passes_the_check(backend, surfels):
    assert disagreement(backend, devices.CPU, surfels) is None


def test_unknown_devices_are_named():
    with pytest.raises(SplatworksError, match=r"'tpu'.*auto, cpu or cuda"):
        devices.choose("tpu")
    with pytest.raises(SplatworksError, match="no kernels for mps"):
        devices.backend_for(torch.device("mps"))


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("Tried to allocate 2.00 GiB"),
        RuntimeError(f"CUDA error: out of memory{CUDA_ADVICE}"),
        RuntimeError("Triton Error [CUDA]: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    ],
)
def test_running_out_of_memory_gives_the_remedy(error):
    with pytest.raises(SplatworksError, match=r"^The GPU ran out of memory\. Use less\.$"):
        devices.memory_errors("Use less.")(fail_with(error))()


def test_other_errors_are_not_blamed_on_memory():
    with pytest.raises(RuntimeError, match="illegal"):
        devices.memory_errors("Use less.")(fail_with(RuntimeError("CUDA error: an illegal memory access")))()
