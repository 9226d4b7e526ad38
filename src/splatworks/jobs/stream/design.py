"""The parts of MoRGS that can be switched off or changed."""

from dataclasses import dataclass

from splatworks.errors import SplatworksError


@dataclass(frozen=True)
class StreamDesign:
    """The defaults are the whole method.

    Attributes:
        flow: guide motion by optical flow. Without it, motion starts from the previous frame's alone.
        offset: let the pictures of all cameras correct that motion.
        confidence: tell what moves from what does not. Without it, every splat is trained in every frame.
        consistent_masks: make the key cameras' motion masks agree. Without it, they are thresholded flow.
        light: let a smooth gain on the static splats follow changes of the lighting.
        key_cameras: how many cameras flow is computed on.
        mask_interval: frames from one set of motion masks to the next.
        flow_threshold: pixels of flow, at the working size, above which a pixel moves.
    """

    flow: bool = True
    offset: bool = True
    confidence: bool = True
    consistent_masks: bool = True
    light: bool = True
    key_cameras: int = 4
    mask_interval: int = 5
    flow_threshold: float = 0.5

    def __post_init__(self) -> None:
        if not (self.key_cameras >= 1 and self.mask_interval >= 1 and self.flow_threshold > 0):
            raise SplatworksError(f"{self} is impossible. Its three numbers must be positive.")
