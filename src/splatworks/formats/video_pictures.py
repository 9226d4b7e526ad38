"""Decoded video frames as a player shows them: colour matrix, range, HDR and orientation."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import av

DisplayMatrix = tuple[int, ...]  # FFmpeg's nine fixed-point numbers

# Codes of ITU-T H.273, as frames carry them.
BT709 = 1
_MATRICES = {1: "ITU709", 4: "FCC", 5: "ITU601", 6: "ITU601", 7: "SMPTE240M", 9: "BT2020", 10: "BT2020"}
_PQ, _HLG = 16, 18
_BT2020_PRIMARIES = 9

_BT709_FROM_BT2020 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)
_WHITE_NITS = 300  # above the nominal 203 of HDR, because phones expose brightly
_KNEE = 0.4  # light above this share of white is compressed

RED_AND_BLUE_IN_LUMA = {
    "ITU709": (0.2126, 0.0722),
    "FCC": (0.30, 0.11),
    "ITU601": (0.299, 0.114),
    "SMPTE240M": (0.212, 0.087),
    "BT2020": (0.2627, 0.0593),
}


def matrix_name(code: int, width: int, height: int) -> str:
    """The colour matrix for a tag. Players take untagged footage for BT.709 if it is high definition."""
    return _MATRICES.get(code, "ITU709" if max(width, height) >= 1280 else "ITU601")


def is_full_range(frame: "av.VideoFrame") -> bool:
    """Whether black and white lie at the ends of the code values."""
    return frame.color_range == 2 or frame.format.name.startswith("yuvj")


def display_matrix(frame: "av.VideoFrame") -> DisplayMatrix | None:
    """How the file asks for the frame to be turned or mirrored."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    return None if matrix is None else tuple(np.frombuffer(bytes(matrix), np.int32).tolist())


def shown(
    frame: "av.VideoFrame", pixel_aspect: float, matrix: DisplayMatrix | None, longest_side: int | None
) -> np.ndarray:
    """(H, W, 3) uint8 sRGB: upright, with square pixels, HDR tone-mapped."""
    if frame.color_trc in (_PQ, _HLG):
        signal = converted(frame, "rgb48le", pixel_aspect, longest_side)
        return upright(tone_map(signal, frame.color_trc, frame.color_primaries), matrix)
    return upright(converted(frame, "rgb24", pixel_aspect, longest_side), matrix)


def shown_size(width: int, height: int, pixel_aspect: float) -> tuple[int, int]:
    """With square pixels, of which none is lost; not yet upright."""
    return round(width * max(pixel_aspect, 1)), round(height / min(pixel_aspect, 1))


def converted(frame: "av.VideoFrame", layout: str, pixel_aspect: float, longest_side: int | None) -> np.ndarray:
    """Full-range code values in an FFmpeg pixel `layout`, with square pixels, not yet upright."""
    from av.video.reformatter import Colorspace, Interpolation, VideoReformatter

    size = np.array(shown_size(frame.width, frame.height, pixel_aspect))
    shrink = min(1, (longest_side or np.inf) / size.max())
    width, height = (max(1, round(side * shrink)) for side in size)
    method: int = Interpolation.AREA if shrink < 1 else Interpolation.BICUBIC
    if layout != "gray":  # the default conversion is a level or two too dark, and blocky in colour
        method |= Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
    return VideoReformatter().reformat(
        frame, width, height, layout,
        src_colorspace=Colorspace[matrix_name(frame.colorspace, frame.width, frame.height)], interpolation=method,
        src_color_range="JPEG" if is_full_range(frame) else "MPEG", dst_color_range="JPEG", threads=1,
    ).to_ndarray()  # fmt: skip


def upright(pixels: np.ndarray, matrix: DisplayMatrix | None) -> np.ndarray:
    """Apply a display matrix to (H, W, ...): quarter turns and mirrors."""
    if matrix is not None:
        a, b, _, c, d = matrix[:5]  # x' = a x + c y, y' = b x + d y
        if abs(b) > abs(a):
            pixels, a, d = pixels.swapaxes(0, 1), c, b
        pixels = pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
    return np.ascontiguousarray(pixels)


def tone_map(signal: np.ndarray, transfer: int, primaries: int) -> np.ndarray:
    """HDR code values (H, W, 3) uint16 as sRGB uint8. The curve is fixed, so a surface keeps its colour all along."""
    code = np.linspace(0, 1, 65536)
    if transfer == _PQ:
        root = code ** (1 / 78.84375)
        nits = 10_000 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
        light = (nits / _WHITE_NITS).astype(np.float32)[signal]
    else:
        scene = np.where(code < 0.5, code**2 / 3, (np.exp((code - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        light = scene.astype(np.float32)[signal]
        luminance = light @ np.array([0.2627, 0.6780, 0.0593], np.float32)
        light *= (1000 / _WHITE_NITS * luminance**0.2)[..., None]  # as a 1,000-nit display shows it
    if primaries == _BT2020_PRIMARIES:
        light = np.maximum(light @ _BT709_FROM_BT2020.T, 0)
    # Scaling all channels by the brightest one's factor keeps the hue of highlights.
    peak = np.maximum(np.maximum(light[..., 0], light[..., 1]), np.maximum(light[..., 2], _KNEE))
    light *= (65535 * (1 - (1 - _KNEE) ** 2 / (peak + 1 - 2 * _KNEE)) / peak)[..., None]
    srgb = np.where(code < 0.0031308, 12.92 * code, 1.055 * code ** (1 / 2.4) - 0.055)
    return (255 * srgb + 0.5).astype(np.uint8)[light.astype(np.uint16)]
