"""A file's splats before they are decoded. Work that takes a block at a time never needs room for all of them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from splatworks.formats.splat_values import by_blocks
from splatworks.geometry.splats import SplatArrays


@dataclass(frozen=True, eq=False)
class StoredSplats:
    """A slice decodes its rows. The fields after `fill` are those of `SplatArrays`.

    Attributes:
        fill: puts the values of a block of rows into the arrays that it is given. Several threads call it.
    """

    count: int
    sh_count: int
    fill: Callable[[slice, SplatArrays], None]
    origin: np.ndarray = field(default_factory=lambda: np.zeros(3))
    antialiased: bool = False
    surfels: bool = False

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, rows: slice) -> SplatArrays:
        """`rows` start where a block does."""
        start, stop, _ = rows.indices(self.count)
        splats = SplatArrays.empty(stop - start, self.sh_count)
        by_blocks(lambda own: self.fill(slice(start + own.start, start + own.stop), splats[own]), len(splats))
        return replace(splats, origin=self.origin, antialiased=self.antialiased, surfels=self.surfels)


Sliceable = StoredSplats | SplatArrays
