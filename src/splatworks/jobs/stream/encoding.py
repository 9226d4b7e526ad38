"""From frame sets to packets."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from splatworks.capture.lens_models import is_pinhole
from splatworks.capture.lenses import view_warp
from splatworks.capture.pictures import cut_view, shrink
from splatworks.capture.types import Capture, Lens, Photo, Picture, View
from splatworks.errors import SplatworksError
from splatworks.formats.gsv import Packet
from splatworks.formats.gsv.packets import Kind
from splatworks.formats.gsv.payloads import pack_model, unpack_model
from splatworks.geometry import moving
from splatworks.geometry.camera import Camera
from splatworks.geometry.moving import FirstModel, State
from splatworks.jobs.stream.encoder import Encoder
from splatworks.jobs.stream.first_frame import first_model
from splatworks.jobs.stream.presets import Options, Setup
from splatworks.jobs.stream.studio import Studio
from splatworks.runs.costs import Stopwatch
from splatworks.runs.photos import photos_of
from splatworks.threads import in_threads

LOOK_AHEAD = 3  # frames that are read before the first is written, to tell what moves in it


class Encoding:
    """One stream from these views of a capture's photos. `clock` gets the seconds by stage."""

    def __init__(self, setup: Setup, capture: Capture, views: Sequence[View], clock: Stopwatch | None = None) -> None:
        self.setup, self.capture, self.views, self.clock = setup, capture, views, clock or Stopwatch()
        self.cameras = [view.camera.downscaled(setup.recipe.downscale) for view in views]
        self._warps: dict[int, object] = {}  # held, so that they are not worked out for every frame

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_warps": {}}

    def packets(self, frames: Iterable[Sequence[Picture]], first: int) -> Iterator[Packet]:
        """The whole stream, from frames that can be read only once. Each has a picture for each photo."""
        working = (self.cut(pictures) for pictures in frames)
        opening = list(islice(working, 1 + LOOK_AHEAD))
        yield (packet := self.model_packet(opening, first, None))
        encoder = self.encoder(packet, opening[0])
        for packet, _ in self.frame_packets(encoder, enumerate(chain(opening, working), first), first):
            yield packet
        yield Packet(Kind.END, packet.frame + 1)

    def model_packet(self, opening: Sequence[Sequence[Picture]], first: int, checkpoint: Path | None) -> Packet:
        """From the first frames at the working size."""
        if not opening:
            raise SplatworksError("There are no frames to encode. Give at least one frame set.")
        with self.clock.stage("first_frame"):
            model = self.train(opening[0], checkpoint)
            encoder, rows = self._encoder(model, opening[0]), model.rows.copy()
            rows[:, moving.CONFIDENCE] = moving.SURE * encoder.first_confidence(encoder.studio.shots(opening[-1]))
        return Packet(Kind.MODEL, first, pack_model(replace(model, rows=rows)))

    def encoder(self, model: Packet, pictures: Sequence[Picture]) -> Encoder:
        """From the first frame's packet and pictures."""
        with self.clock.stage("backdrop"):
            encoder = self._encoder(unpack_model(model.payload), pictures)
        encoder.clock = self.clock
        return encoder

    def frame_packets(
        self, encoder: Encoder, frames: Iterable[tuple[int, Sequence[Picture]]], first: int, state: State | None = None
    ) -> Iterator[tuple[Packet, float]]:
        """Each frame's packet, and the seconds since its pictures were asked for. The stream began with frame `first`.

        `frames` are numbered and at the working size. They start at a seek point, or with the frame that `state` is of.
        """
        plan, design, before, started = self.setup.plan, self.setup.method.design, None, time.perf_counter()
        for number, pictures in frames:
            shots, place = encoder.studio.shots(pictures), (number - first) % plan.segment
            self.clock.add("pictures", time.perf_counter() - started)
            if state is None or (before and place == 0):
                packet, state = encoder.seek_point(number, shots)
                yield packet, time.perf_counter() - started
            elif before:
                packet, state = encoder.change(number, state, (before, shots), place % design.mask_interval == 0)
                yield packet, time.perf_counter() - started
            before, started = shots, time.perf_counter()

    def train(self, pictures: Sequence[Picture], checkpoint: Path | None) -> FirstModel:
        return first_model(self.setup, self.capture, self.views, pictures, checkpoint)

    def _encoder(self, model: FirstModel, pictures: Sequence[Picture]) -> Encoder:
        setup, masks = self.setup, [picture.mask for picture in pictures]
        studio = Studio(setup.backend, self.cameras, masks, setup.recipe.downscale, model)
        return Encoder(studio, model, studio.shots(pictures), setup.plan, setup.method)

    def cut(self, pictures: Sequence[Picture]) -> list[Picture]:
        """Each view's picture at the working size."""
        by_photo = dict(zip(photos_of(self.views), pictures, strict=True))

        def cut(index: int) -> Picture:
            view, camera = self.views[index], self.cameras[index]
            if not is_pinhole(view.photo.lens):
                self._warps[index] = view_warp(view, camera.width, camera.height)
            return cut_view(view, camera.width, camera.height, partial(shrink, by_photo[view.photo]))

        return in_threads(cut, range(len(self.views)))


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
