"""Finding picture files and decoding them."""

import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from splatworks.capture.resample import area_resize
from splatworks.capture.types import Picture
from splatworks.errors import SplatworksError

PHOTO_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".heic", ".heif", ".hif", ".avif", ".webp", ".tif", ".tiff"})
MAX_PIXELS = 160_000_000

_FORMATS = ("PNG", "JPEG", "WEBP", "TIFF", "AVIF")  # of Pillow's many, some of which run other programs
_NOT_PHOTO_FOLDERS = re.compile(r"(.*[_-])?masks?(_\d+)?|__MACOSX|@eaDir", re.IGNORECASE)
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


class UnreadablePicture(SplatworksError):
    """A picture file that cannot be decoded. `reason` says why, without the file's name."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path} {reason}. Replace it with an intact JPEG, PNG, HEIC, AVIF, WebP or TIFF picture.")
        self.reason = reason


def list_photos(folder: Path, *, nested: bool = True) -> list[Path]:
    """The picture files in a folder, sorted by relative path. Hidden files and folders of masks are passed over."""
    found, visited = [], set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        here = Path(parent)
        if (real := here.resolve()) in visited:  # links may form a loop
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(n for n in folders if nested and n[0] != "." and not _NOT_PHOTO_FOLDERS.fullmatch(n))
        found += [here / name for name in files if name[0] != "." and without_suffix(name) != name]
    return sorted(found, key=Path.as_posix)


def without_suffix(name: str) -> str:
    """The name without its picture suffix. Any other ending stays, as in `frame_0.5`."""
    stem, dot, ending = name.rpartition(".")
    return stem if dot + ending.lower() in PHOTO_SUFFIXES else name


def find_mask(image_dir: Path, name: str) -> Path | None:
    """The mask of the photo `image_dir / name`, from a `masks` folder inside `image_dir` or beside `images`."""
    folders = [image_dir / "masks"]
    if "/" in name and name.partition("/")[0].lower() == "images":
        name = name.partition("/")[2]
    elif match := re.fullmatch(r"images(_\d+)?", image_dir.absolute().name, re.IGNORECASE):
        folders += [image_dir.absolute().with_name(f"masks{ending}") for ending in {match[1] or "": 0, "": 0}]
    for folder in filter(Path.is_dir, folders):
        for candidate in f"{name}.png", f"{without_suffix(name)}.png", name:
            if (folder / candidate).is_file():
                return folder / candidate
    return None


def same_shape(size: tuple[int, int], other: tuple[int, int]) -> bool:
    """Whether one (width, height) is the other scaled, with each side of the smaller rounded either way."""
    (w, h), (big_w, big_h) = sorted([size, other])
    return abs(w * big_h - h * big_w) < big_w + big_h


def picture_size(path: Path, *, upright: bool) -> tuple[int, int]:
    """The (width, height) that `decode` gives, from the file's header alone."""
    with _open(path) as image:
        return (image.height, image.width) if _turn(image, upright) >= 5 else image.size


def decode(path: Path, *, upright: bool, size: tuple[int, int] | None = None) -> Picture:
    """A file's pixels, as stored or turned `upright` by its orientation tag, and area-averaged to (width, height)."""
    with _open(path) as file:
        turn = _turn(file, upright)
        if size and file.format in ("JPEG", "MPO"):
            _draft(file, size[::-1] if turn >= 5 else size)
        image = _eight_bit(file)
        if turn in _TURNS:
            image = image.transpose(_TURNS[turn])
        planes = np.stack([np.asarray(band) for band in image.split()])
    if len(planes) == 4 and planes[3].min() == 255:
        planes = planes[:3]
    if size:
        planes = area_resize(planes, *size)
    return Picture(planes[:3], planes[3] if len(planes) == 4 else None)


def decode_mask(path: Path, photo_size: tuple[int, int], *, upright: bool) -> np.ndarray:
    """A mask at its own size, (H, W) uint8: 0 where the file is black or transparent, otherwise 255."""
    picture = decode(path, upright=upright)
    level = picture.rgb.max(axis=0)
    if picture.alpha is not None and not level.any():  # a shape drawn in the alpha channel alone
        level = picture.alpha
    height, width = level.shape
    if not same_shape((width, height), photo_size):
        raise SplatworksError(
            f"{path} is {width} x {height}, but its photo is {photo_size[0]} x {photo_size[1]}. "
            "Make the mask again in the photo's shape."
        )
    noise = 127 if path.suffix.lower() in (".jpg", ".jpeg") else 0
    return (level > noise) * np.uint8(255)


@contextmanager
def _open(path: Path) -> Iterator[Image.Image]:
    """Open a picture lazily. Whatever a decoder raises in the block becomes UnreadablePicture."""
    too_large = f"has more than {MAX_PIXELS // 10**6} megapixels, which is the limit"
    try:
        with path.open("rb") as file:
            formats: tuple[str, ...] = _FORMATS
            header = file.read(12)
            if header[4:8] == b"ftyp" and header[8:11] != b"avi":
                import pillow_heif

                pillow_heif.register_heif_opener()
                formats = ("HEIF", "AVIF")
            with Image.open(file, formats=formats) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise UnreadablePicture(path, too_large)
                yield image
    except Image.DecompressionBombError:
        raise UnreadablePicture(path, too_large) from None
    except FileNotFoundError:
        raise UnreadablePicture(path, "is missing") from None
    except Image.UnidentifiedImageError:
        raise UnreadablePicture(path, "is damaged, or not in a supported picture format") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, struct.error) as error:
        raise UnreadablePicture(path, f"cannot be decoded ({str(error).strip()})") from None


def _turn(image: Image.Image, upright: bool) -> int:
    """The EXIF orientation code that takes the decoder's pixels to the wanted ones."""
    try:
        # The base method, because PNG's own decodes the whole picture in search of a late tag.
        code = image.info.get("original_orientation") or Image.Image.getexif(image).get(_ORIENTATION)
    except (OSError, ValueError, SyntaxError, struct.error):  # damaged metadata leaves the pixels usable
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
    """The picture as RGB, or as RGBa with premultiplied alpha."""
    if image.mode[0] in "IF":  # deep grey, which Pillow would clip at 255
        bits = getattr(image, "tag_v2", {}).get(_BITS_PER_SAMPLE, (16,))[0]
        white = 1.0 if image.mode == "F" else 2.0**bits - 1
        levels = np.nan_to_num(np.asarray(image, np.float32) * (255 / white))
        image = Image.fromarray((levels.clip(0, 255) + 0.5).astype(np.uint8))
    if image.has_transparency_data:
        return image if image.mode == "RGBa" else image.convert("RGBA").convert("RGBa")
    return image if image.mode == "RGB" else image.convert("RGB")
