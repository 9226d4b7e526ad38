"""Finding the mask file of each photo."""

import re
from collections.abc import Sequence
from pathlib import Path

from splatworks.capture.names import child, folded
from splatworks.capture.picture_files import list_photos, without_suffix
from splatworks.progress import log


def find_masks(image_dir: Path, names: Sequence[str]) -> list[Path | None]:
    """For each photo `image_dir / name`, its mask in a `masks` folder inside `image_dir` or beside `images`."""
    folders, beside = [child(image_dir, "masks")], image_dir.absolute()
    if match := re.fullmatch(r"images(_\d+)?", beside.name, re.IGNORECASE):
        folders += [child(beside.parent, f"masks{ending}") for ending in dict.fromkeys([match[1] or "", ""])]
    found: list[Path | None] = [None] * len(names)
    listed = {folder: files for folder in folders if (files := list_photos(folder))}
    for folder, files in listed.items():
        exact = {file.relative_to(folder).as_posix(): file for file in files}
        by_stem = {without_suffix(folded(name)): file for name, file in exact.items()}
        found = [mask or _mask_of(name, exact, by_stem) for mask, name in zip(found, names, strict=True)]
    if listed and names and not any(found):
        example = f"{without_suffix(names[0])}.png"
        log.warning("No mask in %s has a photo's name, such as %s, so none is used.", next(iter(listed)), example)
    return found


def _mask_of(name: str, exact: dict[str, Path], by_stem: dict[str, Path]) -> Path | None:
    name = re.sub(r"(?i)^images/", "", name)
    stem = without_suffix(name)
    candidates = [exact.get(f"{name}.png"), exact.get(f"{stem}.png"), exact.get(name)]
    return next(filter(None, [*candidates, by_stem.get(folded(name)), by_stem.get(folded(stem))]), None)
