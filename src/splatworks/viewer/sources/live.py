"""A job while it runs. The job's thread copies its splats between steps, and only when a page has asked for them."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from splatworks import progress
from splatworks.geometry.splats import Splats
from splatworks.jobs.reconstruct.sags.model import Anchors
from splatworks.jobs.scan.model import Surfels
from splatworks.runs.folder import RunFolder
from splatworks.training.gaussians import Gaussians
from splatworks.training.loop import Trainer
from splatworks.viewer.clouds import SplatCloud
from splatworks.viewer.exhibit import Exhibit, Source
from splatworks.viewer.sources.cameras import pinholes_of, read_cameras
from splatworks.viewer.sources.streams import POLL_SECONDS, Playback
from splatworks.viewer.stage import among

_SECONDS = 0.5  # between snapshots, at least
_SECONDS_PER_SPLAT = 1e-5  # which keeps copying and packing to a few percent of a core


class Live(Source):
    """`output` is the job's run folder, if that is known."""

    note = "Preparing"

    def __init__(self, output: Path | None) -> None:
        super().__init__(output.resolve().name if output else "Training")
        self._run = output and RunFolder(output)
        self._stream: Playback | None = None
        self._video_before, self._polled = self._video_time(), 0.0
        self._is_wanted, self._has_failed, self._due, self._trainer_id = False, False, 0.0, 0

    @contextmanager
    def listening(self) -> Iterator[None]:
        progress.log.addFilter(self._overhear)
        try:
            with progress.watched_by(self._after_step):
                yield
        finally:
            progress.log.removeFilter(self._overhear)

    def current(self) -> Source:
        if self._run and not self._stream and time.monotonic() - self._polled > POLL_SECONDS:
            self._polled = time.monotonic()
            if self._video_time() not in (self._video_before, None):  # an earlier run's is not this job's
                self._stream = Playback(self.title, self._run.video, read_cameras(self._run.cameras))
        return self._stream.current() if self._stream else self

    def at(self, number: int) -> Exhibit | None:
        self._is_wanted = True
        return self._exhibit

    def _video_time(self) -> int | None:
        return self._run.video.stat().st_mtime_ns if self._run and self._run.video.is_file() else None

    def _overhear(self, record: logging.LogRecord) -> bool:
        if report := getattr(record, "progress", None):
            self.note = f"{report[0]}: {report[1]:.0%}"
        return True

    def _after_step(self, trainer: Trainer) -> None:
        if not self._has_failed:
            try:
                self._publish(trainer)
            except Exception as error:  # such as no memory for the copy, which must not cost the run
                self._has_failed = True
                progress.log.warning("The viewer cannot follow the training (%r). The job goes on.", error)

    def _publish(self, trainer: Trainer) -> None:
        is_last = trainer.step == trainer.recipe.steps  # kept for a page that opens during a later stage
        if not (is_last or (self._is_wanted and time.monotonic() >= self._due)):
            return
        self._is_wanted = False
        if (splats := _snapshot(trainer)) is not None:
            cloud, before = SplatCloud(splats), self._exhibit
            if before and self._trainer_id == id(trainer):
                stage, cameras = before.stage, before.cameras
            else:
                cameras = pinholes_of(view.photo for view in trainer.views)
                stage = among(list(cameras.values()), cloud.points())
            self._exhibit = Exhibit(stage, {"Scene": (cloud,)}, cameras, near=getattr(trainer, "near", None))
            self._trainer_id = 0 if is_last else id(trainer)
        self._due = time.monotonic() + max(_SECONDS, _SECONDS_PER_SPLAT * len(trainer.model))
        if not progress.log.isEnabledFor(logging.INFO):
            self.note = f"Step {trainer.step:,} of {trainer.recipe.steps:,}"


def _snapshot(trainer: Trainer) -> Splats | None:
    """A copy of the model; of a scan, only what turns."""
    model, origin = trainer.model, trainer.origin
    if isinstance(model, Surfels):
        return model.labelled(origin).object()
    return model.splats(origin) if isinstance(model, Gaussians | Anchors) else None
