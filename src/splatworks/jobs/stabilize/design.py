"""The parts of the default picture that can be switched off."""

from dataclasses import dataclass


@dataclass(frozen=True)
class StabilizeDesign:
    """The defaults are the whole method.

    Attributes:
        movers: find what moves, keep it out of the scene, and carry it in one piece.
        uncover: fill what the new pose sees behind near things from other frames, instead of repeating their edges.
        align: correct by optical flow where other frames fall, before they fill a gap.
        settle: take out local trembling of under a pixel.
    """

    movers: bool = True
    uncover: bool = True
    align: bool = True
    settle: bool = True
