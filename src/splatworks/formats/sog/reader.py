"""Reading SOG versions 1 to 3."""

from pathlib import Path

import numpy as np

from splatworks.errors import SplatworksError
from splatworks.formats import splat_values as values
from splatworks.formats.limits import MAX_PALETTE, SPARE_PIXELS, check_count
from splatworks.formats.losses import Losses
from splatworks.formats.reading import Damaged, parse_json
from splatworks.formats.sog.bundle import Bundle, open_bundle
from splatworks.formats.sog.meta import PALETTE_ROW, Attribute, Meta, Own, Version
from splatworks.formats.stored import StoredSplats
from splatworks.geometry.splats import SplatArrays
from splatworks.threads import in_threads

_HIGHER_BASES = 3, 8, 15, 24
_BYTES = np.arange(256, dtype=np.float32)


def read(path: Path, losses: Losses) -> StoredSplats:
    with open_bundle(path) as bundle:
        meta = _meta(path, bundle.meta())
        count = meta.means.shape[0] if meta.version == 1 and meta.means.shape else meta.count
        attributes = [meta.means, meta.scales, meta.quats, meta.sh0, *([meta.higher] if meta.higher else [])]
        if count is None or any(len(a.files) != n for a, n in zip(attributes, (2, 1, 1, 1, 2), strict=False)):
            raise Damaged("its meta.json lacks the count of splats or lists the wrong pictures")
        names = [name for attribute in attributes for name in attribute.files]
        check_count(path, count, bundle.stored_bytes(names))
        palette = _palette(bundle, meta.higher, losses) if meta.higher else np.zeros((1, 0, 3), np.float32)
        pictures = in_threads(lambda name: _pixels(bundle, name, count), names[:5] + names[6:])
    (lowest, highest), scales = _bounds(meta.means, 3), _table(meta.scales, 3)
    colours = _table(meta.sh0, 4 if meta.version == 1 else 3)

    def fill(rows: slice, part: SplatArrays) -> None:
        low, high, scale, quats, sh0, *labels = (picture[rows] for picture in pictures)
        logs = lowest + (highest - lowest) / 65535 * (low[:, :3] + 256.0 * high[:, :3])
        part.means[:] = np.copysign(np.expm1(np.abs(logs)), logs)
        part.wxyz[:] = _from_exponential_map(quats) if meta.version == 3 else _from_smallest_three(quats)
        part.log_scales[:], part.sh[:, 0] = _looked_up(scales, scale), _looked_up(colours, sh0)
        if meta.version == 1:
            part.opacity_logits[:] = colours[3, sh0[:, 3]]
        else:
            opacities = (_BYTES / 204) ** 2 if meta.version == 3 else _BYTES / 255
            part.opacity_logits[:] = values.logits(opacities[sh0[:, 3]], losses)
        if labels:
            entries = labels[0].view("<u4")[:, 0] & (0xFFFFFF if meta.version == 3 else 0xFFFF)
            if entries.max() >= len(palette):
                raise Damaged("a splat refers to an entry that its palette lacks")
            part.sh[:, 1:] = palette.take(entries, 0)

    own = meta.splatworks or Own()
    if not np.isfinite(own.origin).all():
        raise Damaged("its origin is not finite")
    antialiased = meta.model == "antialiased" or meta.antialias or own.antialiased
    return StoredSplats(
        count, palette.shape[1] + 1, fill, np.array(own.origin, float), antialiased, meta.model == "2dgs"
    )


def _meta(path: Path, text: bytes) -> Meta:
    lead = parse_json(text, Version)
    if lead.lods is not None:
        raise SplatworksError(f"{path} lists levels of detail, which cannot be read. Give the meta.json of one part.")
    if lead.version not in (1, 2, 3):
        raise SplatworksError(f"{path} has SOG version {lead.version}, and 1 to 3 can be read. Export one of those.")
    return parse_json(text, Meta)


def _pixels(bundle: Bundle, name: str, count: int) -> np.ndarray:
    """(count, 4) uint8."""
    pixels = bundle.picture(name, 2 * count + SPARE_PIXELS).reshape(-1, 4)
    if len(pixels) < count:
        raise Damaged(f"{name} has too few pixels for {count:,} splats")
    return pixels[:count]


def _palette(bundle: Bundle, higher: Attribute, losses: Losses) -> np.ndarray:
    """(entries, K - 1, 3)."""
    picture = bundle.picture(higher.files[0], MAX_PALETTE * _HIGHER_BASES[-1])
    bases = picture.shape[1] // PALETTE_ROW
    if picture.shape[1] % PALETTE_ROW or bases not in _HIGHER_BASES:
        raise Damaged(f"{higher.files[0]} has a width that fits no degree of harmonics")
    entries = picture.reshape(-1, bases, 4)[: higher.count, : losses.held_bases(bases + 1) - 1]
    return _looked_up(_table(higher, 3), entries)


def _bounds(attribute: Attribute, channels: int) -> np.ndarray:
    """(2, channels)."""
    ends = [np.ravel(end) for end in (attribute.mins, attribute.maxs) if end is not None]
    if len(ends) < 2 or any(len(end) not in (1, channels) for end in ends):
        raise Damaged(f"its meta.json lacks the range of {attribute.files[0]}")
    return np.array([np.broadcast_to(end, channels) for end in ends], float)


def _table(attribute: Attribute, channels: int) -> np.ndarray:
    """(channels, 256), what each byte stands for. NaN for those that a short codebook lacks."""
    if attribute.codebook is None:
        lowest, highest = _bounds(attribute, channels)
        return np.linspace(lowest, highest, 256, axis=1).astype(np.float32)
    known, table = np.array(attribute.codebook[:256], np.float32), np.full(256, np.nan, np.float32)
    table[: len(known)] = known
    if np.isnan(table[0]):  # entries ascend, so this was minus infinity
        table[0] = table[1]
    return np.tile(table, (channels, 1))


def _looked_up(table: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    return np.stack([table[channel].take(pixels[..., channel]) for channel in range(3)], -1)


def _from_smallest_three(pixels: np.ndarray) -> np.ndarray:
    wxyz = values.from_smallest_three(pixels[:, 3] & 3, pixels[:, :3] / np.float32(127.5) - 1)
    wxyz[pixels[:, 3] < 252] = 0
    return wxyz


def _from_exponential_map(pixels: np.ndarray) -> np.ndarray:
    """The bytes span a ball whose radius is a half turn."""
    halves = (pixels[:, :3] - np.float32(128)) * (np.pi / 2 / 127)
    angles = np.sqrt(np.einsum("ij,ij->i", halves, halves))[:, None]
    return np.hstack([np.cos(angles), halves * np.sinc(angles / np.pi)])
