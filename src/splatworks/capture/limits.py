"""The most that a capture may hold. docs/limits.md lists them all."""

from pathlib import Path

from splatworks.errors import SplatworksError

MAX_PIXELS = 210_000_000  # of a picture or a camera; phones reach 200 million
MAX_SIDE = 32_766  # pixels; the most that OpenCV remaps
MAX_PHOTOS = 50_000  # and cameras, in a data set
MAX_UNPOSED_PHOTOS = 10_000
MAX_TURNTABLE_PHOTOS = 3_000
MAX_TURNTABLE_VIEWS = 800  # of those, the ones whose poses are fitted together
MAX_RIG_CAMERAS = 1_000
MAX_FOLDER_FRAMES = 200_000
MAX_POINTS = 50_000_000
MAX_COORDINATE = 1e12  # the Earth's radius in millimetres is under 1e10
MAX_JSON_BYTES = 100_000_000
MAX_MODEL_BYTES = 4_000_000_000  # of one file of a COLMAP model
MAX_LINE = 20_000_000  # characters; a line may hold all of a photo's keypoints


def check_count(where: Path, count: int, limit: int, things: str, remedy: str = "Divide the capture") -> None:
    if count > limit:
        raise SplatworksError(f"{where} has more than {limit:,} {things}, which is the limit. {remedy}.")


def check_bytes(path: Path, limit: int) -> None:
    check_count(path, path.stat().st_size, limit, "bytes", "Check that it is the right file, or divide the capture")
