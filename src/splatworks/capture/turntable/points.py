"""From matches and poses to points with tracks."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array, csgraph

from splatworks.capture.start_points.triangulation import intersect
from splatworks.capture.turntable.matches import Matches
from splatworks.capture.types import Tracks
from splatworks.geometry.neighbours import groups
from splatworks.geometry.rigid import rotated

_SHARED = 4  # points that tie two photos together
_WIDEST = np.radians(80)  # between two views whose matches can be believed


@dataclass(frozen=True, eq=False)
class Cloud:
    """Points `xyz` (P, 3), and M sightings in order of point: `point` (M,) and `feature` (M,)."""

    xyz: np.ndarray
    point: np.ndarray
    feature: np.ndarray

    def tracks(self, matches: Matches) -> Tracks:
        return Tracks(self.point, matches.photo[self.feature], matches.xy[self.feature])

    def point_of(self, matches: Matches) -> np.ndarray:
        """Each feature's point (F,), or -1."""
        point = np.full(len(matches.xy), -1)
        point[self.feature] = self.point
        return point

    def largest_group(self, matches: Matches) -> np.ndarray:
        """The most photos (N,) that hold together by the points that they share."""
        sees = coo_array(
            (np.ones(len(self.point)), (matches.photo[self.feature], self.point)), (matches.count, len(self.xyz))
        ).tocsr()
        label = csgraph.connected_components(sees @ sees.T >= _SHARED, directed=False)[1]
        return label == np.bincount(label).argmax()

    def keeping(self, sightings: np.ndarray, least: int = 2) -> "Cloud":
        """With only the marked sightings (M,), and the points that then have at least `least`."""
        kept = np.bincount(self.point[sightings], minlength=len(self.xyz)) >= least
        sightings = sightings & kept[self.point]
        return Cloud(self.xyz[kept], (np.cumsum(kept) - 1)[self.point[sightings]], self.feature[sightings])

    def thinned(self, matches: Matches, per_photo: int) -> "Cloud":
        """With only the points that are among the `per_photo` longest tracks of some photo."""
        photo = matches.photo[self.feature]
        order = np.lexsort((-np.bincount(self.point)[self.point], photo))
        rank = np.arange(len(order)) - np.searchsorted(photo[order], photo[order])
        return self.keeping(np.isin(self.point, self.point[order[rank < per_photo]]))


def world_rays(poses: np.ndarray, photo: np.ndarray, local: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Origins and directions (F, 3) of rays `local` (F, 3) in the frames of cameras `poses[photo]`."""
    inverse = poses[:, :3, :3].transpose(0, 2, 1)
    return -rotated(inverse, poses[:, :3, 3])[photo], rotated(inverse[photo], local)


def misses(origins: np.ndarray, directions: np.ndarray, both: np.ndarray) -> np.ndarray:
    """The radians (M,) by which the two rays of each match (M, 2) must bend, together, to meet."""
    a, b = directions[both.T]
    baseline = np.subtract(*origins[both.T])
    across_a, across_b = np.cross(baseline, a), np.cross(baseline, b)
    size = np.sqrt((across_a**2 + across_b**2).sum(1))
    return np.where(size > 0, np.abs((across_a * b).sum(1)) / np.maximum(size, 1e-300), np.linalg.norm(a - b, axis=1))


def triangulate(matches: Matches, poses: np.ndarray, placed: np.ndarray, local: np.ndarray, tolerance: float) -> Cloud:
    """Chain the matches that agree with the poses into tracks, and find their points.

    Args:
        poses, placed: (N, 4, 4) `cam_from_object`, and (N,) which of them hold.
        local: (F, 3) each feature's unit ray in its camera's frame.
        tolerance: radians by which a ray may miss.
    """
    origins, directions = world_rays(poses, matches.photo, local)
    near = [(i, j) for i, j in matches.among(placed) if poses[i, 2, :3] @ poses[j, 2, :3] > np.cos(_WIDEST)]
    both, clear, pair = matches.stacked(near)
    fits = misses(origins, directions, both) < tolerance
    # Some false matches fit by chance. Where few fit, those are all there is; where few do not, even unclear ones hold.
    fitting, tried = np.bincount(pair, fits, len(near)), np.bincount(pair, minlength=len(near))
    both = both[fits & ((fitting >= 4 + 0.1 * tried)[pair] | (clear & (fitting >= 3)[pair]))]
    feature, ends = np.unique(both, return_inverse=True)
    point = groups(len(feature), ends.reshape(-1, 2))
    count, order = point.max(initial=-1) + 1, np.argsort(point, kind="stable")
    point, feature = point[order], feature[order]

    xyz, sound, live = np.zeros((count, 3)), np.zeros(count, bool), np.ones(len(point), bool)
    todo = np.arange(len(point))
    for _ in range(6):  # each round, the tracks that do not meet lose their worst rays
        own, rays = point[todo], (origins[feature[todo]], directions[feature[todo]])
        met, meets = intersect(own, *rays, np.full(len(own), tolerance), count)
        offset = met[own] - rays[0]
        miss = np.linalg.norm(offset / np.maximum(np.linalg.norm(offset, axis=1), 1e-30)[:, None] - rays[1], axis=1)
        worst = np.zeros(count)
        np.maximum.at(worst, own, miss)
        meets &= worst < tolerance
        xyz[meets], sound = met[meets], sound | meets
        live[todo] = meets[own] | (miss < 0.8 * worst[own])
        todo = todo[live[todo] & ~meets[own]]
    once = np.zeros(len(point), bool)
    once[np.flatnonzero(live)[np.unique((point * matches.count + matches.photo[feature])[live], True)[1]]] = True
    return Cloud(xyz, point, feature).keeping(once & sound[point])
