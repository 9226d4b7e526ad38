"""The CPU back end as functions of torch tensors: buffers, and the order in which kernels run."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from splatworks.errors import SplatworksError
from splatworks.kernels.cpu import launch as kernels
from splatworks.kernels.cpu.tiling import BOX_FIELDS, LOSS_HEIGHT, LOSS_WIDTH, RECORD, TILE
from splatworks.kernels.layout import CHANNELS, GROUP, HEIGHT, LOSS_FIELDS, SCREEN_FIELDS, WIDTH

MAX_PAIRS = 2**31 - 1  # slots are int32
_MAX_CHUNKS = 96  # fixed, so that sums are formed in the same order on any number of threads


class Buffers:
    """Named scratch tensors. Passing the same one to every step of a loop spares it the cost of fresh memory."""

    def __init__(self) -> None:
        self._storage: dict[str, Tensor] = {}

    def get(self, name: str, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        size = math.prod(shape)
        storage = self._storage.get(name)
        if storage is None or len(storage) < size:
            spare = 0 if storage is None else size // 4
            storage = self._storage[name] = torch.empty(size + spare, dtype=dtype, device="cpu")
        return storage[:size].view(shape)


@dataclass
class Projection:
    """Splats on one camera's screen, with a sorted list for every tile."""

    table: Tensor
    sh_bases: int
    camera: Tensor
    width: int
    height: int
    records: Tensor
    tile_starts: Tensor
    group_slots: Tensor
    entries: Tensor
    owners: Tensor
    touched: Tensor


@dataclass
class Blended:
    """`image` is (channels + 1, H, W) with H and W padded, and its last plane is the transmittance."""

    image: Tensor
    features: Tensor
    feature_stride: int
    min_transmittance: float
    visits: tuple[Tensor, Tensor, Tensor]


def prepare(*, training: bool) -> None:
    """Compile or load, in one go, what the training loop needs or else what `rasterize` needs."""
    shared = ["project.forward", "binning.plan", "binning.fill", "binning.sort", "binning.collect", "tables.copy"]
    if training:
        kernels.prepare(["project.backward-1", "loss.photometric", "blend.backward-3", "blend.forward-3", "tables.take", *shared])
    else:
        kernels.prepare(["project.backward-0", "blend.forward-4", "blend.backward-4", *shared])


def padded_size(height: int, width: int) -> tuple[int, int]:
    """The (H, W) of the planes that hold an image of this size."""
    return height + -height % TILE, width + -width % TILE


def _chunks(groups: int) -> tuple[int, int]:
    """How many chunks, and how many groups in each."""
    size = max(16, -(-groups // _MAX_CHUNKS))
    return -(-groups // size), size


def _new_table(count: int, fields: int) -> Tensor:
    table = torch.empty(-(-count // GROUP), fields, GROUP, dtype=torch.float32, device="cpu")
    table[-1:] = 0
    return table


def pack(*columns: Tensor) -> Tensor:
    """A table from float32 tensors of shapes (N, ...), whose values become its fields in order."""
    widths = [math.prod(column.shape[1:]) for column in columns]
    table = _new_table(len(columns[0]), sum(widths))
    for i, column in enumerate(columns):
        overwrite(table, sum(widths[:i]), column)
    return table


def unpack(table: Tensor, count: int, first_field: int, *shape: int) -> Tensor:
    """Consecutive fields of a table's first `count` splats, as (count, *shape)."""
    rows, width = table.new_empty(count, *shape), math.prod(shape)
    assert count <= len(table) * GROUP and first_field + width <= table.shape[1]
    kernels.launch("tables.copy", *_chunks(len(table)), count, rows, width, table, table.shape[1], first_field, 0)
    return rows


def overwrite(table: Tensor, first_field: int, values: Tensor) -> None:
    """Set consecutive fields of a table's first N splats to `values`, (N, ...)."""
    rows, width = values.detach().contiguous(), math.prod(values.shape[1:])
    assert len(rows) <= len(table) * GROUP and first_field + width <= table.shape[1]
    kernels.launch("tables.copy", *_chunks(len(table)), len(rows), rows, width, table, table.shape[1], first_field, 1)


def take(table: Tensor, indices: Tensor) -> Tensor:
    """A new table of the splats at these int64 indices, which must be in range."""
    taken = _new_table(len(indices), table.shape[1])
    kernels.launch("tables.take", *_chunks(len(taken)), len(indices), indices, table, taken, table.shape[1])
    return taken


def project(table: Tensor, count: int, sh_bases: int, camera: Tensor, buffers: Buffers) -> Projection:
    """Project a table of parameters, using the first `sh_bases` harmonics for colour."""
    width, height = map(int, camera[WIDTH : HEIGHT + 1].tolist())
    columns, rows = -(-width // TILE), -(-height // TILE)
    groups, fields, _ = table.shape
    chunks, chunk_groups = _chunks(groups)
    records = buffers.get("records", (groups + 1) * GROUP * RECORD)
    boxes = buffers.get("boxes", groups * BOX_FIELDS * GROUP, dtype=torch.int32)
    counts = buffers.get("counts", chunks * (rows + 1) * (columns + 1), dtype=torch.int32)
    group_slots = buffers.get("group_slots", groups + 1, dtype=torch.int64)
    tile_starts = buffers.get("tile_starts", rows * columns + 1, dtype=torch.int64)
    kernels.launch(
        "project.forward", chunks, chunk_groups, count, table, fields, sh_bases, camera, columns, rows,
        records, boxes, counts, group_slots,
    )  # fmt: skip
    kernels.launch("binning.plan", 1, counts, chunks, columns, rows, tile_starts, group_slots, groups)
    pairs = int(tile_starts[-1])
    if pairs > MAX_PAIRS:
        raise SplatworksError(
            f"This view has {pairs:,} splat-tile pairs, and the limit is {MAX_PAIRS:,}. Draw it at a smaller size."
        )
    entries, spare = (
        buffers.get("entries", pairs, dtype=torch.int64),
        buffers.get("visit_masks", pairs, dtype=torch.int64),
    )
    owners, touched = buffers.get("owners", pairs, dtype=torch.int32), buffers.get("touched", pairs, dtype=torch.uint8)
    kernels.launch(
        "binning.fill", chunks, chunk_groups, groups, boxes, counts, columns, rows, tile_starts, group_slots,
        entries, owners, touched,
    )  # fmt: skip
    kernels.launch("binning.sort", rows * columns, tile_starts, entries, spare)
    return Projection(
        table, sh_bases, camera, width, height, records, tile_starts, group_slots, entries, owners, touched
    )


def blend(projection: Projection, features: Tensor | int, min_transmittance: float, buffers: Buffers) -> Blended:
    """Blend `features`: an (N, channels) tensor, or a number of the projection's own (red, green, blue, depth)."""
    p = projection
    if isinstance(features, int):
        channels, features, stride = features, p.records[CHANNELS:], RECORD
    else:
        channels = stride = features.shape[1]
    columns, rows = -(-p.width // TILE), -(-p.height // TILE)
    image = buffers.get("image", channels + 1, rows * TILE, columns * TILE)
    visits = (
        buffers.get("visit_slots", len(p.entries), dtype=torch.int32),
        buffers.get("visit_masks", len(p.entries), dtype=torch.int64),
        buffers.get("visit_ends", rows * columns, dtype=torch.int64),
    )
    kernels.launch(
        f"blend.forward-{channels}", rows * columns, p.width, p.height, min_transmittance, p.tile_starts, p.entries,
        p.owners, p.records, features, stride, image, *visits,
    )  # fmt: skip
    return Blended(image, features, stride, min_transmittance, visits)


def blend_backward(projection: Projection, blended: Blended, d_image: Tensor, buffers: Buffers) -> Tensor:
    """A table of screen gradients."""
    p, b = projection, blended
    assert d_image.shape == b.image.shape
    slot_gradients = buffers.get("slot_gradients", len(p.entries) * SCREEN_FIELDS)
    kernels.launch(
        f"blend.backward-{len(b.image) - 1}", len(p.tile_starts) - 1, p.width, p.height, b.min_transmittance,
        p.tile_starts, p.owners, p.records, b.features, b.feature_stride, b.image, *b.visits, d_image,
        slot_gradients, p.touched,
    )  # fmt: skip
    groups = len(p.table)
    screen = buffers.get("screen", groups, SCREEN_FIELDS, GROUP)
    kernels.launch(
        "binning.collect", *_chunks(groups), groups, p.group_slots, p.owners, p.touched, slot_gradients, screen
    )
    return screen


def _project_backward(p: Projection, screen: Tensor, out: Tensor, rates: Tensor | None) -> Tensor:
    groups, fields, _ = p.table.shape
    chunks, chunk_groups = _chunks(groups)
    pose_gradients = screen.new_empty(chunks, GROUP)
    kernels.launch(
        f"project.backward-{int(rates is not None)}", chunks, chunk_groups, groups, p.table, fields, p.sh_bases,
        p.camera, screen, out, out.shape[1], rates, pose_gradients,
    )  # fmt: skip
    return pose_gradients.sum(0)[:12].view(3, 4)


def project_backward(projection: Projection, screen: Tensor) -> tuple[Tensor, Tensor]:
    """Gradients of the table of parameters and of the (3, 4) pose."""
    d_table = torch.zeros_like(projection.table)
    return d_table, _project_backward(projection, screen, d_table, None)


def project_backward_and_step(projection: Projection, screen: Tensor, state: Tensor, rates: Tensor) -> Tensor:
    """Take one Adam step, in place, on the splats that were seen, and return the gradient of the (3, 4) pose."""
    return _project_backward(projection, screen, state, rates)


def photometric_loss(
    image: Tensor,
    rgb: np.ndarray,
    alpha: np.ndarray | None,
    mask: np.ndarray | None,
    color: Tensor,
    weights: tuple[float, float],
    buffers: Buffers,
) -> tuple[np.ndarray, Tensor]:
    """The loss's sums (see `layout`), and the gradient of weights[0] sum |x - y| - weights[1] sum SSIM.

    `image` is blended RGB, `rgb`, `alpha` and `mask` are a picture's uint8 planes, and `color` is 15 numbers: a (3, 4)
    affine matrix for the rendered colour, then the background.
    """
    _, height, width = rgb.shape
    assert image.shape == (4, *padded_size(height, width))
    assert all(plane is None or plane.shape == (height, width) for plane in (alpha, mask))
    items = -(-image.shape[1] // LOSS_HEIGHT) * -(-image.shape[2] // LOSS_WIDTH)
    d_image, totals = buffers.get("d_image", *image.shape), buffers.get("loss_totals", items, LOSS_FIELDS)
    kernels.launch(
        "loss.photometric", items, width, height, image, rgb, alpha, alpha is not None, mask, mask is not None,
        color, *weights, d_image, totals,
    )  # fmt: skip
    return totals.numpy().sum(0, dtype=np.float64), d_image
