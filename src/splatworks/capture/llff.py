"""Reading LLFF's `poses_bounds.npy`, whose rows belong to the pictures in order of name."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from splatworks.capture.assemble import attach_pictures, image_folder, in_range, invert_pose, settle
from splatworks.capture.lens_models import checked_lens
from splatworks.capture.limits import MAX_PHOTOS, check_count
from splatworks.capture.names import entries
from splatworks.capture.picture_files import list_photos
from splatworks.capture.types import Capture, Photo
from splatworks.capture.video import VIDEO_SUFFIXES
from splatworks.errors import SplatworksError


def read_llff(path: Path, *, need_images: bool) -> Capture:
    """Read the poses. Without pictures, cameras are named after the videos beside the file, or else numbered."""
    rows = _load(path)
    image_dir = image_folder(path.parent) or path.parent
    names = [file.relative_to(image_dir).as_posix() for file in list_photos(image_dir, nested=False)]
    if len(names) != len(rows):
        if need_images:
            raise SplatworksError(
                f"{path} has {len(rows)} poses, but {image_dir} has {len(names)} pictures. Poses go to pictures "
                "by order alone, so put exactly the posed pictures in an 'images' folder beside the file."
            )
        videos = [file.name for file in entries(path.parent) if file.suffix.lower() in VIDEO_SUFFIXES]
        stems = [Path(name).stem for name in videos] if len(videos) == len(rows) else None
        names = [f"{stem}.png" for stem in stems or (f"{number:06d}" for number in range(len(rows)))]

    photos, outcomes = [], list[Photo | str]()
    for number, (name, row) in enumerate(zip(names, rows, strict=True)):
        down, right, back, centre, (height, width, focal) = row[:15].reshape(3, 5).T
        try:
            lens = checked_lens("SIMPLE_PINHOLE", width, height, (focal, width / 2, height / 2))
        except ValueError as error:
            raise SplatworksError(f"{path}, row {number}: {error}. Export the poses again.") from None
        pose = invert_pose(np.column_stack([right, down, -back, centre]))
        photos.append(Photo(name, lens, np.eye(4)))
        outcomes.append(pose if isinstance(pose, str) else replace(photos[-1], cam_from_world=pose))

    near, far = rows[:, 15:].T
    sound = (near > 0) & (near < far) & in_range(far[:, None])
    depth_range = (float(near[sound].min()), float(far[sound].max())) if sound.any() else None
    capture = settle(Capture("llff", photos, depth_range=depth_range), outcomes, path)
    return attach_pictures(capture, image_dir, [image_dir / name for name in names]) if need_images else capture


def _load(path: Path) -> np.ndarray:
    """(N, 17) float64. Mapping the file refuses pickles, and shapes that are larger than the file."""
    try:
        rows = np.lib.format.open_memmap(path, mode="r")
    except Exception:  # a damaged header fails in many ways inside NumPy's parser
        raise SplatworksError(f"{path} is not an intact NumPy array of numbers. Export the poses again.") from None
    if rows.ndim != 2 or rows.shape[1] != 17 or rows.dtype.kind not in "fiu":
        raise SplatworksError(f"{path} holds {rows.dtype} in shape {rows.shape}, not N x 17 numbers. Give LLFF poses.")
    check_count(path, len(rows), MAX_PHOTOS, "poses")
    return np.array(rows, np.float64)
