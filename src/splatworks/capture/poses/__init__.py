"""Finding the camera poses of bare photos or of a video."""

from pathlib import Path

from splatworks.capture import video
from splatworks.capture.child import run_child
from splatworks.capture.poses.inputs import gather, scratch_folder
from splatworks.capture.poses.result import load_result
from splatworks.capture.types import Capture
from splatworks.errors import SplatworksError

__all__ = ["find_poses"]


def find_poses(source: Path, run: Path, *, seed: int, keep: bool = False) -> Capture:
    """Pose a folder of photos or a video, upright and centred, with points and their tracks.

    A video's frames go to `run/images`. Work is kept in `run/work/poses`, and a later call continues from it unless
    the input or the seed has changed. With `keep`, another video's frames are not replaced.
    """
    kind, folder, masks = gather(source, run, seed, _choose_frames, keep)
    result = scratch_folder(run) / "result.npz"
    if not result.exists():
        run_child("splatworks.capture.poses.solve", "solve", source=source, folder=folder,
                  names=list(masks), masks=list(masks.values()), result=result, seed=seed % 2**31)  # fmt: skip
    return load_result(result, kind, folder, masks)


def _choose_frames(source: Path) -> list[int]:
    chosen = video.choose_frames(source)
    if len(chosen) < 3:
        raise SplatworksError(
            f"{source} has no parallax: its picture hardly moves, or has no texture to follow. "
            "Film for several seconds while walking around the subject."
        )
    return chosen
