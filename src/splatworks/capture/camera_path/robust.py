"""Statistics that outliers do not move."""

import numpy as np


def quantile(values: np.ndarray, weights: np.ndarray, share: float = 0.5) -> float:
    """The value below which lies `share` of the weight; zero if there are no values."""
    if not len(values):
        return 0.0
    order = np.argsort(values)
    total = np.cumsum(weights[order])
    return float(values[order[np.searchsorted(total, share * total[-1])]])


def agreement(squares: np.ndarray, scale: float | np.ndarray) -> np.ndarray:
    """Geman and McClure's weight for squared errors: 1 for none, and a quarter for an error of `scale`."""
    return 1 / (1 + squares / scale**2) ** 2
