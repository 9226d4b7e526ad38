"""The order in which the CPU kernels run, and their buffers."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from splatworks.kernels import anchor_layout
from splatworks.kernels.backend import (
    AnchorState,
    Backend,
    Blended,
    Buffers,
    Decodable,
    Projection,
    Target,
    Viewport,
    check_pairs,
)
from splatworks.kernels.cpu import launch as kernels
from splatworks.kernels.cpu.tiling import BOX_FIELDS, LOSS_HEIGHT, LOSS_WIDTH, SHAPE_ROWS, TILE
from splatworks.kernels.layout import COLOR, FIRST_FIELDS, GROUP, LOSS_FIELDS, RECORD, SCREEN_FIELDS, SURFEL_PLANES

_MAX_CHUNKS = 96  # fixed, so that sums are formed in the same order on any number of threads
_BATCH = 2**12  # groups whose gradients stay in the last-level cache
_SHARED = "binning.tally", "binning.plan", "binning.fill", "binning.sort", "binning.collect", "tables.copy"
_TRAINING = (
    "project.backward-1",
    "loss.photometric",
    "blend.backward-3",
    "blend.forward-3",
    "blend.forward-4",
    "tables.take",
    "project.forward-0",
)
_RASTERIZING = "project.backward-0", "blend.forward-4", "blend.backward-4", "project.forward-0"
_DRAWING_SURFELS = "project.forward-1", "blend.forward-3-1"
_TRAINING_SURFELS = (
    "project.backward-1-1",
    "loss.photometric",
    "blend.backward-3-1",
    "shape.local",
    "shape.gather",
    "tables.take",
)
_PLAYING_ANCHORS = ("decoders.forward-1",)
_TRAINING_ANCHORS = "decoders.backward", "project.backward-0", "decoders.forward-0", "anchors.step"


def _chunks(groups: int) -> tuple[int, int]:
    """How many chunks, and how many groups in each."""
    size = max(16, -(-groups // _MAX_CHUNKS))
    return -(-groups // size), size


def _variant(name: str, viewport: Viewport) -> str:
    return f"{name}-1" if viewport.surfels else name


@functools.cache
def _transposing() -> Tensor:
    """The order of the decoders' weights in which each of their matrices is transposed."""
    shapes = anchor_layout.MATRICES
    parts = torch.arange(anchor_layout.WEIGHTS).split([rows * columns for rows, columns in shapes])
    return torch.cat([part.view(shape).T.flatten() for part, shape in zip(parts, shapes, strict=True)])


class CpuBackend(Backend):
    device = torch.device("cpu")

    def prepare(self, *, training: bool) -> None:
        kernels.prepare((_TRAINING if training else _RASTERIZING) + _SHARED)

    def prepare_anchors(self, *, training: bool) -> None:
        kernels.prepare(_TRAINING_ANCHORS * training + _PLAYING_ANCHORS + _TRAINING + _SHARED)

    def prepare_surfels(self, *, training: bool) -> None:
        kernels.prepare(_TRAINING_SURFELS * training + _DRAWING_SURFELS + _SHARED)

    def padded_size(self, height: int, width: int) -> tuple[int, int]:
        return height + -height % TILE, width + -width % TILE

    def copy(self, rows: Tensor, table: Tensor, first_field: int, *, into_table: bool) -> None:
        kernels.launch(
            "tables.copy", *_chunks(len(table)), rows, *rows.shape, table, table.shape[1], first_field, into_table
        )

    def take(self, table: Tensor, indices: Tensor) -> Tensor:
        taken = self.new_table(len(indices), table.shape[1])
        kernels.launch("tables.take", *_chunks(len(taken)), len(indices), indices, table, taken, table.shape[1])
        return taken

    def project(self, table: Tensor, count: int, sh_bases: int, viewport: Viewport, buffers: Buffers) -> Projection:
        columns, rows = -(-viewport.width // TILE), -(-viewport.height // TILE)
        groups, fields, _ = table.shape
        chunks, chunk_groups = _chunks(groups)
        records = buffers.per_group("records", groups + 1, GROUP, RECORD)
        boxes = buffers.per_group("boxes", groups, BOX_FIELDS, GROUP, dtype=torch.int32)
        group_slots = buffers.per_group("group_slots", groups + 1, dtype=torch.int64)
        counts = buffers.get("counts", chunks, rows + 1, columns + 1, dtype=torch.int32)
        tile_starts = buffers.get("tile_starts", rows * columns + 1, dtype=torch.int64)
        tile_order = buffers.get("tile_order", rows * columns, dtype=torch.int32)
        kernels.launch(
            f"project.forward-{int(viewport.surfels)}", chunks, chunk_groups, count, table, fields, sh_bases,
            viewport.vector, columns, rows, records, boxes, counts, group_slots,
        )  # fmt: skip
        kernels.launch("binning.tally", rows, counts, chunks, columns, rows, tile_starts)
        kernels.launch("binning.plan", 1, rows * columns, tile_starts, tile_order, group_slots, groups)
        check_pairs(pairs := int(tile_starts[-1]))
        entries, owners = (
            buffers.get("entries", pairs, dtype=torch.int64),
            buffers.get("owners", pairs, dtype=torch.int32),
        )
        touched = buffers.get("touched", pairs, dtype=torch.uint8)
        kernels.launch(
            "binning.fill", chunks, chunk_groups, groups, boxes, counts, columns, rows, tile_starts, group_slots,
            entries, owners, touched,
        )  # fmt: skip
        spare = buffers.get("visit_masks", pairs, dtype=torch.int64)
        kernels.launch("binning.sort", rows * columns, tile_order, tile_starts, entries, spare)
        lists = tile_order, tile_starts, entries, owners, group_slots, touched
        return Projection(table, sh_bases, viewport, records.view(-1), lists)

    def project_columns(self, columns: Sequence[Tensor], sh_bases: int, viewport: Viewport) -> Projection:
        return self.project(self.pack(*columns), len(columns[0]), sh_bases, viewport, self.buffers())

    def blend(
        self, projection: Projection, features: Tensor | int, min_transmittance: float, buffers: Buffers
    ) -> Blended:
        view, (tile_order, tile_starts, entries, owners, _, _) = projection.viewport, projection.lists
        channels, features, stride = projection.source(features)
        image = buffers.get("image", view.planes(channels), *self.padded_size(view.height, view.width))
        visits = (
            buffers.get("visit_slots", len(entries), dtype=torch.int32),
            buffers.get("visit_masks", len(entries), dtype=torch.int64),
            buffers.get("visit_ends", len(tile_starts), dtype=torch.int64),
        )
        kernels.launch(
            _variant(f"blend.forward-{channels}", view), len(tile_order), tile_order, view.width, view.height,
            min_transmittance, tile_starts, entries, owners, projection.records, features, stride, view.vector, image,
            *visits,
        )  # fmt: skip
        return Blended(image, channels, features, stride, min_transmittance, visits)

    def blend_backward(self, projection: Projection, blended: Blended, d_image: Tensor, buffers: Buffers) -> Tensor:
        view, (tile_order, tile_starts, _, owners, group_slots, touched) = projection.viewport, projection.lists
        assert d_image.shape == blended.image.shape
        slot_gradients = buffers.get("slot_gradients", len(owners), SCREEN_FIELDS)
        kernels.launch(
            _variant(f"blend.backward-{blended.channels}", view), len(tile_order), tile_order, view.width, view.height,
            blended.min_transmittance, tile_starts, owners, projection.records, blended.features,
            blended.feature_stride, view.vector, blended.image, *blended.visits, d_image, slot_gradients, touched,
        )  # fmt: skip
        groups = len(projection.table)
        screen = buffers.per_group("screen", groups, SCREEN_FIELDS, GROUP)
        kernels.launch(
            "binning.collect", *_chunks(groups), groups, group_slots, owners, touched, slot_gradients, screen
        )
        return screen

    def project_backward(self, projection: Projection, screen: Tensor, out: Tensor, rates: Tensor | None) -> Tensor:
        groups, fields, _ = projection.table.shape
        chunks, chunk_groups = _chunks(groups)
        pose_gradients = screen.new_empty(chunks, GROUP)
        kernels.launch(
            _variant(f"project.backward-{int(rates is not None)}", projection.viewport), chunks, chunk_groups, groups,
            projection.table, fields, projection.sh_bases, projection.viewport.vector, screen, out, out.shape[1], rates,
            pose_gradients,
        )  # fmt: skip
        return pose_gradients.sum(0)[:12].view(3, 4)

    def columns_backward(self, projection: Projection, screen: Tensor, d_columns: Sequence[Tensor | None]) -> Tensor:
        """By batches, so that the gradients never exist twice."""
        d_pose, scratch = screen.new_zeros(3, 4), torch.empty_like(projection.table[:_BATCH])
        for start in range(0, len(projection.table), _BATCH):
            part = replace(projection, table=projection.table[start : start + _BATCH])
            d_table = scratch[: len(part.table)].zero_()
            d_pose += self.project_backward(part, screen[start : start + _BATCH], d_table, None)
            for first_field, gradient in zip(FIRST_FIELDS, d_columns, strict=True):
                if gradient is not None:
                    rows = gradient[start * GROUP : (start + _BATCH) * GROUP]
                    self.copy(rows.view(len(rows), -1), d_table, first_field, into_table=False)
        return d_pose

    def photometric_loss(
        self, image: Tensor, target: Target, color: Tensor, weights: tuple[float, float], buffers: Buffers
    ) -> tuple[Tensor, Tensor]:
        rgb, alpha, mask = target
        _, height, width = rgb.shape
        assert image.shape == (4, *self.padded_size(height, width))
        assert all(plane is None or plane.shape == (height, width) for plane in (alpha, mask))
        items = -(-image.shape[1] // LOSS_HEIGHT) * -(-image.shape[2] // LOSS_WIDTH)
        d_image, totals = buffers.get("d_image", *image.shape), buffers.get("loss_totals", items, LOSS_FIELDS)
        kernels.launch(
            "loss.photometric", items, width, height, image, rgb, alpha, alpha is not None, mask, mask is not None,
            color, *weights, d_image, totals,
        )  # fmt: skip
        return totals.sum(0, dtype=torch.float64), d_image

    def shape_loss(
        self, image: Tensor, d_color: Tensor, viewport: Viewport, weights: Tensor, buffers: Buffers
    ) -> Tensor:
        _, rows, pitch = image.shape
        assert image.shape == (SURFEL_PLANES, *self.padded_size(viewport.height, viewport.width))
        assert d_color.shape == image[COLOR:].shape
        d_image, d_steps = buffers.get("d_surfels", *image.shape), buffers.get("d_steps", 4, rows, pitch)
        sizes = rows // SHAPE_ROWS, viewport.width, viewport.height, pitch, rows * pitch
        kernels.launch("shape.local", *sizes, image, viewport.vector, weights, d_image, d_steps)
        kernels.launch("shape.gather", *sizes, image, d_steps, d_color, d_image)
        return d_image

    def decode(self, points: Decodable, viewport: Viewport, table: Tensor) -> None:
        kernels.launch(
            f"decoders.forward-{int(points.pairs is None)}", *_chunks(len(table)), points.count, points.inputs,
            points.pairs, points.spheres, points.weights, points.unit, viewport.vector, table,
        )  # fmt: skip

    def decode_backward(
        self, points: Decodable, projection: Projection, screen: Tensor, d_table: Tensor, buffers: Buffers
    ) -> tuple[Tensor, Tensor, Tensor]:
        groups, transposes = len(projection.table), points.weights.index_select(0, _transposing())
        chunks, chunk_groups = _chunks(groups)
        seen, d_points = buffers.for_points(groups)
        d_weights = buffers.get("d_weights", chunks, anchor_layout.WEIGHTS)
        kernels.launch(
            "decoders.backward", chunks, chunk_groups, groups, points.inputs, points.pairs, points.spheres,
            points.weights, transposes, points.unit, projection.viewport.vector, projection.table, screen, d_table,
            seen, d_points, d_weights,
        )  # fmt: skip
        return seen, d_points, d_weights.sum(0)

    def step_anchors(
        self, inputs: Tensor, state: AnchorState, seen: Tensor, d_points: Tensor, settings: Tensor
    ) -> Tensor:
        chunks, chunk_groups = _chunks(-(-len(inputs) // GROUP))
        d_log_steps = inputs.new_empty(chunks, anchor_layout.OWN)
        kernels.launch(
            "anchors.step", chunks, chunk_groups, len(inputs), state.starts, state.members, seen, d_points, settings,
            state.planes, state.tallies, inputs, state.d_inputs, d_log_steps,
        )  # fmt: skip
        return d_log_steps.sum(0)
