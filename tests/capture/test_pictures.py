"""Finding, decoding and shrinking pictures, against pixels known in advance."""

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps

from splatworks.capture.lenses import views_of
from splatworks.capture.masks import find_masks
from splatworks.capture.picture_files import unread_pictures
from splatworks.capture.pictures import decode, list_photos, load_photo, load_picture, picture_size, shrink
from splatworks.capture.poses import find_poses
from splatworks.capture.types import Lens, Photo, Picture
from splatworks.errors import SplatworksError
from splatworks.runs.photos import tell_if_narrowed

QUARTERS = np.array([[[250, 0, 0], [0, 250, 0]], [[0, 0, 250], [128, 128, 128]]], np.uint8).repeat(32, 0).repeat(48, 1)


def exact_area(planes, width, height):
    def weights(old, new):
        return np.eye(old).repeat(new, axis=0).reshape(new, old, old).mean(axis=1)

    return weights(planes.shape[1], height) @ planes @ weights(planes.shape[2], width).T


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def test_listing_skips_what_is_not_a_photo(tmp_path):
    photos = ["B.JPG", "a.HeIc", "damask/c.png", "day 2/é.tiff"]
    touch(tmp_path, *photos, "._a.jpg", ".cache/a.jpg", "masks/a.png", "masks_2/a.png", "my_masks/a.png", "a.txt")
    (tmp_path / "day 2" / "loop").symlink_to(tmp_path)
    assert list_photos(tmp_path) == [tmp_path / name for name in photos]


def test_listing_skips_runs_and_names_what_it_cannot_read(tmp_path):
    touch(tmp_path, "a.JPG", "a.CR3", "a.MOV", "b.DNG", "trip/c.exr", "trip/work/d.jpg", "Thumbs.db", "._e.dng")
    touch(tmp_path, "run/images/0.jpg", "run/work/start.npz", "$RECYCLE.BIN/f.jpg", "__MACOSX/g.jpg")
    assert list_photos(tmp_path) == [tmp_path / "a.JPG", tmp_path / "trip/work/d.jpg"]
    assert list(unread_pictures(tmp_path)) == ["b.DNG", "trip/c.exr"]
    with pytest.raises(SplatworksError, match=r"2 photos \(b.DNG is not in a supported"):
        find_poses(tmp_path, tmp_path / "run", seed=0)


def find_mask(folder, name):
    return find_masks(folder, [name])[0]


def test_masks_are_found_by_name_or_stem(tmp_path):
    touch(tmp_path, "masks/a.jpg.png", "masks/a.png", "masks/sub/b.png", "masks_2/a.png", "other/c.jpg")
    assert find_mask(tmp_path / "images", "a.jpg") == tmp_path / "masks/a.jpg.png"
    assert find_mask(tmp_path / "images_2", "a.jpg") == tmp_path / "masks_2/a.png"
    assert find_mask(tmp_path / "images_2", "sub/b.jpg") == tmp_path / "masks/sub/b.png"
    assert find_mask(tmp_path, "sub/b.jpg") == find_mask(tmp_path, "images/sub/b.jpg") == tmp_path / "masks/sub/b.png"
    assert find_mask(tmp_path / "images", "c.jpg") is None
    assert find_mask(tmp_path / "other", "a.jpg") is None


def test_masks_are_found_in_any_spelling_and_missed_ones_are_named(tmp_path, caplog):
    touch(tmp_path, "Masks/cafe\u0301.JPG.PNG", "Masks/b.TIF")
    assert [path.name for path in find_masks(tmp_path, ["café.jpg", "B.heic"])] == ["cafe\u0301.JPG.PNG", "b.TIF"]
    assert not caplog.text and find_masks(tmp_path, ["c.jpg"]) == [None] and "such as c.png" in caplog.text


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "avif", "heic"])
@pytest.mark.parametrize("code", [1, 3, 5, 6])
def test_orientation_applies_only_when_upright(tmp_path, suffix, code):
    pillow_heif.register_heif_opener()
    path, image = tmp_path / f"a.{suffix}", Image.fromarray(QUARTERS)
    exif = image.getexif()
    exif[274] = code
    image.save(path, exif=exif.tobytes())
    for upright, expected in (False, QUARTERS), (True, np.asarray(ImageOps.exif_transpose(image))):
        height, width, _ = expected.shape
        assert picture_size(path, upright=upright) == (width, height)
        picture = decode(path, upright=upright)
        assert picture.alpha is None and picture.rgb.flags.c_contiguous and picture.rgb.flags.writeable
        assert np.abs(picture.rgb.transpose(1, 2, 0) - expected.astype(int)).mean() < 6
        small = decode(path, upright=upright, size=(width // 16, height // 16))
        assert np.abs(small.rgb.transpose(1, 2, 0) - expected[::16, ::16].astype(int)).mean() < 6


@pytest.mark.parametrize(
    ("name", "mode", "colour", "rgb", "alpha"),
    [
        ("grey.png", "L", 77, [77] * 3, None),
        ("bits.png", "1", 1, [255] * 3, None),
        ("deep.png", "I;16", 100 * 257, [100] * 3, None),
        ("dark.tif", "I;16", 255, [1] * 3, None),
        ("float.tif", "F", 0.2, [51] * 3, None),
        ("old.bmp", "RGB", (10, 20, 30), [10, 20, 30], None),
        ("palette.png", "P", (10, 20, 30), [10, 20, 30], None),
        ("print.jpg", "CMYK", (255, 0, 0, 0), [0, 255, 255], None),
        ("opaque.png", "RGBA", (10, 20, 30, 255), [10, 20, 30], None),
        ("glass.png", "RGBA", (200, 100, 0, 51), [40, 20, 0], 51),
        ("smoke.png", "LA", (100, 102), [40] * 3, 102),
    ],
)
def test_pixel_formats(tmp_path, name, mode, colour, rgb, alpha):
    Image.new(mode, (8, 8), colour).save(tmp_path / name)
    picture = decode(tmp_path / name, upright=True)
    assert picture.rgb[:, 3, 3].tolist() == rgb
    assert (None if picture.alpha is None else picture.alpha[3, 3]) == alpha


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_sixteen_bit_colour(tmp_path, suffix, caplog):
    cv2.imwrite(str(tmp_path / f"a.{suffix}"), np.full((4, 4, 3), (65535, 100 * 257, 200), np.uint16))
    np.testing.assert_allclose(decode(tmp_path / f"a.{suffix}", upright=True).rgb[:, 0, 0], [1, 100, 255], atol=1)
    Image.new("RGB", (4, 4)).save(tmp_path / f"plain.{suffix}")
    with caplog.at_level("INFO", "splatworks"):
        tell_if_narrowed([tmp_path / f"plain.{suffix}", tmp_path / f"a.{suffix}"])
    assert f"a.{suffix} have 16 bits" in caplog.text


def test_floats_that_would_clip_to_white_are_refused(tmp_path):
    Image.new("F", (8, 8), 180.0).save(tmp_path / "a.tif")
    with pytest.raises(SplatworksError, match="above 1"):
        decode(tmp_path / "a.tif", upright=True)


def test_hidden_colour_does_not_bleed_when_shrinking(tmp_path):
    Image.fromarray(np.array([[[255, 0, 0, 255], [0, 255, 0, 0]]], np.uint8)).save(tmp_path / "a.png")
    picture = decode(tmp_path / "a.png", upright=False, size=(1, 1))
    assert (picture.rgb.ravel().tolist(), picture.alpha.item()) == ([128, 0, 0], 128)


@pytest.mark.parametrize("size", [(27, 24), (14, 12), (18, 7), (53, 47), (3, 3), (1, 1), (54, 2), (60, 48)])
def test_shrinking_is_an_exact_area_average(size):
    rgb = np.random.default_rng(0).integers(0, 256, (3, 48, 54), np.uint8)
    small = shrink(Picture(rgb, rgb[0]), *size)
    assert small.rgb.flags.c_contiguous and small.rgb.dtype == np.uint8
    assert np.abs(small.rgb - exact_area(rgb, *size)).max() <= 0.501
    assert np.array_equal(small.alpha, small.rgb[0])


@pytest.mark.parametrize(("old", "new"), [((800, 640), (100, 80)), ((800, 640), (77, 61)), ((803, 645), (100, 81))])
def test_large_jpegs_shrink_on_the_same_grid(tmp_path, old, new):
    x, y = np.meshgrid(*(np.arange(side) for side in old))
    Image.fromarray((128 + 60 * np.sin(x / 15) + 60 * np.sin(y / 13)).astype(np.uint8)).save(tmp_path / "a.jpg")
    full = decode(tmp_path / "a.jpg", upright=False).rgb
    expected = full.astype(float)
    for axis, side in (2, new[0]), (1, new[1]):
        totals = np.insert(expected.cumsum(axis), 0, 0, axis)
        edges = np.linspace(0, expected.shape[axis], side + 1)
        at_edges = np.apply_along_axis(lambda t, e=edges: np.interp(e, np.arange(len(t)), t), axis, totals)
        expected = np.diff(at_edges, axis=axis) / edges[1]
    assert np.abs(decode(tmp_path / "a.jpg", upright=False, size=new).rgb - expected).max() < 2


@pytest.mark.parametrize(
    ("mode", "keep", "scale"), [("L", 255, 1), ("L", 1, 1), ("I;16", 1, 1), ("1", 1, 2), ("LA", (0, 255), 1)]
)
def test_masks_exclude_every_pixel_they_touch(tmp_path, mode, keep, scale):
    Image.fromarray(QUARTERS).save(tmp_path / "a.png")
    mask = Image.new(mode, (96 * scale, 64 * scale))
    mask.paste(keep, (9 * scale, 0, *mask.size))
    mask.save(tmp_path / "m.png")
    photo = Photo("a.png", Lens("PINHOLE", 96, 64, (50, 50, 48, 32)), np.eye(4), tmp_path / "a.png", tmp_path / "m.png")
    assert load_photo(photo).mask[0].tolist() == [0] * 9 + [255] * 87
    for small in load_picture(views_of(photo)[0], 24, 16), shrink(load_photo(photo), 24, 16):
        assert small.mask[0].tolist() == [0] * 3 + [255] * 21
        assert small.rgb[:, 0, 0].tolist() == [250, 0, 0]
    Image.new("L", (64, 96)).save(tmp_path / "m.png")
    with pytest.raises(SplatworksError, match=r"m.png is 64 x 96, but its photo is 96 x 64"):
        load_photo(photo)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "avif", "heic"])
@pytest.mark.filterwarnings("ignore:.*(EXIF|Truncated)")
def test_cut_files_are_named(tmp_path, suffix):
    pillow_heif.register_heif_opener()
    path = tmp_path / f"cut.{suffix}"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)).save(path)
    data = path.read_bytes()
    for end in 0, 20, len(data) // 2:
        path.write_bytes(data[:end])
        with pytest.raises(SplatworksError, match=f"cut.{suffix} (is damaged|cannot be decoded)"):
            decode(path, upright=True)
