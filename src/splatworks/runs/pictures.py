"""Writing a picture for each photo."""

from collections import Counter, deque
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from splatworks import progress
from splatworks.capture.names import folded
from splatworks.capture.picture_files import without_suffix
from splatworks.capture.types import Photo
from splatworks.files import atomic
from splatworks.runs.scenes import to_bytes


def picture_paths(photos: Sequence[Photo], folder: Path) -> list[Path]:
    """By stem; where stems repeat, with the photos' folders; and where that is not enough, with their suffixes too."""
    stems = [without_suffix(photo.name) for photo in photos]
    for names in [stem.rpartition("/")[2] for stem in stems], stems:
        if max(Counter(folded(name) for name in names).values()) == 1:
            return [folder / f"{name}.png" for name in names]
    return [folder / f"{photo.name}.png" for photo in photos]


def write_pictures(title: str, pictures: Iterable[np.ndarray], files: Sequence[Path]) -> None:
    """`pictures` are (H, W, 3) or (H, W), from 0 to 1."""

    def save(picture: np.ndarray, file: Path) -> None:
        with atomic(file) as partial:
            Image.fromarray(to_bytes(picture)).save(partial, compress_level=1)

    # Compressing a picture takes longer than drawing it, so several are compressed at once.
    workers = min(torch.get_num_threads(), 8)
    pending: deque[Future[None]] = deque()
    with progress.task(title, len(files)) as update, ThreadPoolExecutor(workers) as pool:
        for done, (picture, file) in enumerate(zip(pictures, files, strict=True)):
            pending.append(pool.submit(save, picture, file))
            if len(pending) > workers:
                pending.popleft().result()
            update(done)
        for future in pending:
            future.result()
