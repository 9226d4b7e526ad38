"""The most that a file may ask of a reader. docs/splat-formats.md states these."""

from pathlib import Path

from splatworks.errors import SplatworksError

MAX_SPLATS = 100_000_000
FREE_SPLATS = 1_000_000  # past these, a file must have a byte for each splat; real ones have eight or more
MAX_ANCHORS = 50_000_000  # of a .sags file, and also the rows of its grid
MAX_PLY_HEADER_BYTES = 1 << 20
MAX_NOTES_BYTES = 16 << 20  # of a meta.json or the extensions of a .spz file
MAX_GLTF_BYTES = 2 << 30  # of the JSON, which may hold the buffers as text
MAX_GLTF_PARTS = 10_000  # primitives, counted once for each node that shows them
MAX_PALETTE = 262_144  # entries of a SOG palette
SPARE_PIXELS = 1 << 20  # a SOG picture may have these, and two for each splat


def check_count(path: Path, count: int, stored_bytes: int | None = None) -> None:
    """Refuse too many splats, before anything is unpacked. A compressed file also gives its size."""
    if count > MAX_SPLATS:
        raise SplatworksError(
            f"{path} has {count:,} splats, and the limit is {MAX_SPLATS:,}. Split or thin out the scene."
        )
    if stored_bytes is not None and count > max(FREE_SPLATS, stored_bytes):
        raise SplatworksError(
            f"{path} would unpack {count:,} splats from only {stored_bytes:,} bytes, and past {FREE_SPLATS:,} splats "
            "the limit is one for each byte. If the scene is real, store it as a PLY."
        )
