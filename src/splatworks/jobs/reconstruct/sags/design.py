"""The parts of a SAGS model that can be changed or left out."""

from dataclasses import dataclass

from splatworks.errors import SplatworksError
from splatworks.geometry.compact import MAX_NEAREST

ANCHOR_SHARE = 0.9  # of the budget; a splat whose shape follows the view does more than a plain one


@dataclass(frozen=True)
class SagsDesign:
    """The defaults are `--model sags`. Other values serve ablations.

    Attributes:
        flat_midpoints: the start cloud gains midpoints towards this many neighbours of a flat point, and towards
            at most two of any other. 0 leaves the curvature step out.
        neighbours: of each anchor in the graph encoder. 0 leaves the graph out.
        encoding: whether the hash grid encodes positions.
        global_feature: whether the decoders see the maximum of all anchors' features.
        midpoints: with how many neighbours each stored anchor shares an interpolated splat.
    """

    flat_midpoints: int = 10
    neighbours: int = 10
    encoding: bool = True
    global_feature: bool = True
    midpoints: int = 0

    def __post_init__(self) -> None:
        for name in "flat_midpoints", "neighbours", "midpoints":
            if not (isinstance(value := getattr(self, name), int) and 0 <= value <= MAX_NEAREST):
                raise SplatworksError(f"{name} is {value!r}. Give a whole number from 0 to {MAX_NEAREST}.")

    def anchors(self, max_splats: int) -> int:
        """How many to store. With their midpoints they cannot exceed the budget."""
        return max(2, int(max_splats * min(ANCHOR_SHARE, 1 / (1 + self.midpoints))))


DESIGNS = {"sags": SagsDesign(), "sags-lite": SagsDesign(flat_midpoints=0, midpoints=1)}
