"""Scoring a scene against photos."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from splatworks.capture.assemble import attach_pictures, image_folder, in_object_frame
from splatworks.capture.datasets import open_dataset, split
from splatworks.capture.types import Capture
from splatworks.errors import SplatworksError, file_errors
from splatworks.kernels import devices
from splatworks.progress import log
from splatworks.runs.scenes import SceneSource, cameras_of, open_scene, run_of
from splatworks.runs.scoring import Scores, score


@file_errors()
@devices.memory_errors("Use --device cpu.")
def evaluate(
    scene: SceneSource,
    capture: str | Path,
    *,
    holdout: int | str | Sequence[str] | None = None,
    device: str = "auto",
) -> Scores:
    """PSNR and SSIM of a scene against a capture's photos.

    Args:
        scene: a scene file, a run folder or splats.
        capture: a posed data set; or the photos or video of a run, if `scene` is still in that run's folder.
        holdout: the photos to score, as for `reconstruct`. By default the data set's test split, or else all.
    """
    drawable = open_scene(scene, devices.choose(device))
    posed = in_object_frame(open_dataset(Path(capture)) or _posed_by_run(scene, Path(capture)), Path(capture))
    _, photos = split(posed, holdout)
    if not photos:
        photos = posed.photos
        log.info("Scoring all %d photos, whether they were trained on or not. --holdout picks some.", len(photos))
    if scores := score(drawable, photos):
        return scores
    raise SplatworksError(f"The masks of {capture} are all black, so nothing can be scored. White marks what counts.")


def _posed_by_run(scene: SceneSource, source: Path) -> Capture:
    run, cameras = run_of(scene), cameras_of(scene)
    if run is None or cameras is None:
        raise SplatworksError(
            f"{source} has no camera poses. Give a posed data set, or leave the scene in its run folder, "
            "whose cameras are then used."
        )
    posed = attach_pictures(cameras, (image_folder(source) or source) if source.is_dir() else run.path / "images")
    return replace(posed, photos=[replace(photo, upright=True) for photo in posed.photos])
