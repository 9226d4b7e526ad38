"""The user's own mask of what not to steady on: one picture for all frames, or a video with a frame for each."""

from collections.abc import Iterator
from itertools import repeat
from pathlib import Path

import numpy as np

from splatworks.capture.picture_files import decode_mask, same_shape
from splatworks.capture.video import VIDEO_SUFFIXES
from splatworks.errors import SplatworksError
from splatworks.formats.footage import Footage, open_footage
from splatworks.formats.video_pictures import upright
from splatworks.jobs.stabilize import fields
from splatworks.jobs.stabilize.bars import Inset
from splatworks.jobs.stabilize.fields import Size


class Masks:
    """Both kinds are as a player shows the video, and black where it is to be ignored."""

    def __init__(self, path: Path | None, footage: Footage) -> None:
        self._still, self._video = None, None
        if path is None:
            return
        shown = upright(np.empty((footage.height, footage.width), bool), footage.display_matrix)
        if path.suffix.lower() not in VIDEO_SUFFIXES:
            self._still = decode_mask(path, fields.size_of(shown), upright=True)
            return
        self._video = open_footage(path, footage.first, footage.first + len(footage))
        own, wanted = (fields.size_of(each.shown(next(each.frames(0, 1)), 256)) for each in (self._video, footage))
        if not same_shape(own, wanted):
            raise SplatworksError(f"{path} has another shape than {footage.path}. Make the mask again in its shape.")
        if len(self._video) < len(footage):
            raise SplatworksError(
                f"{path} ends after {footage.first + len(self._video)} frames, before {footage.path} does. "
                "Give a mask with a frame for each of the video's, or one picture."
            )

    def frames(self, footage: Inset, start: int, stop: int, size: Size) -> Iterator[np.ndarray]:
        """(h, w) bool over that part of the stored grid, true where a frame counts."""
        whole = footage.whole.width, footage.whole.height
        xy = fields.affine(fields.centres(size, (footage.width, footage.height)), (1, 1), footage.corner)

        def stored(shown: np.ndarray) -> np.ndarray:
            # Every turn and mirror undoes itself if it is applied three times more.
            for _ in range(3):
                shown = upright(shown, footage.display_matrix)
            return fields.sample(shown, xy, whole) > 127

        if (video := self._video) is not None:
            return (stored(video.shown(planes, max(size))[..., 1].copy()) for planes in video.frames(start, stop))
        return repeat(np.ones(size[::-1], bool) if self._still is None else stored(self._still), stop - start)
