"""The user's own mask of what not to steady on: one picture for all frames, or a video with a frame for each."""

from collections.abc import Iterator
from itertools import repeat
from pathlib import Path

import numpy as np

from splatworks.capture.picture_files import decode_mask
from splatworks.capture.video import VIDEO_SUFFIXES
from splatworks.errors import SplatworksError
from splatworks.formats.footage import open_footage
from splatworks.formats.video_pictures import upright
from splatworks.jobs.stabilize import fields
from splatworks.jobs.stabilize.bars import Inset
from splatworks.jobs.stabilize.fields import Size


class Masks:
    """Both kinds are as a player shows the video, and black where it is to be ignored."""

    def __init__(self, path: Path | None, footage: Inset) -> None:
        self._footage, self._still, self._video = footage, None, None
        if path is None:
            return
        shown = upright(np.empty((footage.whole.height, footage.whole.width), bool), footage.display_matrix)
        if path.suffix.lower() not in VIDEO_SUFFIXES:
            self._still = decode_mask(path, fields.size_of(shown), upright=True)
            return
        self._video = open_footage(path, footage.first, footage.first + len(footage))
        if len(self._video) < len(footage):
            raise SplatworksError(
                f"{path} ends after {footage.first + len(self._video)} frames, before {footage.path} does. "
                "Give a mask with a frame for each of the video's, or one picture."
            )

    def frames(self, start: int, stop: int, size: Size) -> Iterator[np.ndarray]:
        """(h, w) bool on the stored grid, true where a frame counts."""
        footage, (x, y) = self._footage, self._footage.corner
        whole = footage.whole.width, footage.whole.height
        xy = fields.affine(fields.centres(size, (footage.width, footage.height)), (1, 1), (x, y))

        def stored(shown: np.ndarray) -> np.ndarray:
            # Every turn and mirror undoes itself if it is applied three times more.
            for _ in range(3):
                shown = upright(shown, footage.display_matrix)
            return fields.sample(shown, xy, whole) > 127

        if (video := self._video) is not None:
            return (stored(video.shown(planes, max(size))[..., 1].copy()) for planes in video.frames(start, stop))
        return repeat(np.ones(size[::-1], bool) if self._still is None else stored(self._still), stop - start)
