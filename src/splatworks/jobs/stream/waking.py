"""Which splats of the first-frame model stop being static."""

import cv2
import numpy as np
from scipy.spatial import KDTree

from splatworks.capture.differences import difference
from splatworks.geometry import moving
from splatworks.jobs.stream.backdrop import Backdrop
from splatworks.jobs.stream.studio import CHANGE, GLANCE, Shots, grown

_NEIGHBOURS = 12
_LEAST = 12  # splats; fewer are not worth drawing the backdrop again


class Waking:
    """For the model's `values` (N, fields). Results are (N,) bool, and pixels that are `blocked` have no say."""

    def __init__(self, values: np.ndarray) -> None:
        self._values, self.means = values, values[:, moving.MEANS].copy()
        count = min(_NEIGHBOURS, len(values))
        self._nearest = KDTree(self.means).query(self.means, list(range(1, count + 1)))[1].astype(np.int32)

    def changing(
        self, backdrop: Backdrop, changes: list[np.ndarray], blocked: list[np.ndarray] | None = None
    ) -> np.ndarray:
        """(N,): of the cameras that see each splat, the share that see a change there. One alone counts as none."""
        inside, seeing = backdrop.votes(self.means, {v: grown(mask, 1) for v, mask in enumerate(changes)}, blocked)
        return (inside >= 2) * inside / np.maximum(seeing, 1)

    def in_masks(
        self, backdrop: Backdrop, masks: dict[int, np.ndarray], blocked: list[np.ndarray] | None = None
    ) -> np.ndarray:
        """Those in the motion masks of two key cameras, and of most that see them."""
        inside, seeing = backdrop.votes(self.means, masks, blocked)
        return (inside >= min(2, len(masks))) & (inside > 0.7 * seeing)

    def whole_things(self, marked: np.ndarray, known: np.ndarray | bool = False) -> np.ndarray:
        """The `known` ones, the `marked` ones that are not alone, and those that they surround."""
        wholes = known | (marked & ((marked | known)[self._nearest].mean(1) > 0.3))
        for _ in range(3):
            wholes |= wholes[self._nearest].mean(1) > 0.55
        return wholes

    def spread(self, marked: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        """The marked ones, and the allowed ones that hang together with them."""
        marked, rest = marked.copy(), np.flatnonzero(allowed & ~marked)
        while (joins := marked[self._nearest[rest]].mean(1) > 0.2).any():
            marked[rest[joins]], rest = True, rest[~joins]
        return marked

    def gone(self, backdrop: Backdrop, shots: Shots, suspects: np.ndarray) -> np.ndarray:
        """Those of the suspects that the cameras now see past. A wall with someone in front of it is not gone."""
        studio, rest = backdrop.studio, self._values[~(suspects | backdrop.hidden)]
        verdicts, table, xyz = np.zeros(len(suspects)), studio.pack(rest), self.means[suspects]
        if (suspects & ~backdrop.hidden).sum() < _LEAST or not len(rest):
            return np.zeros_like(suspects)
        for view, (shot, camera) in enumerate(zip(shots.glances, studio.glances, strict=True)):
            seen, pixels = backdrop.sees(view, xyz)
            if len(seen):
                image = studio.draw(table, len(rest), studio.viewport(camera, GLANCE))[1].image
                planes = image[:, : camera.height, : camera.width].cpu().numpy()
                without = backdrop.plates[view].lit(studio.recorded(view, cv2.merge(list(planes[:3] + planes[3]))))
                kept, hidden = (
                    difference(shot, e).ravel()[pixels].astype(int) for e in (backdrop.plates[view].empty, without)
                )
                is_clear = np.abs(kept - hidden) > np.maximum(CHANGE, np.minimum(kept, hidden))
                verdicts[np.flatnonzero(suspects)[seen]] += is_clear * np.sign(kept - hidden)
        verdicts += verdicts[self._nearest].mean(1)
        return self.spread(suspects & (verdicts > 1), suspects & (verdicts > 0))

    def since(
        self,
        backdrop: Backdrop,
        shots: Shots,
        masks: dict[int, np.ndarray],
        blocked: list[np.ndarray] | None = None,
    ) -> np.ndarray:
        """The backdrop's hidden ones, and those that the pictures or the motion masks add to them."""
        changes = backdrop.changes(shots)
        share = self.changing(backdrop, changes)
        hidden = backdrop.hidden | self.gone(backdrop, shots, self.whole_things(share > 0.4) & ~backdrop.hidden)
        if masks:
            hidden |= self.in_masks(backdrop, masks, blocked) & (self.changing(backdrop, changes, blocked) > 0.5)
        hidden = self.whole_things(hidden, backdrop.hidden)
        if masks:
            hidden = self.whole_things(hidden, self.spread(hidden, self.in_masks(backdrop, masks) & (share > 0.4)))
        return hidden if (hidden & ~backdrop.hidden).sum() >= _LEAST else backdrop.hidden
