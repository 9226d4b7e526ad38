"""One open page. Each has its own view, controls and place in time, and shares only the source."""

import time

import viser

from splatworks.viewer.clouds import FrameCloud
from splatworks.viewer.exhibit import Exhibit, Source, Subject
from splatworks.viewer.page.cameras import CameraDisplay, TrackDisplay
from splatworks.viewer.page.eye import Eye
from splatworks.viewer.page.panel import FREE, Panel
from splatworks.viewer.page.pictures import PictureDisplay, shows_for
from splatworks.viewer.page.player import Player
from splatworks.viewer.page.subjects import MeshDisplay, SplatDisplay, TrailDisplay
from splatworks.viewer.surfaces import Surface

_RETRY_SECONDS = 1.0


class Page:
    def __init__(self, client: viser.ClientHandle) -> None:
        self._eye, self._panel, self._player = Eye(client), Panel(client.gui), Player(client.gui)
        self._splats, self._mesh, self._trails = SplatDisplay(client), MeshDisplay(client), TrailDisplay(client)
        self._picture, self._tracks = PictureDisplay(client), TrackDisplay(client)
        self._cameras = CameraDisplay(client, self._panel.choose_camera)
        self._retry_at = 0.0

    def update(self, source: Source) -> None:
        """Send whatever has changed."""
        if time.monotonic() < self._retry_at:
            return
        source, panel = source.current(), self._panel
        exhibit = source.at(self._player.number(source, may_advance=self._splats.is_ready))
        panel.offer_video(source.video)
        if exhibit is None:
            panel.say(source.title, source.note)
            return
        subject = exhibit.subjects[panel.subject.among(exhibit.subjects)]
        clouds = () if isinstance(subject, Surface) else subject
        frame = next((cloud for cloud in clouds if isinstance(cloud, FrameCloud)), None)
        show, overlaid = panel.show.among(shows_for(clouds)), frame if panel.wants_motion(frame is not None) else None

        self._aim(exhibit)
        stage, camera = self._eye.stage, self._eye.camera()
        is_drawn_here = self._picture.show(clouds, show, camera)
        self._splats.show(() if is_drawn_here else clouds, stage, camera.center, overlaid)
        self._trails.show(overlaid, stage)
        self._mesh.show(subject if isinstance(subject, Surface) else None, stage)
        self._cameras.show(exhibit.cameras if panel.wants_cameras(exhibit.cameras) else {}, stage, camera.center)
        self._tracks.show(exhibit.tracks, exhibit.riders, stage, camera.center)
        panel.say(source.title, _size(subject), source.note)

    def fail(self, message: str) -> None:
        self._player.pause()
        self._panel.say(message)
        self._retry_at = time.monotonic() + _RETRY_SECONDS

    def _aim(self, exhibit: Exhibit) -> None:
        panel = self._panel
        self._eye.enter(exhibit.stage, panel.up(), exhibit.near)
        if panel.take_reset():
            self._eye.reset()
        elif camera := panel.take_camera(exhibit.cameras):
            self._eye.look_through(camera)
        self._eye.follow(exhibit.riders.get(panel.follow.among([FREE, *exhibit.riders])))


def _size(subject: Subject) -> str:
    if isinstance(subject, Surface):
        return f"{subject.triangles:,} triangles"
    return f"{sum(map(len, subject)):,} splats" if subject else "This stretch has no scene."
