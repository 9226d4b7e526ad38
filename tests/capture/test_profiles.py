"""Colour spaces that files state. The profiles are built here from published primaries."""

import struct

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms

from splatworks.capture.pictures import decode

# Red, green and blue in XYZ, adapted to D50.
P3 = (0.5151, 0.2412, -0.0011), (0.2920, 0.6922, 0.0419), (0.1571, 0.0666, 0.7841)
ADOBE = (0.6097, 0.3111, 0.0195), (0.2053, 0.6257, 0.0609), (0.1492, 0.0632, 0.7446)
D50 = 0.9642, 1.0, 0.8249
# What the primaries of sRGB are in those spaces.
RED_IN_P3, GREEN_IN_ADOBE = (234, 51, 35), (144, 255, 60)


def fixed(*values):
    return struct.pack(f">{len(values)}i", *(round(65536 * value) for value in values))


def profile(space, tags, kind=b"mntr"):
    tags = {b"wtpt": b"XYZ \0\0\0\0" + fixed(*D50), **tags}
    table, data, start = b"", b"", 132 + 12 * len(tags)
    for name, content in tags.items():
        table, data = table + name + struct.pack(">II", start + len(data), len(content)), data + content
    header = struct.pack(">I4xI4s4s4s12x4s28x", start + len(data), 4 << 24, kind, space, b"XYZ ", b"acsp") + fixed(*D50)
    return header.ljust(128, b"\0") + struct.pack(">I", len(tags)) + table + data


def curve(*parameters):
    return b"para\0\0\0\0" + struct.pack(">H2x", {1: 0, 5: 3}[len(parameters)]) + fixed(*parameters)


def rgb_profile(primaries, *parameters):
    tags = {bytes([c]) + b"XYZ": b"XYZ \0\0\0\0" + fixed(*xyz) for c, xyz in zip(b"rgb", primaries, strict=True)}
    return profile(b"RGB ", tags | {bytes([c]) + b"TRC": curve(*parameters) for c in b"rgb"})


def cmyk_profile():
    """For a press on which any ink prints 20% grey, which no naive conversion would guess."""
    ramps, greys = struct.pack(">2H", 0, 65535), np.outer([1, *[0.2] * 15], D50)
    table = b"mft2\0\0\0\0\4\3\2\0" + fixed(*np.eye(3).ravel()) + struct.pack(">2H", 2, 2)
    return profile(b"CMYK", {b"A2B0": table + 4 * ramps + (32768 * greys).astype(">u2").tobytes() + 3 * ramps}, b"scnr")


DISPLAY_P3 = rgb_profile(P3, 2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045)


def colour_of(path, mode, colour, size=None, **options):
    Image.new(mode, (32, 32), colour).save(path, **options)
    return decode(path, upright=True, size=size).rgb[:, 0, 0].tolist()


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "heic", "avif"])
@pytest.mark.parametrize("size", [None, (8, 8)])
def test_display_p3(tmp_path, suffix, size):
    pillow_heif.register_heif_opener()
    found = colour_of(tmp_path / f"a.{suffix}", "RGB", RED_IN_P3, size, icc_profile=DISPLAY_P3, quality=100)
    assert found == pytest.approx([255, 0, 0], abs=6)


@pytest.mark.parametrize(
    ("name", "mode", "colour", "icc", "expected"),
    [
        ("adobe.tif", "RGB", GREEN_IN_ADOBE, rgb_profile(ADOBE, 2.2), [0, 255, 0]),
        ("cut-out.png", "RGBA", (*RED_IN_P3, 51), DISPLAY_P3, [51, 0, 0]),
        ("palette.png", "P", RED_IN_P3, DISPLAY_P3, [255, 0, 0]),
        ("linear.png", "L", 55, profile(b"GRAY", {b"kTRC": curve(1.0)}), [128] * 3),
        ("print.tif", "CMYK", (255, 0, 0, 0), cmyk_profile(), [124] * 3),
        ("damaged.png", "RGB", RED_IN_P3, DISPLAY_P3[:150], RED_IN_P3),
        ("unfit.png", "L", 55, DISPLAY_P3, [55] * 3),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_profiles(tmp_path, name, mode, colour, icc, expected):
    assert colour_of(tmp_path / name, mode, colour, icc_profile=icc) == pytest.approx(expected, abs=4)


def test_spaces_that_are_stated_without_a_profile(tmp_path):
    exif = Image.Exif()
    exif[0x8769] = {0xA001: 0xFFFF, 0xA005: {1: "R03"}}
    found = colour_of(tmp_path / "_DSC.jpg", "RGB", GREEN_IN_ADOBE, exif=exif.tobytes(), quality=100)
    assert found == pytest.approx([0, 255, 0], abs=8)
    pillow_heif.register_heif_opener()
    options = {"color_primaries": 12, "transfer_characteristics": 13, "matrix_coefficients": 6, "full_range_flag": 1}
    assert colour_of(tmp_path / "a.heic", "RGB", RED_IN_P3, **options) == pytest.approx([255, 0, 0], abs=6)


def test_hdr_photos_are_tone_mapped_like_video(tmp_path):
    """The code values of HLG and of PQ for 203 nits give the same light grey."""
    pillow_heif.register_heif_opener()
    options = {"color_primaries": 9, "matrix_coefficients": 9, "full_range_flag": 1}
    hlg, pq = (
        colour_of(tmp_path / "a.hif", "RGB", (level,) * 3, transfer_characteristics=transfer, **options)
        for transfer, level in ((18, 191), (16, 148))
    )
    assert hlg == pytest.approx(pq, abs=3) and 195 < pq[0] < 220


def test_an_srgb_profile_changes_no_bit(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    icc = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(pixels).save(tmp_path / "a.png", icc_profile=icc)
    assert np.array_equal(decode(tmp_path / "a.png", upright=True).rgb, pixels.transpose(2, 0, 1))
