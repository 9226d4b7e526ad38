"""The GPU back end on torch's meta device, which has shapes and no values. No kernel runs.

As with a real GPU, its tensors cannot be mixed with the host's or read by NumPy, and reading one back is a wait.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from splatworks.kernels.gpu.backend import GpuBackend

aten = torch.ops.aten
_WAITING = {
    aten._local_scalar_dense.default: lambda tensor: 1,
    aten.nonzero.default: lambda tensor: tensor.new_empty(tensor.numel(), tensor.ndim, dtype=torch.int64),
    aten.median.default: lambda tensor: tensor.new_empty(()),
    aten.nanmedian.default: lambda tensor: tensor.new_empty(()),
}


class DryBackend(GpuBackend):
    def __init__(self):
        super().__init__(torch.device("meta"))

    def launch(self, kernel, grid, *args, **options):
        assert all(arg.is_meta for arg in args if isinstance(arg, torch.Tensor)), kernel
        assert all(-(2**31) <= arg < 2**31 for arg in (*grid, *args) if isinstance(arg, int)), kernel
        assert max(grid[1:], default=0) <= 65535, kernel
        super().launch(kernel, (0,), *args, **options)

    def picture_bytes(self):
        return 2**30

    def fetch(self, tensor):
        return tensor.to("cpu", non_blocking=True).numpy


class Waits(TorchDispatchMode):
    """Records in `found` each operation that would make the host wait for a GPU, and makes up its result."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        on_device = [tensor.is_meta for tensor in tensors if tensor.ndim or tensor.is_meta]
        assert all(on_device) or not any(on_device), f"{operation} mixes the host's tensors with the device's"
        if operation is aten._to_copy.default and kwargs.get("device", args[0].device) != args[0].device:
            self.found += [] if kwargs.get("non_blocking") else [operation]
            if args[0].is_meta:
                return torch.ones(args[0].shape, dtype=kwargs.get("dtype", args[0].dtype))
        elif any(on_device) and operation in _WAITING:
            self.found.append(operation)
            return _WAITING[operation](args[0])
        return operation(*args, **kwargs)
