"""How a video codes its pictures, and moving them between FFmpeg's frames and planes of Y', Cb and Cr."""

from dataclasses import dataclass, replace
from fractions import Fraction
from typing import cast

import av
import numpy as np
from av.filter import Graph
from av.video.reformatter import ChromaLocation, ColorRange, Colorspace, Interpolation

from splatworks.formats.video_pictures import BT709, RED_AND_BLUE_IN_LUMA, is_full_range, matrix_name

Planes = list[np.ndarray]  # Y', Cb, Cr at their own sizes: uint8, or uint16 with the value in the low bits

_SUBSAMPLINGS = {(2, 2): "420", (2, 1): "422", (1, 1): "444"}
# Where a chroma sample lies between the first and the last luma sample that it covers, across and down.
_SITINGS: dict[int, tuple[float, float]] = {
    ChromaLocation.LEFT: (0, 0.5),
    ChromaLocation.CENTER: (0.5, 0.5),
    ChromaLocation.TOPLEFT: (0, 0),
    ChromaLocation.TOP: (0.5, 0),
    ChromaLocation.BOTTOMLEFT: (0, 1),
    ChromaLocation.BOTTOM: (0.5, 1),
}


@dataclass(frozen=True)
class Coding:
    """The layout and the colour tags of planes. `matrix`, `primaries` and `transfer` are codes of ITU-T H.273."""

    width: int
    height: int
    bits: int
    chroma_step: tuple[int, int]
    chroma_location: int
    color_range: int
    matrix: int
    primaries: int
    transfer: int

    @classmethod
    def of(cls, frame: av.VideoFrame) -> "Coding":
        """The frame's own coding if encoders take it, and otherwise the nearest that keeps its detail."""
        layout = frame.format
        depth = max(component.bits for component in layout.components)
        step_x, step_y = min(2, 16 // layout.chroma_width(16)), min(2, 16 // layout.chroma_height(16))
        step, matrix = (step_x, min(step_x, step_y)), frame.colorspace
        color_range = ColorRange.JPEG if is_full_range(frame) else frame.color_range
        if _is_rgb(layout):
            step, matrix, color_range = (1, 1), BT709, ColorRange.MPEG
        elif _is_gray(layout):
            step, color_range = (2, 2), frame.color_range or ColorRange.JPEG
        return cls(
            frame.width, frame.height, 8 if depth <= 8 else 10 if depth <= 10 else 12, step, int(frame.chroma_location),
            int(color_range), int(matrix) or 2, int(frame.color_primaries), int(frame.color_trc),
        )  # fmt: skip

    @property
    def layout(self) -> str:
        """FFmpeg's name for the pixel format."""
        return f"yuv{_SUBSAMPLINGS[self.chroma_step]}p" + (f"{self.bits}le" if self.bits > 8 else "")

    @property
    def dtype(self) -> np.dtype:
        """The type of a sample."""
        return np.dtype(np.uint8 if self.bits == 8 else np.uint16)

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """Rows and columns of each plane."""
        chroma = -(-self.height // self.chroma_step[1]), -(-self.width // self.chroma_step[0])
        return [(self.height, self.width), chroma, chroma]

    @property
    def chroma_origin(self) -> tuple[float, float]:
        """The centre of the first chroma sample in luma pixels, whose own centres lie at +0.5."""
        across, down = _SITINGS.get(self.chroma_location, _SITINGS[ChromaLocation.LEFT])
        return 0.5 + across * (self.chroma_step[0] - 1), 0.5 + down * (self.chroma_step[1] - 1)

    @property
    def ycc_from_rgb(self) -> np.ndarray:
        """(4, 4) affine map from R'G'B' in 0..1 to code values."""
        red, blue = RED_AND_BLUE_IN_LUMA[matrix_name(self.matrix, self.width, self.height)]
        luma = np.array([red, 1 - red - blue, blue])
        rows = np.array([luma, (np.eye(3)[2] - luma) / (2 - 2 * blue), (np.eye(3)[0] - luma) / (2 - 2 * red)])
        unit, is_full = 2 ** (self.bits - 8), self.color_range == ColorRange.JPEG
        spans = np.full(3, 2**self.bits - 1) if is_full else unit * np.array([219, 224, 224])
        affine = np.eye(4)
        affine[:3, :3], affine[:3, 3] = rows * spans[:, None], unit * np.array([0 if is_full else 16, 128, 128])
        return affine

    def tag(self, target: av.VideoFrame | av.VideoCodecContext) -> None:
        """Put the colour tags on a frame or an encoder."""
        target.colorspace, target.color_range = self.matrix, self.color_range
        target.color_primaries, target.color_trc = self.primaries, self.transfer
        if isinstance(target, av.VideoFrame):
            target.chroma_location = self.chroma_location
        else:
            target.chroma_sample_location = self.chroma_location

    def planes(self, frame: av.VideoFrame) -> Planes:
        """A copy of a frame's samples, converted if it is coded in another way."""
        if (frame.format.name.replace("yuvj", "yuv"), frame.width, frame.height) != (
            self.layout, self.width, self.height,
        ):  # fmt: skip
            matrix = Colorspace[matrix_name(self.matrix, self.width, self.height)]
            is_gray = _is_gray(frame.format)  # FFmpeg takes grey for full range; this leaves its values alone
            frame = frame.reformat(
                self.width, self.height, self.layout, matrix, matrix,
                Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INP,
                "JPEG" if is_gray or _is_rgb(frame.format) or is_full_range(frame) else "MPEG",
                "JPEG" if is_gray or self.color_range == ColorRange.JPEG else "MPEG", threads=1,
            )  # fmt: skip
        return [samples.copy() for samples in self._samples(frame)]

    def fitted(self, frame: av.VideoFrame, shape: float) -> Planes:
        """A frame of another size, as large as fits within black bars. `shape` is its width over its height here."""
        (across, down), width = self.chroma_step, min(self.width, self.height * shape)
        # Bars are whole chroma samples, and leave at least one.
        x = min(round((self.width - width) / 2 / across), (self.width - 1) // 2 // across) * across
        y = min(round((self.height - width / shape) / 2 / down), (self.height - 1) // 2 // down) * down
        inner = replace(self, width=self.width - 2 * x, height=self.height - 2 * y).planes(frame)
        bars = [(y, x), *2 * [(y // down, x // across)]]
        return [
            np.pad(plane, [(rows, rows), (columns, columns)], constant_values=black)
            for plane, (rows, columns), black in zip(inner, bars, self.ycc_from_rgb[:3, 3], strict=True)
        ]

    def frame(self, planes: Planes) -> av.VideoFrame:
        """Planes as a tagged frame. Planes that are too small are continued by their last row and column."""
        frame = av.VideoFrame(self.width, self.height, self.layout)
        for samples, plane in zip(self._samples(frame), planes, strict=True):
            rows, columns = plane.shape
            # Interpolation overshoots, and encoders let values beyond the bit depth wrap around.
            np.minimum(plane, 2**self.bits - 1, out=samples[:rows, :columns])
            samples[:rows, columns:] = samples[:rows, columns - 1 : columns]
            samples[rows:] = samples[rows - 1]
        self.tag(frame)
        return frame

    def _samples(self, frame: av.VideoFrame) -> Planes:
        views = []
        for plane in frame.planes:
            rows = np.frombuffer(cast(bytes, plane), self.dtype).reshape(plane.height, -1)
            views.append(rows[:: -1 if plane.line_size < 0 else 1, : plane.width])
        return views


def shown_shape(frame: av.VideoFrame) -> float:
    """Width over height with the frame's own pixel aspect, which PyAV shows only to filters."""
    graph = Graph()
    graph.link_nodes(
        graph.add_buffer(None, frame.width, frame.height, frame.format.name, time_base=Fraction(1)),
        graph.add("scale", "w=clip(iw*sar,2,4*iw):h=ih:eval=frame:flags=neighbor"),
        graph.add("buffersink"),
    ).configure()
    graph.push(frame)
    return cast(av.VideoFrame, graph.pull()).width / frame.height


def _is_rgb(layout: av.VideoFormat) -> bool:
    return layout.is_rgb or layout.has_palette or layout.is_bayer


def _is_gray(layout: av.VideoFormat) -> bool:
    return len(layout.components) < 3 and not _is_rgb(layout)
