"""The run folder beside a steady video."""

import re
import shutil
from pathlib import Path

from splatworks.files import atomic
from splatworks.runs.folder import RunFolder

_WORK_FILE = re.compile(r"(shot|bars|window|scene|training|part)-[0-9]{6,}\.\w+")
_SCENE_FILE = re.compile(r"[0-9]{6,}\.ply")


class SteadyFolder(RunFolder):
    """Work files are named by a kind and by their first frame, counted among those chosen."""

    @property
    def comparison(self) -> Path:
        return self.path / "comparison.mp4"

    @property
    def journals(self) -> Path:
        """A folder with the poses of unfinished shots."""
        return self.work / "following"

    @property
    def is_unfinished(self) -> bool:
        return self.start.is_file()

    def work_file(self, kind: str, frame: int, suffix: str = ".npz") -> Path:
        return self.work / f"{kind}-{frame:06d}{suffix}"

    def drop_checkpoints(self) -> None:
        shutil.rmtree(self.journals, ignore_errors=True)
        for file in self.work.glob("*"):
            if _WORK_FILE.fullmatch(file.name):
                file.unlink()

    def publish_scenes(self, first_frame: int) -> int:
        """Replace an earlier run's scenes by this one's, named by their frames in the file. Returns their number."""
        for file in self.scenes.glob("*.ply"):
            if _SCENE_FILE.fullmatch(file.name):
                file.unlink()
        scenes = sorted(self.work.glob("scene-*.ply"))
        for scene in scenes:
            with atomic(self.scenes / f"{first_frame + int(scene.stem.partition('-')[2]):06d}.ply") as partial:
                shutil.copyfile(scene, partial)
        return len(scenes)
