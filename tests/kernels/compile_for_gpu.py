"""Compile every Triton kernel, with the arguments that the back end really passes, for a GPU that need not be here.

Usage: compile_for_gpu.py CAPABILITY. Prints one JSON list with each kernel's use of registers and memory.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from splatworks.kernels import anchor_layout, layout
from splatworks.kernels.backend import AnchorState, Decodable, Viewport
from splatworks.kernels.gpu.backend import GpuBackend


class Compiling(GpuBackend):
    def __init__(self):
        super().__init__(torch.device("cpu"))
        self.compiled = {}

    def launch(self, kernel, grid, *args, **options):
        compiled = kernel.warmup(*args, grid=grid, enable_fp_fusion=True, **options)
        self.compiled[compiled.hash] = f"{kernel.fn.__module__.rpartition('.')[2]}.{kernel.fn.__name__}", compiled
        for arg in args:
            if isinstance(arg, torch.Tensor):
                arg.zero_()  # nothing ran, and the host must not read rubbish


def launch_everything(backend):
    """Call every method of the back end, once for each variant of its kernels. Nothing runs, so any values will do."""
    table, buffers = backend.pack(torch.zeros(40, 59)), backend.buffers()
    backend.unpack(backend.take(table, torch.arange(40)), 40, 0, 3)
    for width, height in (4096, 4096), (64, 48):
        viewport = Viewport(torch.zeros(layout.CAMERA_FIELDS), width, height)
        projection = backend.project(table, 40, 16, viewport, buffers)
    for features in torch.zeros(40, 8), 4, 3:
        blended = backend.blend(projection, features, 1e-4, buffers)
        screen = backend.blend_backward(projection, blended, blended.image, buffers)
    backend.project_backward(projection, screen, table, None)
    backend.project_backward(projection, screen, backend.new_table(40, layout.STATE_FIELDS), torch.zeros(15))
    columns = [torch.zeros(40, *shape) for shape in ((3,), (4,), (3,), (), (16, 3))]
    backend.columns_backward(backend.project_columns(columns, 16, viewport), screen, columns)
    rgb = torch.zeros(3, 48, 64, dtype=torch.uint8)
    for plane in None, rgb[0]:
        backend.photometric_loss(blended.image, (rgb, plane, plane), torch.zeros(15), (0.8, 0.2), buffers)
    for_surfels = Viewport(torch.zeros(layout.SURFEL_CAMERA_FIELDS), 64, 48)
    flat = backend.project(table, 40, 16, for_surfels, buffers)
    blended = backend.blend(flat, 3, 1e-4, buffers)
    d_image = backend.shape_loss(blended.image, blended.image[layout.COLOR :], for_surfels, torch.zeros(4), buffers)
    screen = backend.blend_backward(flat, blended, d_image, buffers)
    backend.project_backward(flat, screen, table, None)
    backend.project_backward(flat, screen, backend.new_table(40, layout.STATE_FIELDS), torch.zeros(15))
    columns[-1] = torch.zeros(40, 9, 3)  # rows that are no multiple of 16 bytes
    backend.columns_backward(backend.project_columns(columns, 9, for_surfels), screen, columns)
    inputs, indices = torch.zeros(40, anchor_layout.INPUTS), torch.zeros(80, dtype=torch.int32)
    for pairs in None, indices:
        points = Decodable(inputs, pairs, table, 40, torch.zeros(anchor_layout.WEIGHTS), 2.0)
        backend.decode(points, viewport, table)
    seen, d_points, _ = backend.decode_backward(points, projection, screen, table, buffers)
    backend.step_anchors(inputs, AnchorState(table, table, inputs, indices, indices), seen, d_points, table)


def usage(name, compiled):
    with tempfile.TemporaryDirectory() as folder:
        (cubin := Path(folder, "kernel.cubin")).write_bytes(compiled.asm["cubin"])
        text = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", cubin], text=True)
    registers, stack = (int(re.search(rf"{key}:(\d+)", text)[1]) for key in ("REG", "STACK"))
    ptx = compiled.asm["ptx"]
    return {
        "name": name,
        "registers": registers,
        "spilled_bytes": stack,
        "shared_bytes": compiled.metadata.shared,
        "atomics": len(re.findall(r"\b(?:atom|red)\.global", ptx)),
        "float64_arithmetic": len(re.findall(r"\b(?:mul|fma|div|sub)\S*\.f64", ptx)),
    }


if __name__ == "__main__":
    target = GPUTarget("cuda", int(sys.argv[1]), 32)
    triton.runtime.driver.set_active(
        SimpleNamespace(get_current_device=lambda: 0, get_current_stream=lambda _: 0, get_current_target=lambda: target)
    )
    launch_everything(backend := Compiling())
    print(json.dumps([usage(*entry) for entry in backend.compiled.values()]))
