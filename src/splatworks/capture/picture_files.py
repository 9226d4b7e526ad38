"""Finding picture files and decoding them."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

from splatworks.capture.limits import MAX_PHOTOS, MAX_PIXELS, MAX_SIDE, check_count
from splatworks.capture.names import is_run, is_stray
from splatworks.capture.profiles import DAMAGE, to_srgb
from splatworks.capture.resample import area_resize
from splatworks.capture.types import MISSING, UNSUPPORTED, Picture
from splatworks.errors import SplatworksError

PHOTO_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".heic", ".heif", ".hif", ".avif", ".webp", ".tif", ".tiff", ".bmp"}
)
NOT_PHOTO_FOLDERS = re.compile(r"(.*[_-])?masks?(_\d+)?", re.IGNORECASE)

_FORMATS = ("PNG", "JPEG", "WEBP", "TIFF", "AVIF", "BMP")  # of Pillow's many, some of which run other programs
UNREAD_FILES = re.compile(
    r".*\.(dng|cr[23w]|nef|nrw|arw|raf|orf|rw2|pef|srw|3fr|iiq|gpr|insp|exr|hdr|jxl|jp2|gif|psd|tga|p[pgn]m|mp4|mov)",
    re.IGNORECASE | re.DOTALL,
)
_ORIENTATION, _BITS_PER_SAMPLE = 274, 258
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

if Image.MAX_IMAGE_PIXELS:  # Pillow's own limit is lower than a phone's largest photos
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


class UnreadablePicture(SplatworksError):
    """A picture file that cannot be decoded. `reason` says why, without the file's name."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path} {reason}. Replace it with an intact JPEG, PNG, HEIC, AVIF, WebP or TIFF picture.")
        self.reason = reason


def list_photos(folder: Path, *, nested: bool = True, limit: int = MAX_PHOTOS) -> list[Path]:
    """The picture files in a folder, sorted by relative path. Hidden files, masks and runs are passed over."""
    found: list[Path] = []
    for here, names in _walk(folder, nested):
        names = [name for name in names if without_suffix(name) != name]
        check_count(
            folder, len(found) + len(names), limit, "pictures", "Give a folder with one capture, or a part of it"
        )
        found += [here / name for name in names]
    return sorted(found, key=Path.as_posix)


def unread_pictures(folder: Path) -> dict[str, str]:
    """The reason, by relative path, for each raw photo, clip or the like that has no namesake that can be read."""
    found = []
    for here, names in _walk(folder, nested=True):
        stems = set(map(without_suffix, names))
        found += [
            here / name for name in names if UNREAD_FILES.fullmatch(name) and name.rpartition(".")[0] not in stems
        ]
    return {path.relative_to(folder).as_posix(): UNSUPPORTED for path in sorted(found)}


def _walk(folder: Path, nested: bool) -> Iterator[tuple[Path, list[str]]]:
    """Each folder that may hold photos, with the names of its files."""
    visited = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        here = Path(parent)
        if (real := here.resolve()) in visited:  # links may form a loop
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(
            n for n in folders if nested and not (is_stray(n) or NOT_PHOTO_FOLDERS.fullmatch(n) or is_run(here / n))
        )
        yield here, [name for name in files if not is_stray(name)]


def without_suffix(name: str) -> str:
    """The name without its picture suffix. Any other ending stays, as in `frame_0.5`."""
    stem, dot, ending = name.rpartition(".")
    return stem if dot + ending.lower() in PHOTO_SUFFIXES else name


def same_shape(size: tuple[int, int], other: tuple[int, int]) -> bool:
    """Whether one (width, height) is the other scaled, with each side of the smaller rounded either way."""
    (w, h), (big_w, big_h) = sorted([size, other])
    return abs(w * big_h - h * big_w) < big_w + big_h


def picture_size(path: Path, *, upright: bool) -> tuple[int, int]:
    """The (width, height) that `decode` gives, from the file's header alone."""
    with _open(path) as image:
        return (image.height, image.width) if _turn(image, upright) >= 5 else image.size


def fitting_grid(path: Path, stated: tuple[int, int], *, upright: bool) -> tuple[tuple[int, int], bool]:
    """The picture's (width, height) and `upright` for a camera of the `stated` size.

    Poses refer to the stored pixels, unless they are known to be `upright` or only the turned picture has their shape.
    """
    for turned in (True,) if upright else (False, True):
        if same_shape(size := picture_size(path, upright=turned), stated):
            return size, turned
    raise SplatworksError(
        f"{path} is {size[0]} x {size[1]}, but its camera is {stated[0]} x {stated[1]}, another shape. "
        "Use the pictures that the poses were made from, not cropped or turned copies."
    )


def bit_depth(path: Path) -> int:
    """The bits of each channel, as far as the file's header tells."""
    with _open(path) as image:
        if isinstance(image, PngImagePlugin.PngImageFile):
            return 16 if ";16" in str(image.tile[0].args) else 8
        return image.info.get("bit_depth") or _tiff_bits(image, 8)


def decode(path: Path, *, upright: bool, size: tuple[int, int] | None = None) -> Picture:
    """A file's pixels in sRGB, as stored or turned `upright` by its tag, and area-averaged to (width, height)."""
    with _open(path) as file:
        turn = _turn(file, upright)
        if size and file.format in ("JPEG", "MPO"):
            _draft(file, size[::-1] if turn >= 5 else size)
        image = _eight_bit(file)
        mode = "CMYK" if image.mode == "CMYK" else "L" if image.mode in ("1", "L", "LA") else "RGB"
        convert = to_srgb(file, mode)
        if image.has_transparency_data:
            image = image.convert("RGBA")
            if convert:
                image = Image.merge("RGBA", [*convert(image.convert(mode)).split(), image.getchannel("A")])
            image, convert = image.convert("RGBa"), None
        elif convert and mode != "RGB":
            image, convert = convert(image.convert(mode)), None
        elif image.mode != "RGB":
            image = image.convert("RGB")
        planes = _planes(image.transpose(_TURNS[turn]) if turn in _TURNS else image)
    if len(planes) == 4 and planes[3].min() == 255:
        planes = planes[:3]
    if size:
        planes = area_resize(planes, *size)
    if convert:  # most phones' photos, which are converted far sooner once they are small
        planes = _planes(convert(Image.merge("RGB", [Image.fromarray(plane) for plane in planes])))
    return Picture(planes[:3], planes[3] if len(planes) == 4 else None)


def decode_mask(path: Path, photo_size: tuple[int, int], *, upright: bool) -> np.ndarray:
    """A mask at its own size, (H, W) uint8: 0 where the file is black or transparent, otherwise 255."""
    try:
        with _open(path) as file:
            turn, noise = _turn(file, upright), 127 if file.format == "JPEG" else 0
            # Deep masks hold labels such as 1, which scaling to 8 bits would make black.
            image = Image.fromarray(np.asarray(file) > 0) if file.mode[0] in "IF" else file
            image = image.convert("RGBA").convert("RGBa") if image.has_transparency_data else image.convert("RGB")
            planes = _planes(image.transpose(_TURNS[turn]) if turn in _TURNS else image)
    except UnreadablePicture as error:
        error.reason = f"has a mask that {error.reason}"
        raise
    level = planes[:3].max(axis=0)
    if len(planes) == 4 and planes[3].min() < 255 and not level.any():  # a shape drawn in the alpha channel alone
        level = planes[3]
    height, width = level.shape
    if not same_shape((width, height), photo_size):
        raise SplatworksError(
            f"{path} is {width} x {height}, but its photo is {photo_size[0]} x {photo_size[1]}. "
            "Make the mask again in the photo's shape."
        )
    return (level > noise) * np.uint8(255)


@contextmanager
def _open(path: Path) -> Iterator[Image.Image]:
    """Open a picture lazily. Whatever a decoder raises in the block becomes UnreadablePicture."""
    too_large = f"has more than {MAX_PIXELS // 10**6} megapixels or {MAX_SIDE:,} pixels a side, which is the limit"
    try:
        with path.open("rb") as file:
            if UNREAD_FILES.fullmatch(path.name):  # many raw files would pass for a TIFF of their thumbnail
                raise UnreadablePicture(path, UNSUPPORTED)
            formats: tuple[str, ...] = _FORMATS
            header = file.read(12)
            if header[4:8] == b"ftyp" and header[8:11] != b"avi":
                import pillow_heif

                pillow_heif.register_heif_opener()
                formats = ("HEIF", "AVIF")
            with Image.open(file, formats=formats) as image:
                if image.width * image.height > MAX_PIXELS or max(image.size) > MAX_SIDE:
                    raise UnreadablePicture(path, too_large)
                yield image
    except Image.DecompressionBombError:
        raise UnreadablePicture(path, too_large) from None
    except FileNotFoundError:
        raise UnreadablePicture(path, MISSING) from None
    except Image.UnidentifiedImageError:
        raise UnreadablePicture(path, "is damaged, or not in a supported picture format") from None
    except DAMAGE as error:
        raise UnreadablePicture(path, f"cannot be decoded ({str(error).strip()})") from None


def _turn(image: Image.Image, upright: bool) -> int:
    """The EXIF orientation code that takes the decoder's pixels to the wanted ones."""
    try:
        # The base method, because PNG's own decodes the whole picture in search of a late tag.
        code = image.info.get("original_orientation") or Image.Image.getexif(image).get(_ORIENTATION)
    except DAMAGE:  # damaged metadata leaves the pixels usable
        code = None
    if code not in _TURNS:
        return 1
    if image.format in ("HEIF", "TIFF"):  # these decoders have turned it upright already
        return 1 if upright else {6: 8, 8: 6}.get(code, code)
    return code if upright else 1


def _draft(image: Image.Image, size: tuple[int, int]) -> None:
    """Have a JPEG decode at a fraction of its size, if that neither shifts the grid nor blurs the next average."""
    for factor in 8, 4, 2:
        if all(old % factor == 0 and (old == factor * new or old >= 2 * factor * new)
               for old, new in zip(image.size, size, strict=True)):  # fmt: skip
            image.draft(None, (image.width // factor, image.height // factor))
            return


def _eight_bit(image: Image.Image) -> Image.Image:
    """Deep grey as 8-bit grey, where Pillow would clip it at 255. Anything else as it is."""
    if image.mode[0] not in "IF":
        return image
    white = 1.0 if image.mode == "F" else 2.0 ** _tiff_bits(image, 16) - 1
    levels = np.nan_to_num(np.asarray(image, np.float32) * (255 / white))
    if image.mode == "F" and np.mean(levels > 256) > 0.5:
        raise ValueError("most of its floating-point values are above 1, which is white")
    return Image.fromarray((levels.clip(0, 255) + 0.5).astype(np.uint8))


def _tiff_bits(image: Image.Image, default: int) -> int:
    return getattr(image, "tag_v2", {}).get(_BITS_PER_SAMPLE, (default,))[0]


def _planes(image: Image.Image) -> np.ndarray:
    return np.stack([np.asarray(band) for band in image.split()])
