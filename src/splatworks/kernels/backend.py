"""What every back end offers, as functions of torch tensors on its device."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from splatworks.errors import SplatworksError
from splatworks.kernels.anchor_layout import INPUTS, TALLY
from splatworks.kernels.layout import CHANNELS, COLOR, GROUP, RECORD, SURFEL_CAMERA_FIELDS

MAX_PAIRS = 2**31 - 1  # of a splat and a tile, in one view; they are numbered in int32

Target = tuple[Tensor, Tensor | None, Tensor | None]  # uint8: premultiplied RGB (3, H, W), alpha and mask (H, W)


class Buffers:
    """Named scratch tensors. Passing the same one to every step of a loop spares it the cost of fresh memory.

    Those that have a row for each splat are made large enough for `budget` splats at once.
    """

    def __init__(self, device: torch.device, budget: int = 0) -> None:
        self._device, self._budget = device, budget
        self._storage: dict[str, Tensor] = {}

    def get(self, name: str, *shape: int, dtype: torch.dtype = torch.float32, reserve: int = 0) -> Tensor:
        size = math.prod(shape)
        storage = self._storage.get(name)
        if storage is None or len(storage) < size:
            room = max(reserve, size if storage is None else size + size // 4)
            storage = self._storage[name] = torch.empty(room, dtype=dtype, device=self._device)
        return storage[:size].view(shape)

    def per_group(self, name: str, groups: int, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return self.get(name, groups, *shape, dtype=dtype, reserve=(self._budget // GROUP + 2) * math.prod(shape))

    def for_points(self, groups: int) -> tuple[Tensor, Tensor]:
        """The first two results of `Backend.decode_backward`."""
        seen = self.per_group("seen", groups, GROUP, dtype=torch.uint8)
        return seen.flatten(), self.per_group("d_points", groups, GROUP, INPUTS + TALLY).flatten(0, 1)


@dataclass(frozen=True)
class Viewport:
    """A camera vector (see `layout`), with the picture's size where the host can read it."""

    vector: Tensor
    width: int
    height: int

    @property
    def surfels(self) -> bool:
        """Whether it is one for surfels, which has every kernel take the splats for those."""
        return len(self.vector) == SURFEL_CAMERA_FIELDS

    def planes(self, channels: int) -> int:
        return COLOR * self.surfels + channels + 1


@dataclass
class Projection:
    """Splats on one camera's screen. `lists` holds every tile's sorted splats, in the back end's own form.

    Where the back end reads the `columns` of `Backend.project_columns` in place, `table` has no fields.
    """

    table: Tensor
    sh_bases: int
    viewport: Viewport
    records: Tensor
    lists: tuple[Tensor, ...]
    columns: tuple[Tensor, ...] = ()

    def source(self, features: Tensor | int) -> tuple[int, Tensor, int]:
        """For `Backend.blend`: how many channels, where the first splat's begin, and the floats between splats."""
        if isinstance(features, int):
            return features, self.records[CHANNELS:], RECORD
        return features.shape[1], features, features.shape[1]


@dataclass
class Blended:
    """`image` is (planes, *padded_size). Its last planes are the channels and the transmittance."""

    image: Tensor
    channels: int
    features: Tensor
    feature_stride: int
    min_transmittance: float
    visits: tuple[Tensor, ...]


@dataclass(frozen=True)
class Decodable:
    """Points of a SAGS scene, and their decoders (see `anchor_layout`).

    Attributes:
        inputs: (anchors, INPUTS); or, without `pairs`, (points, CACHED).
        pairs: (points, 2) int32, the anchors that each point is the mean of. Point i is anchor i, and midpoints follow.
        spheres: a table of `count` points.
        unit: the distance that the decoders are told as zero.
    """

    inputs: Tensor
    pairs: Tensor | None
    spheres: Tensor
    count: int
    weights: Tensor
    unit: float


@dataclass(frozen=True)
class AnchorState:
    """What a step changes besides the inputs (see `anchor_layout`).

    Attributes:
        planes: (PLANES, anchors, OWN).
        tallies: (anchors, TALLY).
        d_inputs: (anchors, INPUTS), to which each step adds.
        starts, members: int32; anchor i is part of the points `members[starts[i] : starts[i + 1]]`.
    """

    planes: Tensor
    tallies: Tensor
    d_inputs: Tensor
    starts: Tensor
    members: Tensor


def check_pairs(pairs: int) -> None:
    if pairs > MAX_PAIRS:
        raise SplatworksError(
            f"This view has {pairs:,} splat-tile pairs, and the limit is {MAX_PAIRS:,}. Draw it at a smaller size."
        )


class Backend(ABC):
    """The kernels on one device. Tables are as in `layout`, and float32."""

    device: torch.device

    def buffers(self, budget: int = 0) -> Buffers:
        return Buffers(self.device, budget)

    def upload(self, array: np.ndarray | Tensor) -> Tensor:
        """The values on this device, without waiting for it. On the CPU they are shared, not copied."""
        return torch.as_tensor(array).to(self.device, non_blocking=self.device.type != "cpu")

    def fetch(self, tensor: Tensor) -> Callable[[], np.ndarray]:
        """Start to bring values to the host. The function that is returned waits for them."""
        return tensor.clone().numpy

    def picture_bytes(self) -> int:
        """How much of the device's own memory training pictures may take."""
        return 0

    def new_table(self, count: int, fields: int) -> Tensor:
        table = torch.empty(-(-count // GROUP), fields, GROUP, dtype=torch.float32, device=self.device)
        table[-1:] = 0
        return table

    def pack(self, *columns: Tensor) -> Tensor:
        """A table from tensors of shapes (N, ...), whose values become its fields in order."""
        widths = [math.prod(column.shape[1:]) for column in columns]
        table = self.new_table(len(columns[0]), sum(widths))
        for i, column in enumerate(columns):
            self.overwrite(table, sum(widths[:i]), column.to(self.device, torch.float32))
        return table

    def overwrite(self, table: Tensor, first_field: int, values: Tensor) -> None:
        """Set consecutive fields of a table's first N splats to `values`, (N, ...)."""
        rows = values.detach().contiguous().view(len(values), math.prod(values.shape[1:]))
        assert len(rows) <= len(table) * GROUP and first_field + rows.shape[1] <= table.shape[1]
        self.copy(rows, table, first_field, into_table=True)

    def unpack(self, table: Tensor, count: int, first_field: int, *shape: int) -> Tensor:
        """Consecutive fields of a table's first `count` splats, as (count, *shape)."""
        rows = table.new_empty(count, math.prod(shape))
        assert count <= len(table) * GROUP and first_field + rows.shape[1] <= table.shape[1]
        self.copy(rows, table.contiguous(), first_field, into_table=False)
        return rows.view(count, *shape)

    @abstractmethod
    def prepare(self, *, training: bool) -> None:
        """Get ready, in one go, what the training loop needs or else what `rasterize` needs."""

    @abstractmethod
    def padded_size(self, height: int, width: int) -> tuple[int, int]:
        """The (H, W) of the planes that hold an image of this size."""

    @abstractmethod
    def copy(self, rows: Tensor, table: Tensor, first_field: int, *, into_table: bool) -> None:
        """Copy between `rows`, (N, width), and as many fields of a table."""

    @abstractmethod
    def take(self, table: Tensor, indices: Tensor) -> Tensor:
        """A new table of the splats at these int64 indices, which must be in range."""

    @abstractmethod
    def project(self, table: Tensor, count: int, sh_bases: int, viewport: Viewport, buffers: Buffers) -> Projection:
        """Project a table of parameters, using the first `sh_bases` harmonics for colour."""

    @abstractmethod
    def project_columns(self, columns: Sequence[Tensor], sh_bases: int, viewport: Viewport) -> Projection:
        """The same for the five tensors of `Splats`, as float32. They must not change before the backward pass."""

    @abstractmethod
    def blend(
        self, projection: Projection, features: Tensor | int, min_transmittance: float, buffers: Buffers
    ) -> Blended:
        """Blend `features`: an (N, channels) tensor, or a number of the projection's own (red, green, blue, depth).

        Surfels take three channels.
        """

    @abstractmethod
    def blend_backward(self, projection: Projection, blended: Blended, d_image: Tensor, buffers: Buffers) -> Tensor:
        """A table of screen gradients."""

    @abstractmethod
    def project_backward(self, projection: Projection, screen: Tensor, out: Tensor, rates: Tensor | None) -> Tensor:
        """Return the gradient of the (3, 4) pose, and do one of two things for the splats that were seen.

        Without `rates`, write their gradients to `out`, a table of zeros. With them, take a step of Adam in place,
        with `out` as its state.
        """

    @abstractmethod
    def columns_backward(self, projection: Projection, screen: Tensor, d_columns: Sequence[Tensor | None]) -> Tensor:
        """After `project_columns`: fill the gradients that are given, and return that of the (3, 4) pose."""

    @abstractmethod
    def photometric_loss(
        self, image: Tensor, target: Target, color: Tensor, weights: tuple[float, float], buffers: Buffers
    ) -> tuple[Tensor, Tensor]:
        """The loss's float64 sums (see `layout`), and the gradient of weights[0] sum |x - y| - weights[1] sum SSIM.

        `image` is blended RGB. `color` is a (3, 4) affine matrix for the rendered colour, followed by the background.
        """

    @abstractmethod
    def prepare_surfels(self, *, training: bool) -> None:
        """Get ready what drawing surfels needs, and perhaps what training them does."""

    @abstractmethod
    def shape_loss(
        self, image: Tensor, d_color: Tensor, viewport: Viewport, weights: Tensor, buffers: Buffers
    ) -> Tensor:
        """The gradient of a picture of surfels: `d_color` for its last four planes, and that of `formulas.shape`."""

    @abstractmethod
    def prepare_anchors(self, *, training: bool) -> None:
        """Get ready what playing a SAGS scene needs, and perhaps what training one does."""

    @abstractmethod
    def decode(self, points: Decodable, viewport: Viewport, table: Tensor) -> None:
        """Fill a table of splats with one SH coefficient. Points outside the view are only made transparent."""

    @abstractmethod
    def decode_backward(
        self, points: Decodable, projection: Projection, screen: Tensor, d_table: Tensor, buffers: Buffers
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Which points were seen, as uint8; rows (INPUTS + TALLY) of gradient and tally for those; and `d_weights`.

        `d_table` is valid where `screen` has weight.
        """

    @abstractmethod
    def step_anchors(
        self, inputs: Tensor, state: AnchorState, seen: Tensor, d_points: Tensor, settings: Tensor
    ) -> Tensor:
        """Step every anchor that is part of a point that was seen, and renew its OWN inputs.

        Returns the gradient (OWN,) by the logarithm of each column's quantiser steps.
        """
