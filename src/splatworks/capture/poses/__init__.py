"""Finding the camera poses of bare photos or of a video."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from splatworks.capture import video
from splatworks.capture.assemble import image_folder
from splatworks.capture.child import run_child
from splatworks.capture.pictures import find_mask, list_photos
from splatworks.capture.poses.result import load_result
from splatworks.capture.types import Capture
from splatworks.errors import SplatworksError
from splatworks.files import atomic

__all__ = ["find_poses"]

_VERSION = 1  # of the scratch files and the method: raise it to have older work redone


def find_poses(source: Path, run: Path, *, seed: int) -> Capture:
    """Pose a folder of photos or a video, upright and centred, with points and their tracks.

    A video's frames go to `run/images`. Work is kept in `run/work/poses`, and a later call continues from it unless
    the input or the seed has changed.
    """
    work = run / "work" / "poses"
    if source.is_dir():
        kind, folder = "photos", image_folder(source) or source
        outputs = run.resolve()
        is_nested = folder.resolve() in outputs.parents  # then the run's own pictures are no input
        paths = [path for path in list_photos(folder) if not (is_nested and outputs in path.resolve().parents)]
        names = [path.relative_to(folder).as_posix() for path in paths]
        if len(names) < 3:
            raise SplatworksError(
                f"{folder} has {len(names)} photos, and finding poses takes at least 3. Give a folder of 20 or more "
                "JPEG, PNG, HEIC, AVIF, WebP or TIFF pictures, or a video file."
            )
        masks = [find_mask(folder, name) for name in names]
        _claim(work, [*paths, *filter(None, masks)], [seed, names])
    elif source.exists():
        kind, folder = "video", run / "images"
        names = _frames(source, folder, work, seed)
        masks = [None] * len(names)
    else:
        raise SplatworksError(f"{source} does not exist. Give a folder of photos or a video file.")

    result = work / "result.npz"
    if not result.exists():
        with _one_thread_per_library():
            run_child("splatworks.capture.poses.solve", "solve", source=source, folder=folder,
                      names=names, masks=masks, result=result, seed=seed % 2**31)  # fmt: skip
    return load_result(result, kind, folder, dict(zip(names, masks, strict=True)))


def _claim(work: Path, inputs: list[Path], settings: object) -> None:
    """Empty the scratch folder unless it holds work on these very inputs."""
    files = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in inputs if path.exists()]
    stamp = work / f"input-{hashlib.sha256(json.dumps([_VERSION, settings, files]).encode()).hexdigest()[:16]}"
    if not stamp.exists():
        shutil.rmtree(work, ignore_errors=True)
        work.mkdir(parents=True, exist_ok=True)
        stamp.touch()


def _frames(source: Path, folder: Path, work: Path, seed: int) -> list[str]:
    """The names of the video's chosen frames, all of which are then in `folder`."""
    next(video.read_frames(source))  # a file that is no video must not cost the earlier work
    record = work / "frames.json"
    earlier = json.loads(record.read_text()) if record.exists() else []
    _claim(work, [source], seed)
    if not record.exists():
        chosen = video.choose_frames(source)
        if len(chosen) < 3:
            raise SplatworksError(
                f"{source} has no parallax: its picture hardly moves, or has no texture to follow. "
                "Film for several seconds while walking around the subject."
            )
        for index in {*earlier, *chosen}:  # these would be another video's
            (folder / video.frame_name(index)).unlink(missing_ok=True)
        with atomic(record) as partial:
            partial.write_text(json.dumps(chosen))
    paths = {index: folder / video.frame_name(index) for index in json.loads(record.read_text())}
    video.save_frames(source, {index: path for index, path in paths.items() if not path.exists()})
    return [path.name for path in paths.values()]


@contextmanager
def _one_thread_per_library() -> Iterator[None]:
    """Children started in this block keep BLAS to one thread: they spread whole photos and pairs over the cores."""
    before = {name: os.environ.get(name) for name in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS")}
    os.environ.update(dict.fromkeys(before, "1"))
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
