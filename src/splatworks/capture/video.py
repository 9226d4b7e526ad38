"""Videos: decoding to upright sRGB, and choosing the frames to reconstruct from."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from splatworks import progress
from splatworks.errors import SplatworksError
from splatworks.files import atomic

if TYPE_CHECKING:
    import av

VIDEO_SUFFIXES = frozenset({".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".mts", ".m2ts", ".3gp", ".mpg", ".mpeg"})
FRAME_LIMIT = 150

# Codes of ITU-T H.273, as frames carry them.
_MATRICES = {1: "ITU709", 4: "FCC", 5: "ITU601", 6: "ITU601", 7: "SMPTE240M", 9: "BT2020", 10: "BT2020"}
_PQ, _HLG = 16, 18
_BT2020_PRIMARIES = 9

_BT709_FROM_BT2020 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)
_WHITE_NITS = 300  # above the nominal 203 of HDR, because phones expose brightly
_KNEE = 0.4  # light above this share of white is compressed

_STUDY_SIDE = 640  # pixels along the longer side when measuring sharpness and motion
_LEAST_STEP = 0.004  # motion between chosen frames, in picture diagonals
_STRIDE = 0.04  # motion after which new corners are picked, likewise


@dataclass(frozen=True, eq=False)
class Frame:
    """A decoded frame, whose pixels are converted only on request.

    Attributes:
        index: its place in display order, from 0.
        time: its timestamp in seconds, which need not be index / rate. None if the file gives none.
        pixel_aspect: a stored pixel's width over its height.
    """

    index: int
    time: Fraction | None
    pixel_aspect: float
    raw: "av.VideoFrame"

    def rgb(self, longest_side: int | None = None) -> np.ndarray:
        """The picture as a player shows it, (H, W, 3) uint8 sRGB: upright, with square pixels, HDR tone-mapped."""
        if self.raw.color_trc in (_PQ, _HLG):
            signal = self._converted("rgb48le", longest_side)
            return self._upright(_tone_map(signal, self.raw.color_trc, self.raw.color_primaries))
        return self._upright(self._converted("rgb24", longest_side))

    def luma(self, longest_side: int | None = None) -> np.ndarray:
        """The coded brightness on the same grid as `rgb`, (H, W) uint8, at a fraction of the cost."""
        return self._upright(self._converted("gray", longest_side))

    def _converted(self, layout: str, longest_side: int | None) -> np.ndarray:
        from av.video.reformatter import Colorspace, Interpolation, VideoReformatter

        size = np.array([self.raw.width * max(self.pixel_aspect, 1), self.raw.height / min(self.pixel_aspect, 1)])
        shrink = min(1, (longest_side or np.inf) / size.max())
        width, height = (max(1, round(side * shrink)) for side in size)
        method: int = Interpolation.AREA if shrink < 1 else Interpolation.BICUBIC
        if layout != "gray":  # the default conversion is a level or two too dark, and blocky in colour
            method |= Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
        # Players take untagged footage for BT.709 if it is high definition.
        untagged = "ITU709" if max(self.raw.width, self.raw.height) >= 1280 else "ITU601"
        full_range = self.raw.color_range == 2 or self.raw.format.name.startswith("yuvj")
        converted = VideoReformatter().reformat(
            self.raw, width, height, layout,
            src_colorspace=Colorspace[_MATRICES.get(self.raw.colorspace, untagged)], interpolation=method,
            src_color_range="JPEG" if full_range else "MPEG", dst_color_range="JPEG", threads=1,
        )  # fmt: skip
        return converted.to_ndarray()

    def _upright(self, pixels: np.ndarray) -> np.ndarray:
        """Apply the display matrix: quarter turns and mirrors."""
        matrix = self.raw.side_data.get("DISPLAYMATRIX")
        if matrix is not None:
            a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()  # x' = a x + c y, y' = b x + d y
            if abs(b) > abs(a):
                pixels, a, d = pixels.swapaxes(0, 1), c, b
            pixels = pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
        return np.ascontiguousarray(pixels)


def describe(video: Path) -> dict[str, int | float]:
    """The size as shown, the number of frames that decode, and the seconds from the first to the last."""
    frames = read_frames(video, "Reading the video")
    first = last = next(frames)
    for last in frames:  # noqa: B007
        pass
    height, width = first.luma().shape
    seconds = float(last.time - first.time) if first.time is not None and last.time is not None else 0.0
    return {"width": width, "height": height, "frames": last.index + 1, "seconds": seconds}


def read_frames(video: Path, description: str | None = None) -> Iterator[Frame]:
    """Decode the main video track frame by frame, skipping damaged parts. A `description` turns progress on."""
    import av

    index = damaged = 0
    try:
        with av.open(str(video.resolve())) as container:
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream):
                raise SplatworksError(f"{video} has no video track. Give a video file or a folder of photos.")
            stream.codec_context.thread_type = "AUTO"
            aspect = float(stream.sample_aspect_ratio or 1)
            expected = stream.frames or (container.duration or 0) / av.time_base * float(stream.guessed_rate or 30)
            with progress.task(description, expected) if description else nullcontext(lambda _: None) as update:
                for packet in container.demux(stream):
                    try:
                        decoded = packet.decode()
                    except av.InvalidDataError:
                        damaged += 1
                        continue
                    for raw in decoded:
                        time = None if raw.pts is None or raw.time_base is None else raw.pts * raw.time_base
                        yield Frame(index, time, aspect, raw)
                        index += 1
                        update(index)
    except (av.FFmpegError, OSError) as error:
        if not index:
            raise SplatworksError(
                f"{video} cannot be read as a video: {error.strerror}. Check that it plays, and copy it again if not."
            ) from error
        damaged += 1
    if not index:
        raise SplatworksError(f"{video} has no frame that decodes. Check that it plays, and copy it again if not.")
    if damaged:
        progress.log.warning("%s is damaged in places; %d frames could be read.", video, index)


def _tone_map(signal: np.ndarray, transfer: int, primaries: int) -> np.ndarray:
    """HDR code values (H, W, 3) uint16 as sRGB uint8. The curve is fixed, so a surface keeps its colour all along."""
    code = np.linspace(0, 1, 65536)
    if transfer == _PQ:
        root = code ** (1 / 78.84375)
        nits = 10_000 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
        light = (nits / _WHITE_NITS).astype(np.float32)[signal]
    else:
        scene = np.where(code < 0.5, code**2 / 3, (np.exp((code - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        light = scene.astype(np.float32)[signal]
        luminance = light @ np.array([0.2627, 0.6780, 0.0593], np.float32)
        light *= (1000 / _WHITE_NITS * luminance**0.2)[..., None]  # as a 1,000-nit display shows it
    if primaries == _BT2020_PRIMARIES:
        light = np.maximum(light @ _BT709_FROM_BT2020.T, 0)
    # Scaling all channels by the brightest one's factor keeps the hue of highlights.
    peak = np.maximum(np.maximum(light[..., 0], light[..., 1]), np.maximum(light[..., 2], _KNEE))
    light *= (65535 * (1 - (1 - _KNEE) ** 2 / (peak + 1 - 2 * _KNEE)) / peak)[..., None]
    srgb = np.where(code < 0.0031308, 12.92 * code, 1.055 * code ** (1 / 2.4) - 0.055)
    return (255 * srgb + 0.5).astype(np.uint8)[light.astype(np.uint16)]


def extract_frames(video: Path, folder: Path, *, limit: int = FRAME_LIMIT) -> list[Path]:
    """Write the frames of `choose_frames` as `folder/<frame index, 6 digits>.jpg`."""
    paths = {index: folder / frame_name(index) for index in choose_frames(video, limit=limit)}
    save_frames(video, paths)
    return list(paths.values())


def choose_frames(video: Path, *, limit: int = FRAME_LIMIT, small_subject: bool = False) -> list[int]:
    """Indices of at most `limit` sharp frames, spread evenly along the motion, whatever the frame rate.

    With `small_subject`, motion counts even if most of the picture stays still.
    """
    travelled, sharpness = _study(video, _Odometer(small_subject))
    chosen = _choose(travelled, sharpness, limit)
    progress.log.info("Chose %d of the %d frames of %s.", len(chosen), len(travelled), video.name)
    return chosen


def frame_name(index: int) -> str:
    """The file name of a frame."""
    return f"{index:06d}.jpg"


def save_frames(video: Path, paths: dict[int, Path]) -> None:
    """Write frames at full size, given the path for each index."""
    from PIL import Image

    for frame in read_frames(video, "Saving frames") if paths else ():
        if frame.index in paths:
            with atomic(paths[frame.index]) as partial:
                Image.fromarray(frame.rgb()).save(partial, quality=96, subsampling=0)


def _study(video: Path, odometer: "_Odometer") -> tuple[np.ndarray, np.ndarray]:
    """For every frame, how far the picture has moved so far, in diagonals, and its sharpness; both (N,)."""
    import cv2

    travelled, sharpness = [], []
    for frame in read_frames(video, "Studying the video"):
        gray = frame.luma(_STUDY_SIDE)
        travelled.append(odometer.advance(gray))
        # Shake blurs along one direction, so the weaker direction tells.
        bends = (cv2.Sobel(gray, cv2.CV_16S, dx, 2 - dx) for dx in (0, 2))
        sharpness.append(min(cv2.norm(bend) for bend in bends))
    return np.array(travelled), np.array(sharpness)


class _Odometer:
    """Adds up picture motion. It measures from an anchor frame, so that trembling on the spot adds nothing."""

    def __init__(self, small_subject: bool) -> None:
        # How many corners to follow, which percentile of their motion counts, and the share that may get lost.
        self.wanted, self.percentile, self.losable = (500, 98, 0.03) if small_subject else (150, 75, 1.0)
        self.enough = 30.0
        self.total = self.at_anchor = 0.0
        self.previous = np.zeros((0, 0), np.uint8)
        self.anchors = self.corners = np.zeros((0, 2), np.float32)

    def advance(self, gray: np.ndarray) -> float:
        """Take the next frame (H, W) and return the distance so far, in diagonals."""
        import cv2

        if len(self.corners) and gray.shape == self.previous.shape:
            moved, found, error = cv2.calcOpticalFlowPyrLK(self.previous, gray, self.corners, self.corners.copy())
            kept = (found.ravel() == 1) & (error.ravel() < 25)
            self.anchors, self.corners = self.anchors[kept], moved[kept]
            if kept.mean() < 0.3:  # a cut, or a swing too fast to follow
                self.total += _STRIDE
            else:
                # An orbit holds its subject still, so look at the corners that move more.
                shift = np.percentile(np.linalg.norm(self.corners - self.anchors, axis=1), self.percentile)
                self.total = max(self.total, self.at_anchor + float(shift / np.hypot(*gray.shape)))
        is_far = self.total >= self.at_anchor + _STRIDE
        if is_far or len(self.corners) < self.enough or gray.shape != self.previous.shape:
            corners = cv2.goodFeaturesToTrack(gray, self.wanted, 0.01, max(gray.shape) / 40)
            self.anchors = self.corners = np.array(() if corners is None else corners, np.float32).reshape(-1, 2)
            self.at_anchor, self.enough = self.total, max(30, (1 - self.losable) * len(self.corners))
        self.previous = gray
        return self.total


def _choose(travelled: np.ndarray, sharpness: np.ndarray, limit: int) -> list[int]:
    """The sharpest frame of each equal stretch of motion, less those far more blurred than their neighbours."""
    step = max(_LEAST_STEP, travelled[-1] / (limit - 0.5))
    stretch, within = np.divmod(travelled / step, 1)
    merit = sharpness * (1 - 0.4 * (within - 0.5) ** 2)  # among equals, the middle one keeps the spacing even
    order = np.lexsort((-merit, stretch))
    best = order[np.unique(stretch[order], return_index=True)[1]]
    usual = np.array([np.median(sharpness[best[max(0, k - 3) : k + 4]]) for k in range(len(best))])
    return best[sharpness[best] >= 0.5 * usual].tolist()
