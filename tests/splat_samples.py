"""A scene without any symmetry, and how far each format may move its values."""

import numpy as np
from scipy.spatial import KDTree

from splatworks.formats.losses import Losses
from splatworks.formats.splat_files import read_arrays, write_arrays
from splatworks.geometry.splats import SplatArrays

NAMES = "a.ply", "a.compressed.ply", "a.splat", "a.spz", "a.sog", "meta.json", "a.glb", "a.gltf"
EXACT = {"means": 1e-6, "degrees": 0.01, "log_scales": 1e-5, "opacity": 1e-6, "dc": 1e-6, "rest": 1e-6}
# Half a step of each code, for the ranges of `scene`.
_SOG = {"means": 1.2e-4, "degrees": 1.2, "log_scales": 0.015, "opacity": 0.002, "dc": 0.015, "rest": 0.01}
PRECISION = dict.fromkeys(NAMES, EXACT) | {
    "a.compressed.ply": {
        "means": 1e-3,
        "degrees": 0.3,
        "log_scales": 1e-3,
        "opacity": 0.002,
        "dc": 0.006,
        "rest": 0.016,
    },
    "a.splat": EXACT | {"degrees": 1.2, "opacity": 0.002, "dc": 0.007},
    "a.spz": {"means": 1.3e-4, "degrees": 0.3, "log_scales": 0.032, "opacity": 0.002, "dc": 0.0131, "rest": 0.016},
    "a.sog": _SOG,
    "meta.json": _SOG,
}


def scene(count=600, degree=3, seed=0):
    """In a box off the origin, with values that every format can hold."""
    rng = np.random.default_rng(seed)
    sh = rng.uniform(-0.6, 0.6, (count, (degree + 1) ** 2, 3))
    sh[:, 0] = rng.uniform(-1.5, 1.5, (count, 3))
    means = rng.uniform((-1, 0.5, -3), (2, 2.5, 1), (count, 3))
    arrays = means, rng.normal(size=(count, 4)), rng.uniform(-4, -2, (count, 3)), rng.uniform(-4, 4, count), sh
    return SplatArrays(*(array.astype(np.float32) for array in arrays))


def written(path, splats, **options):
    """What the writer said."""
    write_arrays(path, splats, losses := Losses(), **options)
    return losses.tell(path)


def read(path, **options):
    splats = read_arrays(path, losses := Losses(), **options)
    losses.tell(path)
    return splats


def assert_alike(found, wanted, precision):
    """In any order, and as far as both have harmonics."""
    assert len(found) == len(wanted)
    order = KDTree(found.means + found.origin).query(wanted.means + wanted.origin)[1]
    assert len(set(order)) == len(order)
    found, bases = found[order], min(found.sh.shape[1], wanted.sh.shape[1])
    a, b = (s.wxyz / np.linalg.norm(s.wxyz.astype(float), axis=1, keepdims=True) for s in (found, wanted))
    errors = {
        "means": found.means + (found.origin - wanted.origin) - wanted.means,
        "degrees": np.degrees(2 * np.arccos(np.abs((a * b).sum(1)).clip(max=1))),
        "log_scales": found.log_scales - wanted.log_scales,
        "opacity": (np.tanh(found.opacity_logits / 2) - np.tanh(wanted.opacity_logits / 2)) / 2,
        "dc": found.sh[:, 0] - wanted.sh[:, 0],
        "rest": found.sh[:, 1:bases] - wanted.sh[:, 1:bases],
    }
    largest = {name: float(np.abs(error).max(initial=0)) for name, error in errors.items()}
    assert all(error <= precision[name] for name, error in largest.items()), largest
