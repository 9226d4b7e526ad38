"""The pictures to be posed, and the scratch folder that holds the work on them."""

import hashlib
import json
import shutil
from collections.abc import Callable
from pathlib import Path

from splatworks.capture import video
from splatworks.capture.assemble import photo_folder
from splatworks.capture.limits import MAX_UNPOSED_PHOTOS
from splatworks.capture.masks import find_masks
from splatworks.capture.picture_files import list_photos, unread_pictures
from splatworks.errors import SplatworksError
from splatworks.files import atomic

_VERSION = 2  # of the scratch files and the method: raise it to have older work redone


def scratch_folder(run: Path) -> Path:
    """Where a run keeps its work on poses."""
    return run / "work" / "poses"


def gather(
    source: Path,
    run: Path,
    settings: object,
    choose_frames: Callable[[Path], list[int]],
    keep: bool,
    limit: int = MAX_UNPOSED_PHOTOS,
) -> tuple[str, Path, dict[str, Path | None]]:
    """The kind of capture, the folder of its pictures, and their masks by name. Claims the scratch folder."""
    work = scratch_folder(run)
    if source.is_dir():
        kind, folder = "photos", photo_folder(source)
        outputs = run.resolve()
        is_nested = folder.resolve() in outputs.parents  # then the run's own pictures are no input
        paths = [
            path for path in list_photos(folder, limit=limit) if not (is_nested and outputs in path.resolve().parents)
        ]
        names = [path.relative_to(folder).as_posix() for path in paths]
        if len(names) < 3:
            unread = next((f" ({name} {reason})" for name, reason in unread_pictures(folder).items()), "")
            raise SplatworksError(
                f"{folder} has {len(names)} photos{unread}, and finding poses takes at least 3. "
                "Give a folder of 20 or more JPEG, PNG, HEIC, AVIF, WebP or TIFF pictures, or a video file."
            )
        masks = find_masks(folder, names)
        claim(work, [*paths, *filter(None, masks)], [settings, names])
    elif source.exists():
        kind, folder = "video", run / "images"
        names = _frames(source, folder, work, settings, choose_frames, keep)
        masks = [None] * len(names)
    else:
        raise SplatworksError(f"{source} does not exist. Give a folder of photos or a video file.")
    return kind, folder, dict(zip(names, masks, strict=True))


def claim(work: Path, inputs: list[Path], settings: object, keep: bool = False) -> None:
    """Empty the scratch folder unless it holds work on these very inputs. With `keep`, other work is an error."""
    files = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in inputs if path.exists()]
    stamp = work / f"input-{hashlib.sha256(json.dumps([_VERSION, settings, files]).encode()).hexdigest()[:16]}"
    if not stamp.exists():
        if keep and any(work.glob("input-*")):
            raise SplatworksError(
                f"{work.parents[1]} was started differently: its frames are of another video, seed or board. "
                "Resume with the same input and options, or start again with --overwrite."
            )
        shutil.rmtree(work, ignore_errors=True)
        work.mkdir(parents=True, exist_ok=True)
        stamp.touch()


def _frames(
    source: Path, folder: Path, work: Path, settings: object, choose: Callable[[Path], list[int]], keep: bool
) -> list[str]:
    """The names of the video's chosen frames, all of which are then in `folder`."""
    next(video.read_frames(source))  # a file that is no video must not cost the earlier work
    record = work / "frames.json"
    earlier = json.loads(record.read_text()) if record.exists() else []
    claim(work, [source], settings, keep)
    if not record.exists():
        chosen = choose(source)
        for index in {*earlier, *chosen}:  # these would be another video's
            (folder / video.frame_name(index)).unlink(missing_ok=True)
        with atomic(record) as partial:
            partial.write_text(json.dumps(chosen))
    paths = {index: folder / video.frame_name(index) for index in json.loads(record.read_text())}
    video.save_frames(source, {index: path for index, path in paths.items() if not path.exists()})
    return [path.name for path in paths.values()]
