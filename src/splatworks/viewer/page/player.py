"""Play, pause and seek. Playing goes by the clock, and drops frames rather than slow down."""

import threading
import time
from typing import Any

import numpy as np
import viser

from splatworks.viewer.exhibit import Source


class Player:
    def __init__(self, gui: viser.GuiApi) -> None:
        self._button = gui.add_button("Play", visible=False, order=-1.1)
        self._slider: Any = gui.add_slider("Frame", 0, 1, 1, 0, visible=False, order=-1)
        self._is_pressed, self._number = threading.Event(), 0
        self._sought: list[int] = []
        self._zero: float | None = None  # while it plays, the clock's time at the source's second 0

        # Unlike plain functions, which go to a pool of threads, these run in the order of the user's actions.
        @self._button.on_click
        async def _(_: viser.GuiEvent) -> None:
            self._is_pressed.set()

        @self._slider.on_update
        async def _(event: viser.GuiEvent) -> None:
            if event.client:
                self._sought.append(int(event.target.value))

    def pause(self) -> None:
        self._zero, self._button.label = None, "Play"

    def number(self, source: Source, may_advance: bool) -> int:
        """The frame to show now. After the last it starts again, or waits for more if the source is growing."""
        numbers, seconds, now = source.numbers, source.seconds, time.monotonic()
        self._button.visible = self._slider.visible = bool(numbers)
        if not numbers:
            return 0
        self._slider.min, self._slider.max = numbers[0], max(numbers[-1], numbers[0] + 1)
        sought, self._sought = self._sought, []
        index, is_playing = int(np.clip((sought or [self._number])[-1] - numbers[0], 0, len(numbers) - 1)), self._zero
        if self._is_pressed.is_set():
            self._is_pressed.clear()
            self._zero, self._button.label = (now - seconds[index], "Pause") if is_playing is None else (None, "Play")
        elif self._zero is not None and sought:
            self._zero = now - seconds[index]
        elif self._zero is not None and may_advance:
            index = max(int(np.searchsorted(seconds, now - self._zero, "right")) - 1, 0)
            if now - self._zero > seconds[-1] + np.ptp(seconds) / len(seconds):
                index = len(numbers) - 1 if source.is_growing else 0
                self._zero = now - seconds[index]
        if numbers[index] != self._number and not sought:  # an echo would pull the slider from under the pointer
            self._slider.value = numbers[index]
        self._number = numbers[index]
        return self._number
