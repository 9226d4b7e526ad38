"""Line and scatter plots as inline SVG."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Literal

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_WIDTH, _HEIGHT = 520, 300
_RIGHT, _TOP, _BOTTOM = 496, 10, 254  # edges of the plotting area; the left one makes room for its labels
_MAX_POINTS = 2000  # per series
_COLOURS = 6  # classes s0, s1, ... in the style sheet


@dataclass(frozen=True, eq=False)
class Plot:
    """`series` maps a label to its (xs, ys). Points that are not finite are left out, and break a line."""

    title: str
    x_label: str
    y_label: str
    series: Mapping[str, tuple[ArrayLike, ArrayLike]]
    kind: Literal["line", "scatter"] = "line"
    equal_axes: bool = False


def ticks(low: float, high: float, most: int) -> dict[float, str]:
    """Round values from `low` to `high`, at most `most` steps of 1, 2 or 5 times a power of ten, with labels."""
    power = 10.0 ** math.floor(math.log10((high - low) / most))
    step = next(power * factor for factor in (1, 2, 5, 10) if (high - low) / (power * factor) <= most * 1.001)
    decimals = max(0, -math.floor(math.log10(step) + 1e-9))
    values = [index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1)]
    style = f",.{decimals}f" if 1e-7 < step < 1e9 else ".6g"
    return {value: format(value, style) for value in values}


def plot_html(plot: Plot) -> str:
    series = [np.column_stack([np.asarray(values, float) for values in pair]) for pair in plot.series.values()]
    points = np.concatenate([np.empty((0, 2)), *series])
    points = points[np.isfinite(points).all(axis=1)]
    drawing = _svg(plot, series, points) if len(points) else '<p class="legend">No data</p>'
    keys = "".join(f'<span class="s{i % _COLOURS}">{escape(label)}</span>' for i, label in enumerate(plot.series))
    legend = f'<p class="legend">{keys}</p>' if len(series) > 1 else ""
    return f'<figure class="card"><figcaption>{escape(plot.title)}</figcaption>{drawing}{legend}</figure>\n'


def _svg(plot: Plot, series: list[np.ndarray], points: np.ndarray) -> str:
    middle, span = (points.min(axis=0) + points.max(axis=0)) / 2, np.ptp(points, axis=0) * 1.08
    span = np.where(span > 1e-12 * np.abs(middle), span, np.where(middle == 0, 1, 0.2 * np.abs(middle)))
    widest = max(map(len, ticks(middle[1] - span[1] / 2, middle[1] + span[1] / 2, 6).values()))
    left = 34 + 7 * int(np.clip(widest, 3, 16))
    size = np.array([_RIGHT - left, _BOTTOM - _TOP])
    if plot.equal_axes:
        span = size * ((np.ptp(points, axis=0) * 1.08 / size).max() or (span / size).max())
    low, high = middle - span / 2, middle + span / 2
    corner, scale = np.array([left, _BOTTOM]), size / span * (1, -1)

    parts = []
    x_ticks = ticks(low[0], high[0], 8)
    if max(map(len, x_ticks.values())) > 6:
        x_ticks = ticks(low[0], high[0], 5)
    for value, label in x_ticks.items():
        x = left + (value - low[0]) * scale[0]
        parts.append(f'<path class="grid" d="M{x:.1f} {_TOP}V{_BOTTOM}"/>')
        parts.append(f'<text x="{x:.1f}" y="{_BOTTOM + 18}">{label}</text>')
    for value, label in ticks(low[1], high[1], 6).items():
        y = _BOTTOM + (value - low[1]) * scale[1]
        parts.append(f'<path class="grid" d="M{left} {y:.1f}H{_RIGHT}"/>')
        parts.append(f'<text class="y" x="{left - 7}" y="{y + 4:.1f}">{label}</text>')
    parts.append(f'<text x="{(left + _RIGHT) / 2}" y="{_HEIGHT - 7}">{escape(plot.x_label)}</text>')
    parts.append(f'<text transform="translate(13 {(_TOP + _BOTTOM) / 2}) rotate(-90)">{escape(plot.y_label)}</text>')
    for index, xy in enumerate(series):
        parts.append(_marks(corner + (xy - low) * scale, plot.kind == "line", index))
    return f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(plot.title)}">{"".join(parts)}</svg>'


def _marks(xy: np.ndarray, joined: bool, index: int) -> str:
    """One path for (N, 2) drawing positions. A stroke of no length shows as a dot, thanks to its round caps."""
    finite = np.isfinite(xy).all(axis=1)
    xy, stretch = xy[finite], (~finite).cumsum()[finite]
    kept = _thinned(xy[:, 1], joined)
    starts = np.diff(stretch[kept], prepend=-1) > 0 if joined else np.ones(len(kept), bool)
    steps = zip(xy[kept].tolist(), starts.tolist(), strict=True)
    path = "".join(f"M{x:.1f} {y:.1f}h0" if start else f"L{x:.1f} {y:.1f}" for (x, y), start in steps)
    width = 1.8 if not starts.all() else 6 if len(kept) <= 400 else 2
    return f'<path class="marks s{index % _COLOURS}" stroke-width="{width}" d="{path}"/>'


def _thinned(y: np.ndarray, keep_spikes: bool) -> np.ndarray:
    """Rising indices of about `_MAX_POINTS` values at most, the first and last among them."""
    if len(y) <= _MAX_POINTS or not keep_spikes:
        return np.linspace(0, len(y) - 1, min(len(y), _MAX_POINTS)).round().astype(int)
    run = math.ceil(2 * len(y) / _MAX_POINTS)
    runs = np.pad(y, (0, -len(y) % run), mode="edge").reshape(-1, run)
    first = run * np.arange(len(runs))
    return np.array(sorted({0, len(y) - 1, *(first + runs.argmin(axis=1)), *(first + runs.argmax(axis=1))}))
