"""The controls. Names from files reach the page only through `_text`: viser runs code in Markdown and HTML."""

import html
import threading
from collections.abc import Collection
from pathlib import Path
from typing import Any

import viser

from splatworks.geometry.camera import Camera
from splatworks.viewer.server import VIDEO_ADDRESS

FREE = "nothing"
_UPS: dict[str, tuple[int, ...] | None] = {"automatic": None} | {
    f"{sign}{axis}": tuple(int(f"{sign}1") * (axis == each) for each in "xyz") for axis in "xyz" for sign in "+-"
}
_BLOCK = '<div style="padding: 0 0.75em 0.5em; font-size: 0.875em; overflow-wrap: anywhere">{}</div>'


def _text(*lines: str) -> str:
    """HTML. Bytes of a file's name that are not UTF-8 become question marks."""
    return _BLOCK.format("<br>".join(html.escape(line.encode(errors="replace").decode()) for line in lines if line))


class Choice:
    """A list that is shown only when there is something to choose."""

    def __init__(self, gui: viser.GuiApi, label: str) -> None:
        self._list = gui.add_dropdown(label, ("",), visible=False)

    def among(self, options: Collection[str]) -> str:
        """The one that is chosen."""
        if (options := tuple(options)) != self._list.options:
            self._list.options, self._list.visible = options, len(options) > 1
        return value if (value := self._list.value) in options else options[0]


class Panel:
    def __init__(self, gui: viser.GuiApi) -> None:
        self._status = gui.add_html("", order=-2)
        self.subject, self.show, self.follow = Choice(gui, "Subject"), Choice(gui, "Show"), Choice(gui, "Follow")
        self._motion = gui.add_checkbox("Motion overlay", False, visible=False)
        self._cameras = gui.add_checkbox("Cameras", False, visible=False, hint="Click one to look through it")
        self._number: Any = gui.add_slider("Look through", 0, 1, 1, 0, visible=False)
        self._name, self._looked_through = gui.add_html(""), 0
        self._up = gui.add_dropdown("Up", tuple(_UPS), hint="The file's axis that points up")
        self._is_reset = threading.Event()
        gui.add_button("Reset view").on_click(lambda _: self._is_reset.set())
        self._video = gui.add_html("")
        self._video_file: Path | None = None

    def say(self, *lines: str) -> None:
        self._status.content = _text(*lines)

    def up(self) -> tuple[int, ...] | None:
        return _UPS.get(self._up.value)

    def wants_motion(self, is_possible: bool) -> bool:
        self._motion.visible = is_possible
        return is_possible and self._motion.value

    def wants_cameras(self, cameras: dict[str, Camera]) -> bool:
        self._cameras.visible = self._number.visible = bool(cameras)
        self._number.max = max(len(cameras), 1)
        return self._cameras.value

    def choose_camera(self, index: int) -> None:
        self._number.value, self._looked_through = index + 1, 0

    def take_camera(self, cameras: dict[str, Camera]) -> Camera | None:
        """The one that has been chosen since the last call."""
        number = int(self._number.value)
        if number == self._looked_through:
            return None
        name = list(cameras)[number - 1] if 0 < number <= len(cameras) else None
        self._looked_through, self._name.content = number, _text(name) if name else ""
        return cameras[name] if name else None

    def take_reset(self) -> bool:
        """Whether it has been asked for since the last call."""
        if is_reset := self._is_reset.is_set():
            self._is_reset.clear()
            self._number.value, self._looked_through, self._name.content = 0, 0, ""
        return is_reset

    def offer_video(self, file: Path | None) -> None:
        if file != self._video_file:
            player = f'<video controls preload="metadata" src="{VIDEO_ADDRESS}" style="width: 100%"></video>'
            self._video_file, self._video.content = file, _BLOCK.format(player) + _text(file.name) if file else ""
