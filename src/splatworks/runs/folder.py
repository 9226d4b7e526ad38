"""A run's folder."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from splatworks.errors import SplatworksError


@dataclass(frozen=True)
class RunFolder:
    """Where a run's files are. `start` exists from the beginning of training until the reports are written."""

    path: Path

    @property
    def scene(self) -> Path:
        return self.path / "scene.ply"

    @property
    def compact_scene(self) -> Path:
        return self.path / "scene.sags"

    @property
    def own_scene(self) -> Path:
        """The file of the model that was trained."""
        return self.compact_scene if self.compact_scene.exists() else self.scene

    @property
    def mesh(self) -> Path:
        return self.path / "mesh.ply"

    @property
    def textured_mesh(self) -> Path:
        return self.path / "mesh.glb"

    @property
    def background(self) -> Path:
        return self.path / "background.ply"

    @property
    def video(self) -> Path:
        return self.path / "video.gsv"

    @property
    def is_unfinished(self) -> bool:
        return self.checkpoint.is_file() or (self.start.is_file() and self.video.is_file())

    @property
    def masks(self) -> Path:
        return self.path / "masks"

    @property
    def paths(self) -> Path:
        return self.path / "path.npz"

    @property
    def scenes(self) -> Path:
        return self.path / "scenes"

    @property
    def cameras(self) -> Path:
        return self.path / "cameras"

    @property
    def report(self) -> Path:
        return self.path / "report.json"

    @property
    def work(self) -> Path:
        return self.path / "work"

    @property
    def start(self) -> Path:
        return self.work / "start.npz"

    @property
    def checkpoint(self) -> Path:
        return self.work / "checkpoint.npz"

    @property
    def export_checkpoint(self) -> Path:
        return self.work / "export.npz"

    @property
    def trained(self) -> Path:
        """A folder with a finished scan's start and last checkpoint, from which it can be meshed again."""
        return self.work / "trained"

    @property
    def has_started(self) -> bool:
        return self.start.exists() or self.report.exists()

    @property
    def is_scan(self) -> bool:
        return (
            self.textured_mesh.exists()
            and self.masks.is_dir()
            and self.report.exists()
            and self.read_report()["job"] == "scan"
        )

    def drop_scan(self) -> None:
        """Remove an overwritten scan's own files, which would pass for this run's."""
        if self.is_scan:
            for file in *self.masks.rglob("*.png"), self.mesh, self.textured_mesh, self.background:
                file.unlink(missing_ok=True)
        shutil.rmtree(self.trained, ignore_errors=True)

    def drop_checkpoints(self) -> None:
        self.export_checkpoint.unlink(missing_ok=True)
        self.checkpoint.unlink(missing_ok=True)

    def check(self, *more: Path, resume: bool, overwrite: bool) -> None:
        """Refuse to write over anything unasked, among the usual files and `more`.

        An earlier result stays until a new one replaces it.
        """
        if resume and overwrite:
            raise SplatworksError("--resume continues a run and --overwrite starts it again. Give only one of them.")
        if self.path.exists() and not self.path.is_dir():
            raise SplatworksError(f"{self.path} is a file. Give a folder for the output.")
        if overwrite or (resume and self.has_started):
            return
        if self.is_unfinished:
            raise SplatworksError(
                f"{self.path} holds an unfinished run. Add --resume to continue it, or --overwrite to start again."
            )
        outputs = self.scene, self.compact_scene, self.cameras, self.report, self.path / "report.html", *more
        if found := next((output for output in outputs if output.exists()), None):
            raise SplatworksError(f"{found} exists already. Choose another output folder, or add --overwrite.")

    def read_report(self) -> dict[str, Any]:
        try:
            report = json.loads(self.report.read_bytes())
        except ValueError as error:
            raise SplatworksError(f"{self.report} is damaged ({error}). Run the job again with --overwrite.") from None
        if not (isinstance(report, dict) and {"job", "summary", "settings"} <= report.keys()):
            raise SplatworksError(f"{self.report} was not written by Splatworks. Give a run's folder.")
        return report

    def keep_training(self) -> None:
        self.trained.mkdir(exist_ok=True)
        for file in self.start, self.checkpoint:  # without a start, the run counts as finished
            file.replace(self.trained / file.name)

    def reopen(self) -> None:
        """Undo `keep_training`, so that the run is unfinished again."""
        if all((self.trained / file.name).is_file() for file in (self.start, self.checkpoint)):
            for file in self.checkpoint, self.start:
                (self.trained / file.name).replace(file)

    def finish(self) -> None:
        """Drop what only a resume needs. Found poses stay, so that a run with other settings can reuse them."""
        self.start.unlink(missing_ok=True)
        self.drop_checkpoints()
        for leftover in self.work.glob(".partial-*"):
            leftover.unlink()
        if not any(self.work.iterdir()):
            self.work.rmdir()
