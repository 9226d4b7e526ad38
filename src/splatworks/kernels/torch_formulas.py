"""The formulas on torch tensors of any type and device, for work outside kernels and for checks by autograd."""

import functools
from typing import Any

import torch

from splatworks.kernels import formulas


@functools.cache
def torch_formulas() -> Any:
    """Those that need no table."""
    return formulas.bind(
        {
            "where": torch.where,
            "minimum": lambda x, y: x.clamp(max=y),
            "maximum": lambda x, y: x.clamp(min=y),
            "sqrt": torch.sqrt,
            "exp2": torch.exp2,
            "log2": torch.log2,
            "floor": torch.floor,
        }
    )
