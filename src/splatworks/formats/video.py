"""Writing videos: the codec and container for a name, and pictures as a video."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from splatworks.errors import SplatworksError
from splatworks.files import atomic
from splatworks.formats.video_pictures import BT709

if TYPE_CHECKING:
    import av

_CONTAINERS = {".mp4": "mp4", ".mov": "mov", ".m4v": "mp4", ".mkv": "matroska", ".webm": "webm"}
WRITTEN_SUFFIXES = tuple(_CONTAINERS)
_VP9 = {"b": "0", "deadline": "realtime", "row-mt": "1"}
ENCODER_OPTIONS = {
    "libx264": {
        "draft": {"crf": "20", "preset": "superfast"},
        "standard": {"crf": "15", "preset": "veryfast"},
        "best": {"crf": "12", "preset": "medium"},
    },
    "libx265": {
        "draft": {"crf": "20", "preset": "ultrafast"},
        "standard": {"crf": "16", "preset": "superfast"},
        "best": {"crf": "12", "preset": "fast"},
    },
    "libvpx-vp9": {
        "draft": {"crf": "26", "cpu-used": "8", **_VP9},
        "standard": {"crf": "16", "cpu-used": "6", **_VP9},
        "best": {"crf": "10", "cpu-used": "5", **_VP9},
    },
}
ENCODER_THREADS = 8  # the bytes depend on the number, so it does not follow the machine
_RENDER_CRF = {"libx264": "17", "libvpx-vp9": "22"}  # renders have no grain to keep


def container_for(path: Path) -> str:
    """FFmpeg's name for the kind of file that the suffix asks for."""
    if path.suffix.lower() not in _CONTAINERS:
        raise SplatworksError(
            f"Cannot write {path}: unknown video type. End the name in {', '.join(WRITTEN_SUFFIXES)}."
        )
    return _CONTAINERS[path.suffix.lower()]


def check_video_name(path: Path) -> None:
    """Refuse, before any work, a name that a video cannot take."""
    container_for(path)
    if path.is_dir():
        raise SplatworksError(f"Cannot write {path}: it is a folder. Choose another name.")


def encoder_for(path: Path, bits: int = 8) -> str:
    """The encoder that suits the suffix and the bit depth."""
    return "libvpx-vp9" if container_for(path) == "webm" else "libx264" if bits == 8 else "libx265"


@contextmanager
def create_video(path: Path, container: str, **options: str) -> Iterator["av.container.OutputContainer"]:
    """Write a video file atomically. The same content gives the same bytes."""
    import av

    options["fflags"] = "+bitexact"
    if container in ("mp4", "mov"):  # with the index at the front, playback starts before a download ends
        options.setdefault("movflags", "+faststart")
    try:
        with atomic(path) as partial, av.open(str(partial.absolute()), "w", container, None, options) as file:
            yield file
    except (OSError, av.FFmpegError) as error:
        raise SplatworksError(
            f"Cannot write {path}: {error.strerror}. Choose a writable place with room, or a smaller picture size."
        ) from error


def write_video(path: Path | str, frames: Iterable[np.ndarray], *, fps: float | Fraction) -> None:
    """Encode (H, W, 3) uint8 RGB frames one at a time, atomically, with the codec that suits the suffix.

    An odd width or height grows by one repeated column or row, as 4:2:0 video needs even sizes.
    """
    import av
    from av.video.reformatter import ColorRange

    path = Path(path)
    codec = encoder_for(path)
    if not (math.isfinite(fps) and 0.01 <= fps <= 1000):
        raise SplatworksError(f"Cannot write {path} at {fps} frames a second. Choose a rate from 0.01 to 1000.")
    frames = iter(frames)
    if (first := next(frames, None)) is None:
        raise SplatworksError(f"Cannot write {path}: there are no frames. Ask for at least one.")
    with create_video(path, container_for(path)) as container:
        rate = Fraction(fps).limit_denominator(1001)
        options = ENCODER_OPTIONS[codec]["standard"] | {"crf": _RENDER_CRF[codec]}
        stream = cast(av.VideoStream, container.add_stream(codec, rate, options))
        context = stream.codec_context
        context.height, context.width = (side + side % 2 for side in first.shape[:2])
        context.pix_fmt, context.color_range = "yuv420p", ColorRange.MPEG
        context.colorspace = context.color_primaries = context.color_trc = BT709
        context.thread_type, context.thread_count = "FRAME", ENCODER_THREADS
        for index, rgb in enumerate(chain([first], frames)):
            if rgb.shape != (*first.shape[:2], 3) or rgb.dtype != np.uint8:
                raise SplatworksError(
                    f"Cannot write {path}: frame {index} is {rgb.dtype} of shape {rgb.shape}. "
                    "Give (H, W, 3) uint8 frames of one size."
                )
            frame = _to_yuv(rgb)
            frame.pts = index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def _to_yuv(rgb: np.ndarray) -> "av.VideoFrame":
    import av
    from av.video.reformatter import ColorRange, Colorspace

    if rgb.shape[0] % 2 or rgb.shape[1] % 2:
        rgb = np.pad(rgb, [(0, rgb.shape[0] % 2), (0, rgb.shape[1] % 2), (0, 0)], mode="edge")
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb), format="rgb24")
    # Left alone, FFmpeg converts with the BT.601 matrix whatever the tags say.
    return frame.reformat(format="yuv420p", dst_colorspace=Colorspace.ITU709, dst_color_range=ColorRange.MPEG)
