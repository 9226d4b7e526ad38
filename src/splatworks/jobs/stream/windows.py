"""The cells of each picture in which something moves, which are all that training looks at.

Live splats are drawn alone and laid between two static layers: the few splats in front of them, and the rest. The
chosen cells are gathered into a *mosaic*, so that the loss costs no more than they do.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.ndimage import distance_transform_edt
from torch import Tensor

from splatworks.geometry.camera import Camera
from splatworks.jobs.stream.backdrop import Backdrop
from splatworks.jobs.stream.studio import CELL, GLANCE, grown
from splatworks.kernels.backend import Target, Viewport
from splatworks.training.loop import SSIM_WEIGHT

_ACROSS, _ROWS = 12, 4  # cells along a mosaic's width, and what its height is a multiple of; a glance's are whole tiles
# Pixels of standard deviation. A larger live splat would reach past its cells, and tint what no loss looks at.
MAX_SIZE = CELL / 2
_RIM = 2  # pixels of a glance around a change that still count as part of it


@dataclass(frozen=True, eq=False)
class _Level:
    """A window at one size. `layers` (7, H, W): the front's colour and transmittance, and what shows from behind it.

    A *run* is one row of one cell. `reads` are the runs of a drawing that the mosaic's stand for. `sources` lead
    the other way, and one past the mosaic's end where it has no such run.
    """

    viewport: Viewport
    layers: Tensor
    target: Target
    reads: Tensor
    sources: Tensor


class Window:
    """One camera's `active` cells, (rows, columns) bool. `change` is a glance, and `front` indexes static splats."""

    def __init__(
        self,
        backdrop: Backdrop,
        view: int,
        picture: np.ndarray,
        change: np.ndarray,
        active: np.ndarray,
        front: np.ndarray,
    ) -> None:
        studio, plate = backdrop.studio, backdrop.plates[view]
        self.view, self._studio, backend = view, studio, studio.backend
        rows, columns = np.nonzero(active)
        self._cells, spare = len(rows), -len(rows) % (_ACROSS * _ROWS)
        self._rows, self._columns = np.pad(rows, (0, spare), "edge"), np.pad(columns, (0, spare), "edge")
        self._color = backend.upload(np.append(studio.tints[view], np.ones(3, np.float32)))
        whole, (height, width) = studio.cameras[view], CELL * (np.ptp([rows, columns], axis=1) + 1)
        left, top = CELL * columns.min(), CELL * rows.min()
        camera = replace(whole, width=width, height=height, cx=whole.cx - left, cy=whole.cy - top)

        # Away from changes, the static splats' own errors are taken out of the picture: live ones must not mend them.
        still = self._mosaic(~grown(change, _RIM), CELL // GLANCE).repeat(GLANCE, 2).repeat(GLANCE, 1)
        rgb = (self._mosaic(picture) - still * self._mosaic(plate.flaw)).clip(0, 255).astype(np.uint8)
        real = (np.arange(len(self._rows)) < self._cells).reshape(-1, _ACROSS).repeat(CELL, 1).repeat(CELL, 0)
        target = backend.upload(rgb), None, backend.upload(self._mosaic(studio.counted[view])[0] * real)
        viewport, (reads, sources) = studio.viewport(camera, 1), self._runs(camera, CELL)
        layers = torch.zeros(7, *real.shape, device=backend.device)
        layers[3] = 1
        if len(front):
            image = studio.draw(backend.take(backdrop.table, backend.upload(front)), len(front), viewport)[1].image
            torch.index_select(image.view(-1, CELL), 0, reads, out=layers[:4].view(-1, CELL))
        gain = self._mosaic(plate.gain, 1).repeat(CELL, 2).repeat(CELL, 1)
        torch.sub(backend.upload(self._mosaic(plate.color) * gain), layers[:3], out=layers[4:])

        small = camera.downscaled(GLANCE)
        small_rgb = _halved(target[0].float()).round_().byte()
        small_target = small_rgb, None, target[2][::GLANCE, ::GLANCE].contiguous()
        small_parts = _halved(layers), small_target, *self._runs(small, CELL // GLANCE)
        self.levels = {
            1: _Level(viewport, layers, target, reads, sources),
            GLANCE: _Level(studio.viewport(small, GLANCE), *small_parts),
        }

    def gradient(self, image: Tensor, level: int) -> Tensor:
        """That of the photometric loss, summed over pixels, by a drawing of the live splats through `viewport`."""
        own, backend, buffers, run = self.levels[level], self._studio.backend, self._studio.buffers, CELL // level
        weights = 1 - SSIM_WEIGHT, SSIM_WEIGHT
        d_laid = backend.photometric_loss(self._laid(image, level), own.target, self._color, weights, buffers)[1]
        d_runs = buffers.get("mosaic", len(own.reads) + 1, run)  # the loss is done with it
        d_runs[-1], d_mosaic = 0, d_runs[:-1].view(d_laid.shape)
        torch.mul(d_laid[:3], own.layers[3], out=d_mosaic[:3])
        torch.mul(d_laid[0], own.layers[4], out=d_mosaic[3])
        d_mosaic[3].addcmul_(d_laid[1], own.layers[5]).addcmul_(d_laid[2], own.layers[6])
        d_image = buffers.get("d_drawing", len(own.sources), run)
        return torch.index_select(d_runs, 0, own.sources, out=d_image).view(image.shape)

    def errors(self, image: Tensor) -> np.ndarray:
        """A glance (H, W) of the largest error in any channel, from 0 to 1, given a drawing at that level."""
        tint, (rgb, _, counted), side = self._studio.tints[self.view], self.levels[GLANCE].target, CELL // GLANCE
        assert counted is not None
        drawn = np.einsum("ij,jhw->ihw", tint[:, :3], self._laid(image, GLANCE)[:3].cpu().numpy()) + tint[:, 3:, None]
        error = np.abs(drawn - rgb.cpu().numpy() * np.float32(1 / 255)).max(0) * (counted.cpu().numpy() > 0)
        cells = error.reshape(-1, side, _ACROSS, side).swapaxes(1, 2).reshape(-1, side, side)[: self._cells]
        camera = self._studio.glances[self.view]
        whole = np.zeros((camera.height // side, side, camera.width // side, side), np.float32)
        whole[self._rows[: self._cells], :, self._columns[: self._cells]] = cells
        return whole.reshape(camera.height, camera.width)

    def _laid(self, image: Tensor, level: int) -> Tensor:
        """The mosaic of all three layers, with no transmittance left."""
        layers, run = self.levels[level].layers, CELL // level
        mosaic = self._studio.buffers.get("mosaic", 4, *layers.shape[1:])
        torch.index_select(image.view(-1, run), 0, self.levels[level].reads, out=mosaic.view(-1, run))
        torch.addcmul(layers[:3], mosaic[:3], layers[3], out=mosaic[:3]).addcmul_(mosaic[3], layers[4:])
        mosaic[3] = 0
        return mosaic

    def _mosaic(self, picture: np.ndarray, side: int = CELL) -> np.ndarray:
        """(C, h, w) from (H, W) or (H, W, C)."""
        height, width = picture.shape[:2]
        cells = picture.reshape(height // side, side, width // side, side, -1)[self._rows, :, self._columns]
        planes = cells.reshape(-1, _ACROSS, *cells.shape[1:]).transpose(4, 0, 2, 1, 3)
        return np.ascontiguousarray(planes).reshape(len(planes), -1, _ACROSS * side)

    def _runs(self, camera: Camera, side: int) -> tuple[Tensor, Tensor]:
        """`reads` and `sources`."""
        backend = self._studio.backend
        height, width = backend.padded_size(camera.height, camera.width)
        rows, columns = ((part - part.min()).reshape(-1, 1, _ACROSS) for part in (self._rows, self._columns))
        lines = np.arange(4)[:, None, None, None] * height + rows * side + np.arange(side)[:, None]
        reads = lines * (width // side) + columns
        real = np.arange(len(self._rows)).reshape(rows.shape) < self._cells
        sources = np.full(4 * height * width // side + 1, reads.size, np.int32)  # spare cells go to the one extra
        sources[np.where(real, reads, -1).ravel()] = np.arange(reads.size, dtype=np.int32)
        return backend.upload(reads.ravel()), backend.upload(sources[:-1])


def _halved(planes: Tensor) -> Tensor:
    """(C, H, W) as a glance. On a CPU, torch's own pooling takes ten times as long."""
    sums = planes[:, ::2] + planes[:, 1::2]
    return (sums[..., ::2] + sums[..., 1::2]).mul_(0.25)


def windows_for(
    backdrop: Backdrop, pictures: Sequence[np.ndarray], changes: Sequence[np.ndarray], means: np.ndarray
) -> list[Window]:
    """For every camera that sees a change or one of the live splats at `means` (L, 3)."""
    windows, side = [], CELL // GLANCE
    for view, (plate, change) in enumerate(zip(backdrop.plates, changes, strict=True)):
        _, pixels, depths = backdrop.studio.locate(view, means)
        height, width = change.shape
        marked = change.copy()
        marked.ravel()[pixels] = True
        active = grown(marked, _RIM).reshape(-1, side, width).max(1).reshape(height // side, -1, side).max(2)
        if not active.any():
            continue
        front = np.zeros(0, np.intp)
        if len(pixels):
            cells = pixels // width // side * active.shape[1] + pixels % width // side
            counts, sums = (np.bincount(cells, each, active.size).reshape(active.shape) for each in (None, depths))
            nearest = tuple(distance_transform_edt(counts == 0, return_distances=False, return_indices=True))
            live_depth, gap = (sums[nearest] / counts[nearest]).ravel(), distance_transform_edt(~active).ravel()
            front = plate.splats[(plate.depths < live_depth[plate.cells]) & (gap[plate.cells] < plate.reaches)]
        windows.append(Window(backdrop, view, pictures[view], change, active, front))
    return windows


def shuffled(windows: Sequence[Window], passes: int, random: np.random.Generator) -> Iterator[tuple[Window, float]]:
    """Each window once in each pass, with the share of the steps that are done."""
    order = [index for _ in range(passes) for index in random.permutation(len(windows))]
    return ((windows[index], step / len(order)) for step, index in enumerate(order))
