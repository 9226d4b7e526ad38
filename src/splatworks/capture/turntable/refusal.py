"""The error for a capture that is not a turntable's."""

from pathlib import Path

from splatworks.errors import SplatworksError

CAMERA_MOVES = "the whole picture changes from photo to photo, as when the camera moves"


def nothing_turns(source: Path, cause: str) -> SplatworksError:
    """`cause` completes the sentence."""
    return SplatworksError(
        f"Nothing turns in {source}: {cause}. A scan takes an object that turns before a camera that stays put. "
        "For a still scene and a moving camera, use `splatworks reconstruct`."
    )
