"""JSON values as HTML tiles and tables. `keys` are those that lead to a value, and decide its unit."""

import re
from html import escape
from typing import Any

_LONG = 12  # rows or items beyond which a list starts collapsed
_BY_FILE_NAME = ("left_out", "sizes")  # their keys are shown as they are
_ACRONYMS = re.compile(r"\b(psnr|ssim|lpips|sh|cpu|gpu|fps)\b")
_UNITS = {"seconds": "s", "bytes": "B", "sizes": "B", "psnr": "dB"}

_Keys = tuple[str, ...]


def tiles_html(summary: dict[str, Any]) -> str:
    tiles = (f'<div class="card"><dt>{_label((k,))}</dt><dd>{_text(v, (k,))}</dd></div>' for k, v in summary.items())
    return f'<dl class="tiles">{"".join(tiles)}</dl>'


def sections_html(report: dict[str, Any]) -> str:
    """One card for each nested entry, after one for the plain entries."""
    plain = {key: value for key, value in report.items() if not _is_nested(value)}
    cards = [("Run", _block(plain, ()))] if plain else []
    cards += [(_label((key,)), _block(value, (key,))) for key, value in report.items() if _is_nested(value)]
    return "".join(f'<section class="card"><h3>{title}</h3>{html}</section>\n' for title, html in cards)


def _is_nested(value: Any) -> bool:
    """Whether `value` is a mapping, or a list of mappings, with something in it."""
    is_rows = isinstance(value, list) and all(isinstance(item, dict) for item in value)
    return bool(value) and (is_rows or isinstance(value, dict))


def _block(value: Any, keys: _Keys) -> str:
    if isinstance(value, list):
        columns = list(dict.fromkeys(column for row in value for column in row))
        head = "".join(f"<th>{_label((*keys, column))}</th>" for column in columns)
        rows = ["".join(f"<td>{_text(row.get(c), (*keys, c))}</td>" for c in columns) for row in value]
        return _table(rows, f"<thead><tr>{head}</tr></thead>")
    rows, below = [], ""
    for key, item in value.items():
        label = _label((*keys, key))
        if _is_nested(item):
            below += f'<div class="nested"><h4>{label}</h4>{_block(item, (*keys, key))}</div>'
        else:
            rows.append(f"<th>{label}</th><td>{_text(item, (*keys, key))}</td>")
    return (_table(rows) if rows else "") + below


def _table(rows: list[str], head: str = "") -> str:
    body = "".join(f"<tr>{row}</tr>\n" for row in rows)
    return _collapsed(f'<div class="scroll"><table>{head}<tbody>{body}</tbody></table></div>', len(rows), "rows")


def _collapsed(html: str, count: int, noun: str) -> str:
    return f"<details><summary>{count:,} {noun}</summary>{html}</details>" if count > _LONG else html


def _label(keys: _Keys) -> str:
    key = keys[-1]
    if not re.fullmatch("[a-z_]+", key) or (len(keys) > 1 and keys[-2] in _BY_FILE_NAME):
        return escape(key)
    words = "time" if key == "seconds" else re.sub("_(bytes|seconds)$", "", key).replace("_", " ")
    words = _ACRONYMS.sub(lambda match: match[0].upper(), words)
    return words[:1].upper() + words[1:]


def _text(value: Any, keys: _Keys) -> str:
    match value:
        case None:
            return "&ndash;"
        case bool():
            return "yes" if value else "no"
        case int() | float():
            return _number(value, keys)
        case list() | dict() if not value:
            return "none"
        case list():
            items = (f"[{_text(item, keys)}]" if isinstance(item, list) else _text(item, keys) for item in value)
            return _collapsed(", ".join(items), len(value), "items")
        case dict():
            return ", ".join(f"{_label((*keys, key))}: {_text(item, (*keys, key))}" for key, item in value.items())
    return escape(value)


def _number(value: float, keys: _Keys) -> str:
    words = [word for key in reversed(keys) for word in key.lower().replace(" ", "_").split("_")]
    match next((_UNITS[word] for word in words if word in _UNITS), None):
        case "dB":
            return f"{value:.2f} dB"
        case "s" if value >= 3600:
            return "{} h {} min".format(*divmod(round(value / 60), 60))
        case "s" if value >= 100:
            return "{} min {} s".format(*divmod(round(value), 60))
        case "s":
            return f"{value:.3g} s"
        case "B":
            power = sum(value >= 999.5 * 1000**step for step in range(4))
            return f"{value / 1000**power:.3g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:,.1f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"
