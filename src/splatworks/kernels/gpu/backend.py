"""The order in which the GPU kernels run, and their buffers. A view makes the host wait once, for its pair count."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor
from triton import cdiv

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
from splatworks.kernels.gpu import anchors, blend, decoders, loss, shape, splats
from splatworks.kernels.layout import COLOR, GROUP, LOSS_FIELDS, RECORD, SCREEN_FIELDS, SURFEL_PLANES

_SPLAT_BLOCK = 128  # with the default four warps, one splat to a thread
_LIST_BLOCK, _LIST_SPAN = 32, 4
_PIXEL_BLOCK = 1024
_POINT_BLOCK, _DECODER_PROGRAMS = 32, 512
_STRIP_COLUMNS, _STRIP_ROWS = 128, 32
_TILE_WIDTH, _TILE_HEIGHT, _FIRST_KEY = int(splats.TILE_WIDTH), int(splats.TILE_HEIGHT), int(splats.FIRST_KEY)
_PICTURE_SHARE = 0.25  # of the free memory
_INLINE_BYTES = 2**16  # a larger copy from memory that is not pinned makes the host wait for the GPU


def _sh_width(columns: tuple[Tensor, ...]) -> int:
    return 3 * columns[-1].shape[1] if columns else 0


class GpuBackend(Backend):
    """The Triton kernels on `device`, which is the CPU only under Triton's interpreter."""

    def __init__(self, device: torch.device) -> None:
        self.device, self._is_real = device, device.type == "cuda"

    def launch(self, kernel: Any, grid: tuple[int, ...], *args: Any, **options: Any) -> None:
        # A kernel sees only an address, so it would misread a strided tensor without a sign.
        assert all(arg.is_contiguous() for arg in args if isinstance(arg, Tensor)), kernel
        if all(grid):
            with torch.cuda.device(self.device) if self._is_real else nullcontext():
                kernel[grid](*args, enable_fp_fusion=True, **options)

    def prepare(self, *, training: bool) -> None:
        """Nothing to do: Triton compiles each kernel on its first use, and keeps it on disk."""

    def prepare_anchors(self, *, training: bool) -> None:
        """As `prepare`."""

    def prepare_surfels(self, *, training: bool) -> None:
        """As `prepare`."""

    def padded_size(self, height: int, width: int) -> tuple[int, int]:
        return height, width

    def picture_bytes(self) -> int:
        return int(_PICTURE_SHARE * torch.cuda.mem_get_info(self.device)[0]) if self._is_real else 0

    def upload(self, array: np.ndarray | Tensor) -> Tensor:
        if self._is_real and isinstance(array, np.ndarray) and array.nbytes > _INLINE_BYTES:
            array = torch.as_tensor(array).pin_memory()
        return super().upload(array)

    def fetch(self, tensor: Tensor) -> Callable[[], np.ndarray]:
        if not self._is_real:
            return super().fetch(tensor)
        copy = tensor.to("cpu", non_blocking=True)
        arrived = torch.cuda.current_stream(self.device).record_event()

        def wait() -> np.ndarray:
            if not arrived.query():
                arrived.synchronize()
            return copy.numpy()

        return wait

    def copy(self, rows: Tensor, table: Tensor, first_field: int, *, into_table: bool) -> None:
        grid = cdiv(len(rows), _SPLAT_BLOCK), cdiv(rows.shape[1], GROUP)
        self.launch(splats.copy, grid, rows, *rows.shape, table, table.shape[1], first_field, into_table, _SPLAT_BLOCK)

    def take(self, table: Tensor, indices: Tensor) -> Tensor:
        count, fields = len(indices), table.shape[1]
        taken, grid = self.new_table(count, fields), (cdiv(count, _SPLAT_BLOCK), cdiv(fields, GROUP))
        self.launch(splats.take, grid, indices, count, table, taken, fields, _SPLAT_BLOCK)
        return taken

    def project(self, table: Tensor, count: int, sh_bases: int, viewport: Viewport, buffers: Buffers) -> Projection:
        return self._project(table, (), count, sh_bases, viewport, buffers)

    def project_columns(self, columns: Sequence[Tensor], sh_bases: int, viewport: Viewport) -> Projection:
        count, columns = len(columns[0]), tuple(column.detach().contiguous() for column in columns)
        table = columns[0].new_empty(cdiv(count, GROUP), 0, GROUP)
        return self._project(table, columns, count, sh_bases, viewport, self.buffers())

    def _project(
        self,
        table: Tensor,
        columns: tuple[Tensor, ...],
        count: int,
        sh_bases: int,
        viewport: Viewport,
        buffers: Buffers,
    ) -> Projection:
        records = buffers.per_group("records", len(table) + 1, GROUP, RECORD).view(-1)
        depths = buffers.per_group("depths", len(table), GROUP).view(-1)[:count]
        ends = buffers.per_group("ends", len(table), GROUP, dtype=torch.int64).view(-1)[:count]
        self.launch(
            splats.project, (cdiv(count, _SPLAT_BLOCK),), columns or table, count, table.shape[1], sh_bases,
            viewport.vector, records, depths, _sh_width(columns), viewport.surfels, _SPLAT_BLOCK,
        )  # fmt: skip

        # Two short sorts instead of one long one: splats by depth, and then their pairs, stably, by tile alone.
        depths, order = depths.sort(stable=True)
        tiles = cdiv(viewport.width, _TILE_WIDTH) * cdiv(viewport.height, _TILE_HEIGHT)
        key_type = torch.int16 if tiles < 2**16 else torch.int32

        def list_tiles(pairs: int, fill: int) -> tuple[Tensor, Tensor]:
            keys = buffers.get(f"keys {key_type}", max(pairs, 1), dtype=key_type)
            owners = buffers.get("owners", max(pairs, 1), dtype=torch.int32)
            self.launch(
                splats.list_tiles, (cdiv(count, _LIST_BLOCK),), order, depths, count, records, viewport.width,
                viewport.height, ends, keys, owners, fill, _LIST_BLOCK, _LIST_SPAN, num_warps=1,
            )  # fmt: skip
            return keys[:pairs], owners

        list_tiles(0, fill=0)
        check_pairs(pairs := int(ends.cumsum_(0)[-1]) if count else 0)
        keys, owners = list_tiles(pairs, fill=1)
        keys, permutation = keys.sort(stable=True)
        bounds = torch.arange(_FIRST_KEY, _FIRST_KEY + tiles + 1, dtype=key_type, device=self.device)
        tile_starts = torch.searchsorted(keys, bounds, out_int32=True)
        lists = tile_starts, owners[permutation] if pairs else owners
        return Projection(table, sh_bases, viewport, records, lists, columns)

    def blend(
        self, projection: Projection, features: Tensor | int, min_transmittance: float, buffers: Buffers
    ) -> Blended:
        view, tiles = projection.viewport, len(projection.lists[0]) - 1
        channels, features, stride = projection.source(features)
        image = buffers.get("image", view.planes(channels), view.height, view.width)
        visit_ends = buffers.get("visit_ends", tiles, dtype=torch.int32)
        self.launch(
            blend.forward, (tiles,), view.width, view.height, min_transmittance, *projection.lists, projection.records,
            features, stride, view.vector, image, visit_ends, channels, view.surfels, num_warps=1,
        )  # fmt: skip
        return Blended(image, channels, features, stride, min_transmittance, (visit_ends,))

    def blend_backward(self, projection: Projection, blended: Blended, d_image: Tensor, buffers: Buffers) -> Tensor:
        view, (visit_ends,) = projection.viewport, blended.visits
        assert d_image.shape == blended.image.shape and d_image.is_contiguous()
        rows = buffers.per_group("screen", len(projection.table), GROUP, SCREEN_FIELDS).zero_()
        self.launch(
            blend.backward, (len(visit_ends),), view.width, view.height, blended.min_transmittance, *projection.lists,
            projection.records, blended.features, blended.feature_stride, view.vector, blended.image, visit_ends,
            d_image, rows, blended.channels, view.surfels, num_warps=1,
        )  # fmt: skip
        return rows.transpose(1, 2)

    def project_backward(self, projection: Projection, screen: Tensor, out: Tensor, rates: Tensor | None) -> Tensor:
        return self._backward(projection, len(projection.table) * GROUP, screen, (out, out.shape[1], rates))

    def columns_backward(self, projection: Projection, screen: Tensor, d_columns: Sequence[Tensor | None]) -> Tensor:
        # The kernel writes them all, which spares compiling it for each choice.
        pairs = zip(projection.columns, d_columns, strict=True)
        out = tuple(torch.empty_like(column) if gradient is None else gradient for column, gradient in pairs)
        return self._backward(projection, len(out[0]), screen, (out, 0, None))

    def _backward(self, projection: Projection, count: int, screen: Tensor, outputs: tuple[Any, int, Any]) -> Tensor:
        table, columns, view = projection.table, projection.columns, projection.viewport
        pose_gradients = screen.new_empty(cdiv(count, _SPLAT_BLOCK), GROUP)
        self.launch(
            splats.backward, (len(pose_gradients),), columns or table, count, table.shape[1], projection.sh_bases,
            view.vector, screen.mT.contiguous(), *outputs, pose_gradients, _sh_width(columns), outputs[2] is not None,
            view.surfels, _SPLAT_BLOCK,
        )  # fmt: skip
        return pose_gradients.sum(0)[:12].view(3, 4)

    def photometric_loss(
        self, image: Tensor, target: Target, color: Tensor, weights: tuple[float, float], buffers: Buffers
    ) -> tuple[Tensor, Tensor]:
        rgb, alpha, mask = target
        _, height, width = rgb.shape
        assert image.shape == (4, height, width)
        assert all(plane is None or plane.shape == (height, width) for plane in (alpha, mask))
        both, derivatives = buffers.get("both", 2, 3, height, width), buffers.get("derivatives", 3, 3, height, width)
        d_image, sums = buffers.get("d_image", *image.shape), image.new_zeros(LOSS_FIELDS, dtype=torch.float64)
        blocks = (cdiv(height * width, _PIXEL_BLOCK),)
        strips = cdiv(width, _STRIP_COLUMNS), cdiv(height, _STRIP_ROWS), 3
        strip_options = mask is not None, _STRIP_COLUMNS, _STRIP_ROWS
        self.launch(
            loss.compare, blocks, height * width, image, rgb, alpha, mask, color, both, sums, alpha is not None,
            mask is not None, _PIXEL_BLOCK,
        )  # fmt: skip
        self.launch(loss.similarity_forward, strips, width, height, both, mask, derivatives, sums, *strip_options)
        self.launch(
            loss.similarity_backward, strips, width, height, both, mask, derivatives, *weights, d_image, *strip_options
        )
        self.launch(loss.undevelop, blocks, height * width, image, color, d_image, sums, _PIXEL_BLOCK)
        return sums, d_image

    def shape_loss(
        self, image: Tensor, d_color: Tensor, viewport: Viewport, weights: Tensor, buffers: Buffers
    ) -> Tensor:
        size = viewport.width, viewport.height
        assert image.shape == (SURFEL_PLANES, *size[::-1]) and d_color.shape == image[COLOR:].shape
        d_image, d_steps = buffers.get("d_surfels", *image.shape), buffers.get("d_steps", 2, *size[::-1])
        blocks = (cdiv(image[0].numel(), _SPLAT_BLOCK),)
        self.launch(shape.local, blocks, *size, image, viewport.vector, weights, d_image, d_steps, _SPLAT_BLOCK)
        self.launch(shape.gather, blocks, *size, image, d_steps, d_color, d_image, _SPLAT_BLOCK)
        return d_image

    def decode(self, points: Decodable, viewport: Viewport, table: Tensor) -> None:
        self.launch(
            decoders.forward, (cdiv(points.count, _POINT_BLOCK),), points.count, points.inputs, points.pairs,
            points.spheres, points.weights, points.unit, viewport.vector, table, points.pairs is None, _POINT_BLOCK,
        )  # fmt: skip

    def decode_backward(
        self, points: Decodable, projection: Projection, screen: Tensor, d_table: Tensor, buffers: Buffers
    ) -> tuple[Tensor, Tensor, Tensor]:
        groups, programs = len(projection.table), min(cdiv(points.count, _POINT_BLOCK), _DECODER_PROGRAMS)
        seen, d_points = buffers.for_points(groups)
        d_weights = buffers.get("d_weights", programs, anchor_layout.WEIGHTS)
        self.launch(
            decoders.backward, (programs,), points.count, points.inputs, points.pairs, points.spheres, points.weights,
            points.unit, projection.viewport.vector, projection.table, screen.mT.contiguous(), d_table, seen, d_points,
            d_weights, _POINT_BLOCK, num_warps=8,
        )  # fmt: skip
        return seen, d_points, d_weights.sum(0)

    def step_anchors(
        self, inputs: Tensor, state: AnchorState, seen: Tensor, d_points: Tensor, settings: Tensor
    ) -> Tensor:
        d_log_steps = inputs.new_empty(cdiv(len(inputs), _POINT_BLOCK), anchor_layout.OWN)
        self.launch(
            anchors.step, (len(d_log_steps),), len(inputs), state.starts, state.members, seen, d_points, settings,
            state.planes, state.tallies, inputs, state.d_inputs, d_log_steps, _POINT_BLOCK,
        )  # fmt: skip
        return d_log_steps.sum(0)
