"""Putting the report together and writing it."""

import base64
import dataclasses
import io
import json
import math
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from splatworks.formats.writing import write_parts
from splatworks.report.plots import Plot, plot_html
from splatworks.report.tables import sections_html, tiles_html

_MAX_SIDE = 800  # pixels of an embedded picture
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


@dataclasses.dataclass(frozen=True, eq=False)
class Figure:
    """Pictures side by side: (H, W, 3) uint8 RGB arrays by label."""

    caption: str
    panels: Mapping[str, np.ndarray]


def write_report(
    folder: Path | str,
    report: Mapping[str, Any],
    *,
    title: str,
    figures: Sequence[Figure] = (),
    plots: Sequence[Plot] = (),
) -> None:
    """Write report.json and report.html into `folder`, each atomically.

    `report` may hold NumPy values, paths and dataclasses; NaN and infinities become null. On the page, its flat
    "summary" is the headline and the rest are tables. A number gets its unit from the words "seconds", "bytes",
    "sizes" or "psnr" in its own key or one above it.
    """
    data = _plain(report)
    files = {
        "report.json": json.dumps(data, indent=2, ensure_ascii=False, allow_nan=False) + "\n",
        "report.html": _page(data, title, figures, plots),
    }
    for name, text in files.items():
        write_parts(Path(folder) / name, [_encoded(text)])


def _encoded(text: str) -> bytes:
    """UTF-8, with the surrogates of an undecodable file name spelled out."""
    return text.encode(errors="backslashreplace")


def _plain(value: Any) -> Any:
    """`value` in the types of strict JSON."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    match value:
        case None | int():
            return value
        case float():
            return value if math.isfinite(value) else None
        case Mapping():
            return {_plain(str(key)): _plain(item) for key, item in value.items()}
        case list() | tuple() | range():
            return [_plain(item) for item in value]
    return _encoded(str(value)).decode()


def _page(data: dict[str, Any], title: str, figures: Sequence[Figure], plots: Sequence[Plot]) -> str:
    style = Path(__file__).with_name("style.css").read_text(encoding="utf-8")
    details = dict(data)
    summary = details.pop("summary") if isinstance(data.get("summary"), dict) else {}
    parts = [
        ("Pictures", "figures", "".join(map(_figure_html, figures))),
        ("Plots", "plots", "".join(map(plot_html, plots))),
        ("Details", "sections", sections_html(details)),
    ]
    body = "".join(f'<h2>{heading}</h2>\n<div class="{kind}">{html}</div>\n' for heading, kind, html in parts if html)
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>{escape(title)}</title>
<style>{style}</style>
</head>
<body>
<header><p>Splatworks</p><h1>{escape(title)}</h1></header>
{tiles_html(summary)}
{body}<footer>Every value is in report.json, unrounded.</footer>
</body>
</html>
"""


def _figure_html(figure: Figure) -> str:
    panels = []
    for label, pixels in figure.panels.items():
        image, jpeg = Image.fromarray(pixels), io.BytesIO()
        image.thumbnail((_MAX_SIDE, _MAX_SIDE), Image.Resampling.HAMMING, reducing_gap=1.0)
        image.save(jpeg, "JPEG", quality=88)
        source = "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()
        panels.append(f'<div><img src="{source}" alt="{escape(label)}"><span>{escape(label)}</span></div>')
    caption = f"<figcaption>{escape(figure.caption)}</figcaption>"
    return f'<figure class="card">{caption}<div class="panels">{"".join(panels)}</div></figure>\n'
