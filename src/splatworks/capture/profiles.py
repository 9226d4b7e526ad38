"""From the colour space that a picture file states to sRGB, which splat viewers assume."""

import io
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

import numpy as np
from PIL import Image
from PIL.ExifTags import IFD, Interop

from splatworks.formats.video_pictures import tone_map

ToSrgb = Callable[[Image.Image], Image.Image]
# What Pillow raises on damaged pixels or metadata.
DAMAGE = OSError, ValueError, SyntaxError, EOFError, RuntimeError, LookupError, TypeError, ArithmeticError, struct.error

# The chromaticities of red, green and blue. All have the white D65.
_SRGB = (0.64, 0.33), (0.30, 0.60), (0.15, 0.06)
_ADOBE_RGB = (0.64, 0.33), (0.21, 0.71), (0.15, 0.06)
_BY_H273_CODE = {9: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)), 12: ((0.68, 0.32), (0.265, 0.69), (0.15, 0.06))}
_HDR_TRANSFERS = 16, 18  # PQ and HLG, likewise
_D65 = 0.3127, 0.3290
_ADOBE_GAMMA = 563 / 256
_Primaries = tuple[tuple[float, float], ...]


def to_srgb(file: Image.Image, mode: str) -> ToSrgb | None:
    """What turns the file's pixels, in `mode` "RGB", "L" or "CMYK", into sRGB. None if they need no change.

    A damaged profile, or one for another mode, is passed over, as picture viewers do.
    """
    if isinstance(profile := file.info.get("icc_profile"), bytes) and profile:
        return _by_profile(profile, mode)
    if mode != "RGB":
        return None
    codes = file.info.get("nclx_profile", {})
    if (transfer := codes.get("transfer_characteristics")) in _HDR_TRANSFERS:
        return lambda image: Image.fromarray(
            tone_map(np.asarray(image) * np.uint16(257), transfer, codes["color_primaries"])
        )
    if primaries := _BY_H273_CODE.get(codes.get("color_primaries")):
        return _by_primaries(primaries, None)
    with suppress(*DAMAGE):
        # Cameras that are set to Adobe RGB embed no profile, and say so by this code.
        if file.format in ("JPEG", "MPO") and file.getexif().get_ifd(IFD.Interop).get(Interop.InteropIndex) == "R03":
            return _by_primaries(_ADOBE_RGB, _ADOBE_GAMMA)
    return None


@lru_cache(maxsize=8)
def _by_profile(profile: bytes, mode: str) -> ToSrgb | None:
    from PIL import ImageCms

    try:
        flags = ImageCms.Flags.NOCACHE  # threads share the transform
        transform = ImageCms.buildTransform(
            io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB", flags=flags
        )
    except ImageCms.PyCMSError:
        return None
    probe = Image.frombytes(mode, (1024, 1), np.random.default_rng(0).bytes(1024 * len(mode)))
    # There are many sRGB profiles, and rounding by one of them would only add noise.
    if np.abs(np.array(transform.apply(probe), int) - np.array(probe.convert("RGB"))).mean() < 0.5:
        return None
    return transform.apply


@lru_cache(maxsize=4)
def _by_primaries(primaries: _Primaries, gamma: float | None) -> ToSrgb:
    """Without a `gamma`, the curve is that of sRGB."""
    code, light = np.linspace(0, 1, 256), np.linspace(0, 1, 65536)
    decoded = code**gamma if gamma else np.where(code < 0.04045, code / 12.92, ((code + 0.055) / 1.055) ** 2.4)
    encoded = np.rint(255 * np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055))
    matrix = np.linalg.solve(_xyz_from(_SRGB), _xyz_from(primaries)).T.astype(np.float32)
    decoded, encoded = (65535 * decoded).astype(np.float32), encoded.astype(np.uint8)

    def convert(image: Image.Image) -> Image.Image:
        pixels = np.array(image)
        for rows in np.array_split(pixels, pixels.size // 2**20 + 1):
            rows[:] = encoded[((decoded[rows] @ matrix).clip(0, 65535) + 0.5).astype(np.uint16)]
        return Image.fromarray(pixels)

    return convert


def _xyz_from(primaries: _Primaries) -> np.ndarray:
    *colours, white = ((x / y, 1, (1 - x - y) / y) for x, y in (*primaries, _D65))
    columns = np.array(colours).T
    return columns * np.linalg.solve(columns, white)
