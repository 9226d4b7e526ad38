"""Names of files and folders, as they come out of archives and from other systems."""

import unicodedata
from pathlib import Path

_STRAYS = {"__macosx", "@eadir", "$recycle.bin", "system volume information", "thumbs.db", "desktop.ini"}
_WORK = "poses", "first-frames", "trained"


def folded(name: str) -> str:
    """The same for names that differ only in case or in how accents are composed, as copies between systems do."""
    return unicodedata.normalize("NFC", name).casefold()


def is_stray(name: str) -> bool:
    """Whether a file or folder is hidden, or is something that a system leaves behind."""
    return name.startswith(".") or name.lower() in _STRAYS


def is_run(folder: Path) -> bool:
    """Whether it is the output of a job, finished or not. People put those inside their captures."""
    if (folder / "report.json").is_file() and (folder / "cameras").is_dir():
        return True
    work = folder / "work"
    return work.is_dir() and all(path.suffix == ".npz" or path.name in _WORK for path in entries(work))


def entries(folder: Path) -> list[Path]:
    """What a folder holds, sorted and without strays. Nothing if it is no folder."""
    return sorted(path for path in folder.iterdir() if not is_stray(path.name)) if folder.is_dir() else []


def child(folder: Path, name: str) -> Path:
    """`folder / name`, or what is there under another spelling of that name."""
    if (folder / name).exists():
        return folder / name
    return next((path for path in entries(folder) if folded(path.name) == folded(name)), folder / name)


def wrapped_folder(folder: Path) -> Path | None:
    """The folder's one subfolder, if it holds nothing else but runs and notes, as after unpacking an archive."""
    found = [
        path
        for path in entries(folder)
        if not (is_run(path) if path.is_dir() else path.suffix.lower() in (".txt", ".md", ".pdf", ".zip", ""))
    ]
    is_sole = len(found) == 1 and found[0].is_dir()
    return found[0] if is_sole and not folder.resolve().is_relative_to(found[0].resolve()) else None
