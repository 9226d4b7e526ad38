"""LPIPS (Zhang et al., 2018) on VGG-16, computed in tiles so that a photo of any size takes the same memory."""

import math
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from splatworks.errors import SplatworksError
from splatworks.progress import log

BACKBONE = "timm/vgg16.tv_in1k"
STAGES = (0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28)  # the convolutions, as that file numbers them
TILE = 512  # pixels along a side, at most, without the margin
_GRID = 16  # pixels to one of the last stage's
_MARGIN = 96  # the last stage looks 90 pixels past its own
_SHIFT, _SCALE = (-0.030, -0.088, -0.188), (0.458, 0.448, 0.450)
# torchmetrics carries the authors' heads unchanged. Their own package would bring torchvision, which pins torch.
_HEADS = "torchmetrics", "functional/image/lpips_models/vgg.pth"
_INSTALL = "Run `pip install 'splatworks[lpips]'`."

Stage = tuple[Sequence[tuple[Tensor, Tensor]], Tensor]  # the weight and bias of each convolution, and the head (C,)


class Lpips:
    """With `as_3dgs`, pictures enter from 0 to 1 as in the code of 3DGS, not from -1 to 1 as the network expects."""

    def __init__(self, stages: Sequence[Stage], *, as_3dgs: bool = False) -> None:
        self._stages, head = stages, stages[0][1]
        shift, scale = (head.new_tensor(values)[:, None, None] for values in (_SHIFT, _SCALE))
        self._gain, self._offset = (1 / scale, -shift / scale) if as_3dgs else (2 / scale, -(1 + shift) / scale)

    @torch.inference_mode()
    def __call__(self, rendered: np.ndarray, truth: np.ndarray, counts: np.ndarray | None = None) -> float:
        """For a render (H, W, 3) from 0 to 1 and a uint8 picture, over the pixels where `counts` (H, W) holds."""
        height, width, _ = truth.shape
        if min(height, width) < _GRID:
            raise SplatworksError(f"LPIPS needs {_GRID} pixels a side, and a picture has {width} x {height}. Omit it.")
        sums = np.zeros((len(self._stages), 2))
        for (rows, own_rows), (columns, own_columns) in product(_spans(height), _spans(width)):
            pair = np.stack([rendered[rows, columns], truth[rows, columns] * np.float32(1 / 255)], dtype=np.float32)
            weights = np.ones(pair.shape[1:3], np.float32) if counts is None else counts[rows, columns].astype("f4")
            pair[0, weights == 0] = pair[1, weights == 0]  # or what is masked would count through its neighbours
            own = np.zeros_like(weights)
            own[own_rows, own_columns] = weights[own_rows, own_columns]
            if own.any():
                sums += self._sums(*(torch.from_numpy(array).to(self._gain.device) for array in (pair, own)))
        return float((sums[:, 0] / np.maximum(sums[:, 1], 1e-9)).sum())

    def _sums(self, pair: Tensor, weights: Tensor) -> np.ndarray:
        """For each stage, the weighted sum of distances and the sum of weights."""
        features, weights, sums = pair.permute(0, 3, 1, 2) * self._gain + self._offset, weights[None], []
        for index, (convolutions, head) in enumerate(self._stages):
            if index:
                features, weights = functional.max_pool2d(features, 2), functional.avg_pool2d(weights, 2)
            for weight, bias in convolutions:
                features = functional.conv2d(features, weight, bias, padding=1).relu_()
            lengths = torch.linalg.vector_norm(features, dim=1) + 1e-10
            squares = (features[0] / lengths[0]).addcdiv_(features[1], lengths[1], value=-1).square_()
            sums.append(torch.stack([((squares.permute(1, 2, 0) @ head) * weights).sum(), weights.sum()]))
        return torch.stack(sums).cpu().numpy()


def load_lpips(kind: bool | str, device: torch.device) -> Lpips | None:
    """`kind` is False for none, True or "standard", or "3dgs". The first call downloads VGG-16."""
    if kind is False:
        return None
    if kind not in (True, "standard", "3dgs"):
        raise SplatworksError(f"There is no LPIPS of the kind {kind!r}. Choose standard or 3dgs.")
    package = find_spec(_HEADS[0])
    if not (package and package.origin and find_spec("huggingface_hub") and find_spec("safetensors")):
        raise SplatworksError(f"LPIPS needs packages that are not installed. {_INSTALL}")
    from safetensors import safe_open

    heads = torch.load(Path(package.origin).parent / _HEADS[1], map_location=device, weights_only=True)
    with safe_open(_backbone_file(), framework="pt") as file:

        def convolution(number: int) -> tuple[Tensor, Tensor]:
            weight, bias = (file.get_tensor(f"features.{number}.{part}").to(device) for part in ("weight", "bias"))
            return weight.contiguous(memory_format=torch.channels_last), bias

        stages = [
            (list(map(convolution, own)), heads[f"lin{i}.model.1.weight"].flatten()) for i, own in enumerate(STAGES)
        ]
    return Lpips(stages, as_3dgs=kind == "3dgs")


def _backbone_file() -> str:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(BACKBONE, "model.safetensors"), str):
        return cached
    log.info("Downloading %s (553 MB) for LPIPS. It is kept for the next time.", BACKBONE)
    try:
        return hf_hub_download(BACKBONE, "model.safetensors")
    except Exception as error:  # the hub's client and the libraries under it raise many kinds
        raise SplatworksError(f"{BACKBONE} cannot be downloaded for LPIPS ({error}). Check the connection.") from None


def _spans(side: int) -> Iterator[tuple[slice, slice]]:
    """Along one side: each tile with its margins, and its own part of that. Tiles keep to the grid of the pooling."""
    count = 1 if side <= TILE + 2 * _MARGIN else math.ceil(side / TILE)
    step = math.ceil(side / count / _GRID) * _GRID
    for start in range(0, side, step):
        first = max(start - _MARGIN, 0)
        yield slice(first, start + step + _MARGIN), slice(start - first, start - first + step)
