"""Scoring a stabilised clip of shaky_studio.py against true pictures, traced again from the poses that it chose."""

import functools
import hashlib
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import video_measures as measures
from PIL import Image
from shaky_fits import GRID, centres, corrected, inside, mapped, robust_homography, turned_and_zoomed
from shaky_studio import CLIPS, Studio

from splatworks.capture.video import read_frames
from splatworks.files import atomic
from splatworks.geometry.camera import Camera
from splatworks.threads import in_threads

Figures = dict[str, float]
SAME_SCENE = 35.0  # dB; a frame and its true picture differ by about 40, mostly through 4:2:0 colour
ERROR_GAIN = 4


def pictures_of(video: Path) -> list[np.ndarray]:
    return [frame.rgb() for frame in read_frames(video)]


@dataclass(frozen=True, eq=False)
class Sight:
    """For each pixel of a steady frame, where the source frame has its true point, (H, W, 2), and two (H, W) masks."""

    source_xy: np.ndarray
    filled: np.ndarray  # beyond the source frame's edges
    uncovered: np.ndarray  # within them, but behind something

    def source_from_steady(self, camera: Camera) -> np.ndarray:
        seen = ~(self.filled | self.uncovered)[GRID]
        return robust_homography(centres(camera)[GRID][seen], self.source_xy[GRID][seen])


@dataclass
class Judge:
    """Scores the clip in `folder`. True pictures of every `step`th frame are kept in `cache`.

    `quick` leaves out the measures that need features of every frame. With `pictures`, that many frames of each variant
    are written to `cache`'s parent as output | reference | error.
    """

    folder: Path
    cache: Path
    step: int = 5
    quick: bool = False
    pictures: int = 0

    def __post_init__(self) -> None:
        self.clip, self.source = CLIPS[self.folder.name], pictures_of(self.folder / "video.mp4")
        with np.load(self.folder / "truth.npz") as truth:
            self.true_path = truth["world_from_cam"]
        self.cameras = [self.clip.camera(pose) for pose in self.true_path]
        self.scored = range(0, len(self.source), self.step)
        self.studio = Studio(self.clip)
        first = self.studio.photograph(self.cameras[0])
        if cv2.PSNR(first, self.source[0]) < SAME_SCENE:
            sys.exit(f"{self.folder} shows another scene than shaky_studio.py now makes. Render it again.")
        self.scene_key = hashlib.sha256(first.tobytes()).digest()

    @functools.cached_property
    def features(self) -> list[measures.Features]:
        return in_threads(measures.Features.of, self.source)

    def reference(self, camera: Camera) -> np.ndarray:
        numbers = np.rint(1e7 * np.append(camera.cam_from_world, (camera.fx, camera.fy))).astype(np.int64)
        path = self.cache / f"{hashlib.sha256(self.scene_key + numbers.tobytes()).hexdigest()[:24]}.png"
        if not path.exists():
            self.cache.mkdir(parents=True, exist_ok=True)
            with atomic(path) as partial:
                Image.fromarray(self.studio.photograph(camera)).save(partial, "PNG", compress_level=1)
        return np.array(Image.open(path))

    def sight(self, frame: int, steady: Camera) -> Sight:
        points, source = self.studio.points(steady), self.cameras[frame]
        xy, depth = source.project(points)
        within = inside(xy - 0.5, source) & (depth > 0)
        return Sight(xy - 0.5, ~within, within & self.studio.hidden(points, source))

    def steady_cameras(self, video: Path) -> list[Camera]:
        """The true cameras of one of our results, from its run folder."""
        with np.load(video.with_suffix(".run") / "path.npz") as path:
            poses = corrected(self.true_path, path["source_world_from_cam"], path["steady_world_from_cam"])
        return [self.clip.camera(pose) for pose in poses]

    def _read(self, video: Path) -> list[np.ndarray]:
        output = pictures_of(video)
        if (len(output), output[0].shape) != (len(self.source), self.source[0].shape):
            sys.exit(f"{video} does not have the size and the frames of {self.folder / 'video.mp4'}.")
        return output

    def _figures(self, name: str, output: Sequence[np.ndarray], references: Sequence[np.ndarray]) -> Figures:
        """`output` has every frame, or if `quick` may have just the scored ones."""
        scored = output if len(output) == len(references) else output[:: self.step]
        for index in np.linspace(0, len(scored) - 1, self.pictures + 2)[1:-1].astype(int):
            error = cv2.convertScaleAbs(cv2.absdiff(scored[index], references[index]), alpha=ERROR_GAIN)
            strip = Image.fromarray(np.hstack([scored[index], references[index], error]))
            strip.save(self.cache.parent / f"{self.folder.name}-{name}-{self.scored[index]:03}.png")
        figures = {} if self.quick else measures.without_reference(self.features, output)
        return figures | measures.with_reference(scored, references)

    def _along(self, name: str, output: Sequence[np.ndarray], steady: list[Camera], sights: list[Sight]) -> Figures:
        references = [self.reference(steady[frame]) for frame in self.scored]
        figures = self._figures(name, output, references)
        scored = output if len(output) == len(references) else output[:: self.step]
        for region in "filled", "uncovered":
            masks = [getattr(sight, region) for sight in sights]
            figures |= {region: measures.pooled_psnr(scored, references, masks), f"{region} %": 100 * np.mean(masks)}
        return figures

    def unchanged(self) -> Figures:
        """The source against its own true pictures, which shows the most that PSNR* can be."""
        return self._figures("source", self.source, [self.reference(self.cameras[frame]) for frame in self.scored])

    def flat(self, name: str, video: Path) -> Figures:
        """A 2D stabiliser has no path. Its references keep the true place, and turn and zoom as near as it does."""
        output, references = self._read(video), []
        for frame in self.scored:
            source = measures.Features.of(self.source[frame]) if self.quick else self.features[frame]
            warp = measures.homography(source, measures.Features.of(output[frame]))
            references.append(self.reference(turned_and_zoomed(self.cameras[frame], warp)))
        return self._figures(name, output, references)

    def ours(self, name: str, video: Path) -> Figures:
        steady = self.steady_cameras(video)
        return self._along(name, self._read(video), steady, [self.sight(frame, steady[frame]) for frame in self.scored])

    def warped(self, name: str, video: Path) -> Figures:
        """One homography a frame along the path of our `video`, fitted to true points, bicubic, mirrored, not encoded.

        Also its PSNR* with replicated borders, and over the pixels that it covers, where ours is given too.
        """
        steady, ours = self.steady_cameras(video), self._read(video)[:: self.step]
        mirrored, replicated, sights, covered = [], [], [], []
        for frame in self.scored if self.quick else range(len(steady)):
            camera, sight = steady[frame], self.sight(frame, steady[frame])
            source_from_steady = sight.source_from_steady(camera)
            size, flags = (camera.width, camera.height), cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
            warp = functools.partial(cv2.warpPerspective, self.source[frame], source_from_steady, size, flags=flags)
            mirrored.append(warp(borderMode=cv2.BORDER_REFLECT))
            if frame in self.scored:
                replicated.append(warp(borderMode=cv2.BORDER_REPLICATE))
                covered.append(inside(mapped(source_from_steady, centres(camera)), camera))
                sights.append(sight)
        references = [self.reference(steady[frame]) for frame in self.scored]

        def where_covered(pictures: list[np.ndarray]) -> float:
            frames = zip(pictures, references, covered, strict=True)
            return float(np.mean([measures.pooled_psnr([a], [b], [mask]) for a, b, mask in frames]))

        return self._along(name, mirrored, steady, sights) | {
            "replicated": measures.psnr(replicated, references),
            "covered": where_covered(replicated),
            "ours there": where_covered(ours),
        }
