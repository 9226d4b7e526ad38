"""Mask files that come with a capture, which a scan must neither mistake nor overwrite."""

import re
from dataclasses import replace

import numpy as np

from splatworks.capture.picture_files import decode_mask
from splatworks.capture.types import Capture
from splatworks.errors import SplatworksError
from splatworks.jobs.scan.sampling import some
from splatworks.progress import log
from splatworks.runs.folder import RunFolder

_SAMPLES = 8
_MOST_OF_RIM = 0.6  # that is black in a mask of the object, which may reach the picture's edge


def check_masks_stay_apart(capture: Capture, run: RunFolder) -> None:
    if capture.kind == "video":
        return
    output = run.path.resolve()
    folders = {p.path.resolve().parents[p.name.count("/")] for p in capture.photos if p.path}
    folders |= {folder.parent for folder in folders if re.fullmatch(r"images(_\d+)?", folder.name, re.IGNORECASE)}
    if output in folders or any(
        p.mask_path and p.mask_path.resolve().is_relative_to(output / run.masks.name) for p in capture.photos
    ):
        raise SplatworksError(
            f"The masks and cameras in {run.path} would replace or pass for those of the photos. Choose another output."
        )


def without_object_masks(capture: Capture) -> Capture:
    """The capture less its masks, if they black out all around the object.

    Ignoring those pixels would leave nothing to say that the space there is empty.
    """
    masked = [(photo, photo.mask_path) for photo in capture.photos if photo.mask_path]
    if not masked:
        return capture
    black = []
    for photo, path in some(masked, _SAMPLES):
        mask = decode_mask(path, (photo.lens.width, photo.lens.height), upright=photo.upright)
        black.append(np.mean(np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]]) == 0))
    if np.median(black) < _MOST_OF_RIM:
        return capture
    log.warning("The masks in %s outline the object, which a scan finds by itself. Training ignores them.", path.parent)
    return replace(capture, photos=[replace(photo, mask_path=None) for photo in capture.photos])
