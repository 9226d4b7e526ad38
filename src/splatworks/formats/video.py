"""Writing pictures as a video."""

import math
from collections.abc import Iterable
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from splatworks.errors import SplatworksError
from splatworks.files import atomic

if TYPE_CHECKING:
    import av

_H264 = "libx264", {"crf": "17", "preset": "veryfast"}
_VP9 = "libvpx-vp9", {"crf": "22", "b": "0", "deadline": "realtime", "cpu-used": "6", "row-mt": "1"}
_CODECS = {".mp4": _H264, ".mov": _H264, ".mkv": _H264, ".webm": _VP9}
VIDEO_SUFFIXES = tuple(_CODECS)
_BT709 = 1  # its code as matrix, primaries and transfer alike


def write_video(path: Path | str, frames: Iterable[np.ndarray], *, fps: float | Fraction) -> None:
    """Encode (H, W, 3) uint8 RGB frames one at a time, atomically, with the codec that suits the suffix.

    An odd width or height grows by one repeated column or row, as 4:2:0 video needs even sizes.
    """
    import av
    from av.video.reformatter import ColorRange

    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in _CODECS:
        raise SplatworksError(f"Cannot write {path}: unknown video type. End the name in {', '.join(VIDEO_SUFFIXES)}.")
    if not (math.isfinite(fps) and 0.01 <= fps <= 1000):
        raise SplatworksError(f"Cannot write {path} at {fps} frames a second. Choose a rate from 0.01 to 1000.")
    codec, options = _CODECS[suffix]
    # With the index at the front, playback starts before a download ends.
    layout = {"movflags": "+faststart"} if suffix in (".mp4", ".mov") else {}
    frames = iter(frames)
    if (first := next(frames, None)) is None:
        raise SplatworksError(f"Cannot write {path}: there are no frames. Ask for at least one.")
    try:
        with atomic(path) as partial, av.open(str(partial.absolute()), "w", options=layout) as container:
            rate = Fraction(fps).limit_denominator(1001)
            stream = cast(av.VideoStream, container.add_stream(codec, rate, dict(options)))
            context = stream.codec_context
            context.height, context.width = (side + side % 2 for side in first.shape[:2])
            context.pix_fmt, context.color_range = "yuv420p", ColorRange.MPEG
            context.colorspace = context.color_primaries = context.color_trc = _BT709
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
    except (OSError, av.FFmpegError) as error:
        raise SplatworksError(
            f"Cannot write {path}: {error.strerror}. Choose a writable place with room, or a smaller picture size."
        ) from error


def _to_yuv(rgb: np.ndarray) -> "av.VideoFrame":
    import av
    from av.video.reformatter import ColorRange, Colorspace

    even = np.pad(rgb, [(0, rgb.shape[0] % 2), (0, rgb.shape[1] % 2), (0, 0)], mode="edge")
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(even), format="rgb24")
    # Left alone, FFmpeg converts with the BT.601 matrix whatever the tags say.
    return frame.reformat(format="yuv420p", dst_colorspace=Colorspace.ITU709, dst_color_range=ColorRange.MPEG)
