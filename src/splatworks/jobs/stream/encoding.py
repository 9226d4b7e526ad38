"""From frame sets to packets."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from splatworks.capture.pictures import cut_view, shrink
from splatworks.capture.types import Capture, Lens, Photo, Picture, View
from splatworks.errors import SplatworksError
from splatworks.formats.gsv import Packet, Stream
from splatworks.formats.gsv.packets import Kind
from splatworks.formats.gsv.payloads import pack_model
from splatworks.geometry import moving
from splatworks.geometry.camera import Camera
from splatworks.geometry.moving import FirstModel
from splatworks.jobs.stream.encoder import Encoder
from splatworks.jobs.stream.first_frame import first_model
from splatworks.jobs.stream.presets import Options, Setup
from splatworks.jobs.stream.studio import Studio
from splatworks.runs.folder import Stopwatch
from splatworks.runs.photos import photos_of

LOOK_AHEAD = 3  # frames that are read before the first is written, to tell what moves in it


class Encoding:
    """One stream from these views of a capture's photos.

    Attributes:
        clock: seconds by stage.
        seconds: by frame, from asking for its pictures to handing over its packet.
    """

    def __init__(self, setup: Setup, capture: Capture, views: Sequence[View]) -> None:
        self.setup, self.capture, self.views = setup, capture, views
        self.cameras = [view.camera.downscaled(setup.recipe.downscale) for view in views]
        self.clock, self.seconds = Stopwatch(), dict[int, float]()

    def packets(
        self,
        frames: Iterable[Sequence[Picture]],
        first: int,
        finished: Stream | None = None,
        checkpoint: Path | None = None,
    ) -> Iterator[Packet]:
        """`frames` have a picture for each photo, and count from `first`. Packets that are `finished` are left out."""
        working = (self.cut(pictures) for pictures in frames)
        with self.clock.stage("first_frame"):
            ahead = list(islice(working, 1 if finished else 1 + LOOK_AHEAD))
            if not ahead:
                raise SplatworksError("There are no frames to encode. Give at least one frame set.")
            model = finished.model if finished else self.train(ahead[0], checkpoint)
            encoder = self._encoder(model, ahead[0])
            if not finished:
                rows = model.rows.copy()
                rows[:, moving.CONFIDENCE] = moving.SURE * encoder.first_confidence(encoder.studio.shots(ahead[-1]))
                encoder.model = replace(model, rows=rows)
        if not finished:
            yield Packet(Kind.MODEL, first, pack_model(encoder.model))

        encoder.clock, plan, design = self.clock, self.setup.plan, self.setup.method.design
        resume_at = finished.numbers.stop if finished else first
        state, before = finished.state(resume_at - 1) if finished else None, encoder.first
        number, started = first, time.perf_counter()
        for number, pictures in enumerate(chain(ahead, working), first):
            shots = encoder.studio.shots(pictures)
            if number >= resume_at:
                self.clock.add("pictures", time.perf_counter() - started)
                place = (number - first) % plan.segment
                if state is None or place == 0:
                    packet, state = encoder.seek_point(number, shots)
                else:
                    packet, state = encoder.change(number, state, (before, shots), place % design.mask_interval == 0)
                self.seconds[number] = time.perf_counter() - started
                yield packet
            before, started = shots, time.perf_counter()
        yield Packet(Kind.END, max(number + 1, resume_at))

    def train(self, pictures: Sequence[Picture], checkpoint: Path | None) -> FirstModel:
        return first_model(self.setup, self.capture, self.views, pictures, checkpoint)

    def _encoder(self, model: FirstModel, pictures: Sequence[Picture]) -> Encoder:
        setup, masks = self.setup, [picture.mask for picture in pictures]
        studio = Studio(setup.backend, self.cameras, masks, setup.recipe.downscale, model)
        return Encoder(studio, model, studio.shots(pictures), setup.plan, setup.method)

    def cut(self, pictures: Sequence[Picture]) -> list[Picture]:
        """Each view's picture at the working size."""
        by_photo = dict(zip(photos_of(self.views), pictures, strict=True))
        return [
            cut_view(view, camera.width, camera.height, partial(shrink, by_photo[view.photo]))
            for view, camera in zip(self.views, self.cameras, strict=True)
        ]


def encode_stream(
    frames: Iterable[Sequence[np.ndarray]], cameras: Sequence[Camera], *, first_frame: int = 0, **options: Any
) -> Iterator[Packet]:
    """Encode frame sets as they arrive, and yield the packets of a .gsv stream for `write_gsv` or a network.

    The first packets come once four frame sets have been read. After those, each frame's packet comes before the next
    frame set is asked for.

    Args:
        frames: for each time step, one picture (H, W, 3) uint8 RGB from each camera. It is copied on arrival.
        cameras: fixed pinhole cameras.
        first_frame: the number of the first frame.
        options: those of `stream` from `quality` to `design`.
    """
    checked = Options(**options)
    if len(cameras) < 2 or not 0 <= first_frame < 2**31:
        raise SplatworksError(
            f"Cannot encode {len(cameras)} cameras from frame {first_frame}. Give at least 2, and a frame from 0 on."
        )
    views = []
    for index, c in enumerate(cameras):
        lens = Lens("PINHOLE", c.width, c.height, (c.fx, c.fy, c.cx, c.cy))
        views.append(View(Photo(f"camera {index}", lens, c.cam_from_world), c))
    encoding = Encoding(Setup.of(checked, cameras), Capture("video", photos_of(views)), views)
    return encoding.packets((_pictures(number, each, cameras) for number, each in enumerate(frames)), first_frame)


def _pictures(number: int, arrays: Sequence[np.ndarray], cameras: Sequence[Camera]) -> list[Picture]:
    arrays = [np.asarray(array) for array in arrays]
    found, wanted = [(a.shape, a.dtype) for a in arrays], [((c.height, c.width, 3), np.uint8) for c in cameras]
    if found != wanted:
        raise SplatworksError(
            f"Frame set {number} does not fit the cameras. Give {len(cameras)} uint8 arrays (H, W, 3), each of its "
            f"camera's size; got {', '.join(f'{dtype} {shape}' for shape, dtype in found)}."
        )
    return [Picture(array.transpose(2, 0, 1).copy()) for array in arrays]
