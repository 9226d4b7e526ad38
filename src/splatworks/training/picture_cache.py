"""Training pictures, decoded once and kept within a bound on memory."""

import os
import tempfile
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO

import numpy as np
import torch

from splatworks import progress
from splatworks.capture.picture_files import UnreadablePicture
from splatworks.capture.pictures import load_picture, shrink
from splatworks.capture.types import Picture, View

MEMORY_BYTES = 768 * 2**20
_DECODERS = 8  # at most; each holds a full-size photo

_Stored = list[tuple[int, tuple[int, ...]] | None]  # the offset and shape of each plane in the overflow file


class PictureCache:
    """Pictures of views at `downscale` and at coarser levels. What exceeds `limit` bytes goes to a nameless file."""

    def __init__(self, downscale: float, overflow_folder: Path | None = None, limit: int = MEMORY_BYTES) -> None:
        self.downscale, self.limit, self.held_bytes = downscale, limit, 0
        self._overflow_folder = overflow_folder
        self._overflow: IO[bytes] | None = None
        self._pictures: dict[tuple[View, int], Picture | _Stored] = {}
        self._lock = threading.Lock()

    def get(self, view: View, level: int = 1) -> Picture:
        """The view's picture at the size of `view.camera.downscaled(self.downscale * level)`."""
        with self._lock:
            found = self._pictures.get((view, level))
            if found is not None:
                return found if isinstance(found, Picture) else self._read(found)
        camera = view.camera.downscaled(self.downscale * level)
        if level == 1:
            picture = load_picture(view, camera.width, camera.height)
        else:
            picture = shrink(self.get(view), camera.width, camera.height)
        with self._lock:
            self._pictures[view, level] = self._keep(picture)
        return picture

    def preload(self, views: Sequence[View]) -> dict[str, str]:
        """Decode the views on all cores. Returns the reason, by name, for each photo that cannot be decoded."""
        failures = {}

        def load(view: View) -> None:
            try:
                self.get(view)
            except UnreadablePicture as error:
                failures[view.photo.name] = error.reason

        pool = ThreadPoolExecutor(min(_DECODERS, torch.get_num_threads()))
        try:
            with progress.task("Reading pictures", len(views)) as update:
                for done, _ in enumerate(pool.map(load, views)):
                    update(done)
        finally:
            pool.shutdown(cancel_futures=True)
        return dict(sorted(failures.items()))

    def close(self) -> None:
        self._pictures.clear()
        if self._overflow:
            self._overflow.close()
        self._overflow, self.held_bytes = None, 0

    def _keep(self, picture: Picture) -> Picture | _Stored:
        planes = picture.rgb, picture.alpha, picture.mask
        size = sum(plane.nbytes for plane in planes if plane is not None)
        if self.held_bytes + size <= self.limit:
            self.held_bytes += size
            return picture
        # Views come round in turn, so evicting the oldest would miss every time.
        self._overflow = self._overflow or tempfile.TemporaryFile(dir=self._overflow_folder)  # noqa: SIM115
        stored: _Stored = []
        for plane in planes:
            stored.append(None if plane is None else (self._overflow.seek(0, os.SEEK_END), plane.shape))
            if plane is not None:
                self._overflow.write(plane.data)
        return stored

    def _read(self, stored: _Stored) -> Picture:
        assert self._overflow is not None
        planes = []
        for place in stored:
            plane = None
            if place is not None:
                self._overflow.seek(place[0])
                plane = np.frombuffer(bytearray(self._overflow.read(np.prod(place[1]))), np.uint8).reshape(place[1])
            planes.append(plane)
        rgb, alpha, mask = planes
        assert rgb is not None
        return Picture(rgb, alpha, mask)
