"""Scoring a scene against photos."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from splatworks.capture.assemble import attach_pictures, in_object_frame, photo_folder
from splatworks.capture.datasets import open_dataset, split
from splatworks.capture.picture_files import without_suffix
from splatworks.capture.types import Capture, Photo
from splatworks.errors import SplatworksError, file_errors
from splatworks.kernels import devices
from splatworks.kernels.backend import Backend
from splatworks.progress import log
from splatworks.runs.lpips import load_lpips
from splatworks.runs.photos import tell_left_out
from splatworks.runs.pictures import picture_paths
from splatworks.runs.scenes import SceneSource, cameras_of, open_scene, run_of
from splatworks.runs.scoring import Scores, score
from splatworks.runs.settings import Frames
from splatworks.runs.sources import stream_file

if TYPE_CHECKING:
    from splatworks.capture.rig import Offsets
    from splatworks.runs.stream_scoring import StreamScores


@file_errors()
@devices.memory_errors("Use --device cpu.")
def evaluate(
    scene: SceneSource,
    capture: str | Path,
    *,
    holdout: int | str | Sequence[str] | None = None,
    frames: Frames = None,
    offsets: "Offsets" = None,
    lpips: bool | str = False,
    device: str = "auto",
) -> Scores:
    """PSNR, SSIM and perhaps LPIPS of a scene against a capture's photos, or of a stream against its cameras' footage.

    Args:
        scene: a scene or stream file, a run folder or splats.
        capture: a posed data set; or the photos or video of a run, if `scene` is still in that run's folder.
        holdout: the photos to score, as for `reconstruct`. By default the data set's test split, or else all.
        frames: for a stream, "A:B:STEP". By default all.
        offsets: for a stream, as for `stream`. By default those of its run.
        lpips: True for LPIPS on VGG as its authors define it, or "3dgs" for the number that the code of 3DGS gives.
            It needs the extra `splatworks[lpips]`.
    """
    backend = devices.choose(device)
    if path := stream_file(scene):
        return _evaluate_stream(path, Path(capture), holdout, frames, offsets, backend, lpips)
    if frames is not None or offsets is not None:
        raise SplatworksError("--frames and --offsets are for streams. Leave them out, or give a .gsv file.")
    drawable = open_scene(scene, backend)
    posed = in_object_frame(open_dataset(Path(capture)) or _posed_by_run(scene, Path(capture)), Path(capture))
    photos = _within_own_masks(scene, _to_score(posed, holdout))
    if scores := score(drawable, photos, lpips=load_lpips(lpips, backend.device)):
        return scores
    raise SplatworksError(f"The masks of {capture} are all black, so nothing can be scored. White marks what counts.")


def _to_score(posed: Capture, holdout: int | str | Sequence[str] | None) -> list[Photo]:
    tell_left_out(posed.left_out)
    if photos := split(posed, holdout)[1]:
        return photos
    if holdout is not None and str(holdout).strip() != "0":
        raise SplatworksError(f"No photo that --holdout {holdout} names can be scored. Choose others.")
    log.info("Scoring all %d photos, whether they were trained on or not. --holdout picks some.", len(posed.photos))
    return posed.photos


def _within_own_masks(scene: SceneSource, photos: list[Photo]) -> list[Photo]:
    """A scan's scene is the object alone, so the rest of each photo must not count."""
    run = run_of(scene)
    if not (run and run.is_scan and (cameras := cameras_of(scene))):
        return photos
    log.info("Scoring only the pixels of the masks in %s.", run.masks)
    stems = (without_suffix(photo.name) for photo in cameras.photos)
    masks = {
        stem: path for stem, path in zip(stems, picture_paths(cameras.photos, run.masks), strict=True) if path.exists()
    }
    return [replace(photo, mask_path=masks.get(without_suffix(photo.name), photo.mask_path)) for photo in photos]


def _evaluate_stream(
    path: Path,
    source: Path,
    holdout: int | str | Sequence[str] | None,
    frames: Frames,
    offsets: "Offsets",
    backend: Backend,
    lpips: bool | str,
) -> "StreamScores":
    from splatworks.capture.rig import calibration, open_rig
    from splatworks.runs.stream_scoring import score_stream
    from splatworks.runs.streams import open_checked

    (stream, numbers), run = open_checked(path, frames), run_of(path)
    if offsets is None and run and run.report.exists():
        offsets = run.read_report()["settings"].get("offsets")
    rig = open_rig(source, offsets=offsets, fps=stream.fps)
    if (posed := calibration(rig) or (calibration(rig, run.cameras) if run else None)) is None:
        raise SplatworksError(
            f"{source} has no calibration. Add one, or leave {path.name} in its run folder, which has the cameras."
        )
    return score_stream(
        stream, numbers, rig, _to_score(posed, holdout), backend, lpips=load_lpips(lpips, backend.device)
    )


def _posed_by_run(scene: SceneSource, source: Path) -> Capture:
    run, cameras = run_of(scene), cameras_of(scene)
    if run is None or cameras is None:
        raise SplatworksError(
            f"{source} has no camera poses. Give a posed data set, or leave the scene in its run folder, "
            "whose cameras are then used."
        )
    # The run's own reasons tell which photos its --holdout counted.
    left_out = run.read_report().get("capture", {}).get("left_out", {}) if run.report.exists() else {}
    folder = photo_folder(source) if source.is_dir() else run.path / "images"
    return attach_pictures(replace(cameras, left_out=left_out), folder)
