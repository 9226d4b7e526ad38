"""Videos: decoding to upright sRGB, and choosing the frames to reconstruct from."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from splatworks import progress
from splatworks.files import atomic
from splatworks.formats import video_pictures
from splatworks.formats.video_track import no_frames, open_video
from splatworks.threads import in_order

if TYPE_CHECKING:
    import av

VIDEO_SUFFIXES = frozenset({".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".mts", ".m2ts", ".3gp", ".mpg", ".mpeg"})
FRAME_LIMIT = 150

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
        return video_pictures.shown(self.raw, self.pixel_aspect, video_pictures.display_matrix(self.raw), longest_side)

    def luma(self, longest_side: int | None = None) -> np.ndarray:
        """The coded brightness on the same grid as `rgb`, (H, W) uint8, at a fraction of the cost."""
        gray = video_pictures.converted(self.raw, "gray", self.pixel_aspect, longest_side)
        return video_pictures.upright(gray, video_pictures.display_matrix(self.raw))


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
    count = 0
    with open_video(video) as track:
        aspect, expected = track.pixel_aspect, track.expected_frames
        with progress.task(description, expected) if description else nullcontext(lambda _: None) as update:
            for count, raw in enumerate(track.decode(track.packets()), 1):
                time = None if raw.pts is None else raw.pts * track.time_base
                yield Frame(count - 1, time, float(aspect), raw)
                update(count)
        if not count:
            raise no_frames(video)
        if track.damaged:
            progress.log.warning("%s is damaged in places; %d frames could be read.", video, count)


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


def frame_number(name: str) -> int:
    """The inverse of `frame_name`; 0 for a name without digits."""
    return int("0" + "".join(filter(str.isdecimal, Path(name).stem)))


def save_frames(video: Path, paths: dict[int, Path]) -> None:
    """Write frames at full size, given the path for each index."""
    from PIL import Image

    def save(frame: Frame) -> None:
        with atomic(paths[frame.index]) as partial:
            Image.fromarray(frame.rgb()).save(partial, quality=96, subsampling=0)

    if paths:
        list(in_order(save, (frame for frame in read_frames(video, "Saving frames") if frame.index in paths)))


def _study(video: Path, odometer: "_Odometer") -> tuple[np.ndarray, np.ndarray]:
    """For every frame, how far the picture has moved so far, in diagonals, and its sharpness; both (N,)."""
    import cv2

    def look(frame: Frame) -> tuple[np.ndarray, float]:
        gray = frame.luma(_STUDY_SIDE)
        # Shake blurs along one direction, so the weaker direction tells.
        return gray, min(cv2.norm(cv2.Sobel(gray, cv2.CV_16S, dx, 2 - dx)) for dx in (0, 2))

    travelled, sharpness = [], []
    for gray, sharp in in_order(look, read_frames(video, "Studying the video")):
        travelled.append(odometer.advance(gray))
        sharpness.append(sharp)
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
