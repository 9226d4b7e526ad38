"""The code of the anchors' values: what is left after predicting each from neighbours that are already known.

Anchors go in waves, and within a wave column by column. A *fine* value is a code shifted left by its anchor's octave.
"""

import numpy as np

from splatworks.formats.reading import Damaged
from splatworks.formats.sags.entropy import Adaptive, Stream, code_bytes
from splatworks.geometry.compact import CODES, MAX_CODE, MIN_NEAREST, OCTAVES, ROOT_LEVEL, CompactScene, half_cells

# A column's predictor: its middle, its usual miss, and factors for the terms, which are the level, the octave, a
# constant, the neighbours' mean of every column, and the anchor's own earlier columns.
MIDDLE, USUAL_MISS, FACTORS = 0, 1, 2
_AROUND, _OWN, TERMS = 3, 3 + CODES, 3 + 2 * CODES
TERM_BITS, FACTOR_BITS = 4, 10  # after the point

_WAVES = np.array([0, 4, 2, 6, 1, 5, 3, 7])  # by index modulo 8, so that early waves are spread evenly
_RANK_WEIGHTS, _PRIOR_WEIGHT = np.array([12, 9, 7, 5, 4, 4, 3, 3, 2, 2], np.int32), 6
_ESCAPE = 63
_SIZES = np.array([3, 4, 6, 8, 11, 16, 23, 32, 45, 64, 91, 128, 181, 256])  # of an expected miss, in sixteenths
_SAMPLE = 32768


def _levels(positions: np.ndarray) -> np.ndarray:
    return np.bitwise_count(half_cells(positions) - 1).astype(np.int64)


class _Surroundings:
    """The neighbours of some anchors that belong to earlier waves."""

    def __init__(self, nearest: np.ndarray, rows: np.ndarray) -> None:
        self._nearest = nearest[rows, :MIN_NEAREST]
        known = _WAVES[self._nearest % len(_WAVES)] < _WAVES[rows % len(_WAVES), None]
        self._weights = known * _RANK_WEIGHTS[: known.shape[1]]
        self._total = self._weights.sum(1, keepdims=True) + _PRIOR_WEIGHT

    def mean(self, values: np.ndarray, prior: np.ndarray | int = 0) -> np.ndarray:
        """In sixteenths, of `values` (N, C), drawn towards a `prior` in sixteenths."""
        sums = np.einsum("nk,nkc->nc", self._weights, values[self._nearest]).astype(np.int64)
        return ((sums << TERM_BITS) + _PRIOR_WEIGHT * prior) // self._total


def _terms(levels: np.ndarray, octaves: np.ndarray, around: np.ndarray, own: np.ndarray) -> np.ndarray:
    """(TERMS, n), from the neighbours' means and the own fine values, both less the columns' middles."""
    first = np.stack([levels, octaves, np.ones_like(levels)]) << 2 * TERM_BITS
    return np.concatenate([first, around.T, own.T.astype(np.int64) << TERM_BITS])


def fit_predictors(scene: CompactScene) -> np.ndarray:
    """(CODES, FACTORS + TERMS) int32. How they are found is the writer's affair, so this may use floats."""
    fine, rows = scene.codes << scene.octaves[:, None].astype(np.int32), np.arange(len(scene.codes))
    rows = rows[:: len(rows) // _SAMPLE | 1]
    predictors = np.zeros((CODES, FACTORS + TERMS), np.int32)
    predictors[:, MIDDLE] = np.median(fine, axis=0)
    fine, octaves = fine - predictors[:, MIDDLE], scene.octaves[rows]
    around = _Surroundings(scene.nearest, rows).mean(fine)
    terms = _terms(_levels(scene.positions[rows]), octaves, around, fine[rows]).astype(np.float64)
    for column in range(CODES):
        known, wanted = terms[: _OWN + column], terms[_OWN + column]
        factors = np.zeros(len(known))
        for _ in range(3):  # reweighted towards least absolute misses, which is what the bits follow
            weighted = known / (np.abs(wanted - factors @ known) + 2.0 ** (octaves + TERM_BITS)) / 2.0**octaves
            factors = np.linalg.solve(weighted @ known.T + 1e-3 * np.eye(len(known)), weighted @ wanted)
        predictors[column, USUAL_MISS] = min(np.abs(wanted - factors @ known).mean(), 2**24)
        predictors[column, FACTORS : FACTORS + len(known)] = np.rint(factors * 2**FACTOR_BITS).clip(-(2**15), 2**15)
    return predictors


def code_values(
    stream: Stream, positions: np.ndarray, nearest: np.ndarray, predictors: np.ndarray, octaves: np.ndarray,
    codes: np.ndarray,
) -> None:  # fmt: skip
    """`octaves` (N,) and `codes` (N, CODES) are written; or they are zeros, and are filled."""
    predictors, levels = predictors.astype(np.int64), _levels(positions)
    fine, misses = np.zeros((2, *codes.shape), np.int32)
    octave_odds = Adaptive(stream, np.full(((ROOT_LEVEL + 1) * OCTAVES, OCTAVES), 8))
    bell = 2**20 // (np.append(_SIZES, 362)[:, None] ** 2 + 256 * np.arange(-_ESCAPE, _ESCAPE + 1) ** 2)
    miss_odds = Adaptive(stream, (1 + 256 * bell // bell.sum(1, keepdims=True)).repeat(6, 0))
    escapes = Adaptive(stream, np.ones((2, 256)))
    for wave in range(len(_WAVES)):
        rows = np.arange(_WAVES.tolist().index(wave), len(codes), len(_WAVES))
        surroundings = _Surroundings(nearest, rows)
        usual_octave = surroundings.mean(octaves[:, None], 8 * OCTAVES)[:, 0] >> TERM_BITS
        octave = octaves[rows] = octave_odds.code(octaves[rows], OCTAVES * levels[rows] + usual_octave)
        terms = _terms(levels[rows], octave, surroundings.mean(fine), fine[rows])
        expected = surroundings.mean(misses, predictors[:, USUAL_MISS]).T >> octave
        missed, due = np.zeros((2, len(rows)), np.int64)
        for column, predictor in enumerate(predictors):
            guess = predictor[FACTORS : FACTORS + _OWN + column] @ terms[: _OWN + column] >> FACTOR_BITS
            guess = (guess + (predictor[MIDDLE] << TERM_BITS) >> octave).clip(-16 * MAX_CODE, 16 * MAX_CODE)
            nearest_code, fraction = np.divmod(guess + 8, 16)
            sign = np.where(fraction < 8, -1, 1)  # the likelier side comes out positive
            liveliness = (5 * missed > 4 * due).astype(np.int64) + (4 * missed > 5 * due)
            context = 6 * _SIZES.searchsorted(expected[column]) + 2 * liveliness + (np.abs(fraction - 8) > 3)
            miss = _code_misses(miss_odds, escapes, sign * (codes[rows, column] - nearest_code), context)
            code = nearest_code + sign * miss
            if np.abs(code).max(initial=0) > MAX_CODE:
                raise Damaged("a value is out of range")
            codes[rows, column], size = code, np.abs(16 * code - guess)
            fine[rows, column], misses[rows, column] = (code << octave) - predictor[MIDDLE], size << octave >> TERM_BITS
            terms[_OWN + column] = (code << octave) - predictor[MIDDLE] << TERM_BITS
            missed, due = missed + size, due + expected[column]


def _code_misses(odds: Adaptive, escapes: Adaptive, misses: np.ndarray, contexts: np.ndarray) -> np.ndarray:
    near = odds.code(misses.clip(-_ESCAPE, _ESCAPE) + _ESCAPE, contexts) - _ESCAPE
    far = (np.abs(near) == _ESCAPE).nonzero()[0]
    high, low = (
        escapes.code(part, np.full(len(far), i))
        for i, part in enumerate(np.divmod((np.abs(misses[far]) - _ESCAPE).clip(0), 256))
    )
    near[far] += np.sign(near[far]) * (256 * high + low)
    return near


def code_shared(stream: Stream, grid: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The hash grid and the decoders' weights, as written or as read."""
    levels, rows, features = grid.shape
    odds, coded = Adaptive(stream, np.full((levels * features * 2, 3), 8)), np.zeros_like(grid)
    for feature in range(features):
        contexts = 2 * (np.arange(levels)[:, None] * features + feature) + coded.any(2)
        coded[..., feature] = odds.code(grid[..., feature].ravel() + 1, contexts.ravel()).reshape(levels, rows) - 1
    return coded, code_bytes(stream, weights.astype("<f2").view(np.uint8).reshape(-1, 2)).view("<f2")[:, 0]
