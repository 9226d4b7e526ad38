"""Training pictures, decoded once and kept within a bound on memory."""

import os
import tempfile
import threading
from collections.abc import Sequence
from io import BufferedRandom
from pathlib import Path

import numpy as np

from splatworks import progress
from splatworks.capture.picture_files import UnreadablePicture
from splatworks.capture.pictures import load_picture, shrink
from splatworks.capture.types import Picture, View
from splatworks.kernels.backend import Backend, Target
from splatworks.threads import in_order

MEMORY_BYTES = 768 * 2**20

_Stored = list[tuple[int, tuple[int, ...]] | None]  # the offset and shape of each plane in the overflow file


def upload_picture(backend: Backend, picture: Picture) -> Target:
    alpha, mask = (None if plane is None else backend.upload(plane) for plane in (picture.alpha, picture.mask))
    return backend.upload(picture.rgb), alpha, mask


class PictureCache:
    """Pictures of views at `downscale` and at coarser levels. What exceeds `limit` bytes goes to a nameless file."""

    def __init__(
        self, backend: Backend, downscale: float, overflow_folder: Path | None = None, limit: int = MEMORY_BYTES
    ) -> None:
        self._backend, self._device_room = backend, backend.picture_bytes()
        self._targets: dict[tuple[View, int], Target] = {}
        self.downscale, self.limit, self.held_bytes = downscale, limit, 0
        self._overflow_folder = overflow_folder
        self._overflow: BufferedRandom | None = None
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
            picture = self._load(view, camera.width, camera.height)
        else:
            picture = shrink(self.get(view), camera.width, camera.height)
        with self._lock:
            self._pictures[view, level] = self._keep(picture)
        return picture

    def target(self, view: View, level: int) -> Target:
        """That picture on the back end's device, where it stays while there is room."""
        if (target := self._targets.get((view, level))) is None:
            target = upload_picture(self._backend, self.get(view, level))
            if (size := sum(plane.numel() for plane in target if plane is not None)) <= self._device_room:
                self._targets[view, level], self._device_room = target, self._device_room - size
        return target

    def preload(self, views: Sequence[View]) -> dict[str, str]:
        """Decode the views on all cores. Returns the reason, by name, for each photo that cannot be decoded."""
        failures = {}

        def load(view: View) -> None:
            try:
                self.get(view)
            except UnreadablePicture as error:
                failures[view.photo.name] = error.reason

        with progress.task("Reading pictures", len(views)) as update:
            for done, _ in enumerate(in_order(load, views)):
                update(done)
        return dict(sorted(failures.items()))

    def close(self) -> None:
        self._pictures.clear()
        self._targets.clear()
        if self._overflow:
            self._overflow.close()
        self._overflow, self.held_bytes = None, 0

    def _load(self, view: View, width: int, height: int) -> Picture:
        return load_picture(view, width, height)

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
                plane = np.empty(place[1], np.uint8)
                self._overflow.readinto(plane.data)
            planes.append(plane)
        rgb, alpha, mask = planes
        assert rgb is not None
        return Picture(rgb, alpha, mask)
