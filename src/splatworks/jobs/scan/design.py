"""The settings of the method, apart from its size."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ScanDesign:
    """Weights of losses count against the photometric loss, per pixel.

    Attributes:
        background: whether there are surfels that stand still. Without them, all of every picture is the object.
        normal: the weight of normal consistency.
        distortion: the weight of the spread of depth within a pixel.
        zero_one_2d: the weight of the entropy of the object's share of a pixel.
        probability_rate: the learning rate of a surfel's object logit.
        consistency: how fast a logit moves to agree with the neighbours, against that rate.
        zero_one_3d: how fast it moves away from zero, likewise.
        refine: whether training adjusts the angles, or the poses of an object that is turned by hand.
    """

    background: bool = True
    normal: float = 0.05
    distortion: float = 0.01
    zero_one_2d: float = 0.01
    probability_rate: float = 0.02
    consistency: float = 0.5
    zero_one_3d: float = 1.0
    refine: bool = True
