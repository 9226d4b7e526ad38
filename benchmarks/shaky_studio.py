"""Shaky clips with known poses, traced by Mitsuba: python benchmarks/shaky_studio.py FOLDER [--only NAME ...].

Each clip's folder gets video.mp4 and truth.npz: `world_from_cam` and the shake-free `intended_world_from_cam`, both
(N, 4, 4), and fx, fy, cx, cy. The shutter is global, and the lens does not distort. Needs the `synthetic` extra
and LLVM 18 or newer.

Surfaces are lit by the sun, which casts shadows, and by the sky. Only the places of a pixel's rays are sampled.
"""

import argparse
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
import cv2
import drjit as dr
import mitsuba as mi
import numpy as np
import shaky_scenes as scenes
from av.video.reformatter import ColorRange, Colorspace, Interpolation
from scipy.signal import lfilter
from scipy.spatial.transform import Rotation
from shaky_scenes import SIDE
from turntable_studio import at_least, unit

from splatworks.files import atomic
from splatworks.geometry.camera import Camera

WIDTH, HEIGHT, FRAMES, FPS = 640, 360, 150, 30
MEMORY, ROLL, BOB = 0.85, (1.0, 1.0), (0.03, 2.0)  # the AR(1) coefficient; degrees and Hz; metres and Hz
GRID, MARGIN, FILTER = 3, 2, 0.4  # rays along a pixel's side; pixels traced beyond the frame; the Gaussian's sigma
LEVELS = 9  # of each texture, by halving
SUN, SKYLIGHT, GLOSS, HAZE = (1.25, 1.16, 1.0), (0.46, 0.5, 0.58), 0.05, 700.0  # linear RGB; the last in metres
HORIZON, ZENITH, CLOUD = (0.62, 0.72, 0.85), (0.16, 0.33, 0.72), (0.88, 0.88, 0.9)
FAR = 1e6  # the sky's depth


@dataclass(frozen=True)
class Clip:
    """`route` gives x and z in metres, then yaw and pitch in degrees, at times that run from 0 to 1 over the clip."""

    site: Callable[[], scenes.Site]
    to_sun: tuple[float, float, float]
    focal: float
    route: Callable[[np.ndarray], tuple[np.ndarray, ...]]
    shake: tuple[float, float]  # standard deviations on each axis, in degrees and metres
    seed: int

    def camera(self, world_from_cam: np.ndarray) -> Camera:
        return Camera(WIDTH, HEIGHT, self.focal, self.focal, WIDTH / 2, HEIGHT / 2, np.linalg.inv(world_from_cam))

    def path(self, shaky: bool = True) -> np.ndarray:
        """world_from_cam, (FRAMES, 4, 4)."""
        x, z, yaw, pitch = self.route(np.linspace(0, 1, FRAMES))
        centres, turns = np.c_[x, np.full(FRAMES, -1.6), z], Rotation.from_euler("YX", np.c_[yaw, pitch], degrees=True)
        if shaky:
            steps = np.random.default_rng(self.seed).normal(size=(2 * FRAMES, 6))
            noise = lfilter([1], [1, -MEMORY], steps, axis=0)[FRAMES:]  # once it has forgotten its start
            angles, shifts = np.split(noise / noise.std(axis=0) * np.repeat(self.shake, 3), 2, axis=1)
            for signal, (amplitude, hertz) in (angles[:, 2], ROLL), (shifts[:, 1], BOB):
                signal += amplitude * np.sin(2 * np.pi * hertz * np.arange(FRAMES) / FPS)
            centres, turns = centres + shifts, turns * Rotation.from_rotvec(angles, degrees=True)
        poses = np.tile(np.eye(4), (FRAMES, 1, 1))
        poses[:, :3, :3], poses[:, :3, 3] = turns.as_matrix(), centres
        return poses


def _forward(t: np.ndarray) -> tuple[np.ndarray, ...]:
    return 0.5 * np.sin(2.2 * t), 6.5 * t, 9 * np.cos(2.2 * t) - 1, 1 + 2 * t


def _sideways(t: np.ndarray) -> tuple[np.ndarray, ...]:
    return 5 * t, 0.5 * np.sin(2.6 * t), 6 - 14 * t**2, 1 + np.sin(3 * t)


def _rotation(t: np.ndarray) -> tuple[np.ndarray, ...]:
    return 2 * t - 0.5, 0.6 * np.sin(2.5 * t), 110 * t - 8 * np.sin(2 * np.pi * t) - 50, 2 + 5 * np.sin(np.pi * t)


CLIPS = {
    "forward": Clip(scenes.street, (0.32, -0.75, -0.58), 520.0, _forward, (0.7, 0.01), 1),
    "sideways": Clip(scenes.garden, (-0.55, -0.6, -0.58), 610.0, _sideways, (1.0, 0.015), 2),
    "rotation": Clip(scenes.square, (0.25, -0.68, -0.69), 450.0, _rotation, (2.0, 0.02), 3),
}


class Studio:
    def __init__(self, clip: Clip) -> None:
        mi.set_variant("llvm_ad_rgb")
        site = clip.site()
        triangles, finishes = np.concatenate(site.triangles), np.concatenate(site.finishes)
        faces = mi.TensorXu(np.arange(3 * len(triangles), dtype=np.uint32).reshape(-1, 3))
        positions = mi.TensorXf(triangles.astype(np.float32).reshape(-1, 3))
        self.scene = mi.load_dict({"type": "scene", "site": mi.Mesh("site", faces, positions, face_normals=True)})
        self.to_sun = mi.Vector3f(*unit(np.array(clip.to_sun)).tolist())

        # Textures lie level on every face that is not level itself.
        normals = unit(np.cross(*np.moveaxis(triangles[:, 1:] - triangles[:, :1], 1, 0)))
        across = unit(np.where(abs(normals[:, 1:2]) > 0.99, np.cross(normals, (0, 0, 1)), np.cross(normals, (0, 1, 0))))
        self.faces = mi.Float(np.c_[normals, across, np.cross(across, normals), finishes].astype(np.float32).ravel())

        levels = [[cv2.cvtColor(picture, cv2.COLOR_RGB2RGBA) for picture in scenes.textures(site.rng)]]
        for _ in range(LEVELS - 1):
            levels.append([cv2.resize(each, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) for each in levels[-1]])
        flat = [np.stack(level).view(np.uint32).ravel() for level in levels]
        self.texels, self.level_starts = mi.UInt32(np.concatenate(flat)), mi.UInt32(np.cumsum([0, *map(len, flat)]))

    def photograph(self, camera: Camera, seed: int = 0) -> np.ndarray:
        """(H, W, 3) uint8 sRGB. `seed` moves the rays within the pixels."""
        width, height = GRID * (camera.width + 2 * MARGIN), GRID * (camera.height + 2 * MARGIN)
        # In blocks of 4 x 4, so that the rays of one packet stay together.
        index = dr.arange(mi.UInt32, width * height)
        x, y = index // 16 % (width // 4) * 4 + index % 4, index // (4 * width) * 4 + index // 4 % 4
        # One ray in each cell of a pixel's grid, and no two in a row or a column.
        rng, cell = np.random.default_rng(seed), y % GRID * GRID + x % GRID
        shuffled = [rng.permuted(np.tile(np.arange(GRID), (GRID, 1)), axis=1) for _ in range(2)]
        patterns = (shuffled[0].T + 0.5) / GRID, (shuffled[1] + 0.5) / GRID, rng.permutation(GRID**2) / GRID**2
        dx, dy, dither = (dr.gather(mi.Float, mi.Float(pattern.ravel()), cell) for pattern in patterns)
        ray = self._rays(camera, (mi.Float(x) + dx) / GRID - MARGIN, (mi.Float(y) + dy) / GRID - MARGIN)
        planes = [dr.empty(mi.Float, width * height) for _ in range(3)]
        for plane, values in zip(planes, self._shade(ray, 1 / (GRID * camera.fx), dither), strict=True):
            dr.scatter(plane, values, y * width + x)
        dr.eval(planes)
        inner = slice(GRID * MARGIN + GRID // 2, -GRID * MARGIN, GRID)
        blurred = (cv2.GaussianBlur(plane.numpy().reshape(height, width), (9, 9), GRID * FILTER) for plane in planes)
        linear = np.dstack([plane[inner, inner] for plane in blurred])
        return np.rint(255 * linear.clip(0, 1) ** (1 / 2.2)).astype(np.uint8)

    def points(self, camera: Camera) -> np.ndarray:
        """(H, W, 3) world points that the pixels' centres see. The sky is FAR away."""
        pixel = dr.arange(mi.UInt32, camera.width * camera.height)
        ray = self._rays(camera, mi.Float(pixel % camera.width) + 0.5, mi.Float(pixel // camera.width) + 0.5)
        hit = self.scene.ray_intersect_preliminary(ray, coherent=True)
        return ray(dr.select(hit.is_valid(), hit.t, FAR)).numpy().T.reshape(camera.height, camera.width, 3)

    def hidden(self, points: np.ndarray, camera: Camera) -> np.ndarray:
        """Whether something stands between the camera and each of the world points (..., 3)."""
        towards = (points - camera.center).reshape(-1, 3)
        ray: Any = mi.Ray3f(mi.Point3f(_opaque(camera.center)), mi.Vector3f(towards.T.astype(np.float32)))
        ray.maxt = 0.99  # short of the surface itself and its fine relief
        return self.scene.ray_test(ray, coherent=True).numpy().reshape(points.shape[:-1])

    @staticmethod
    def _rays(camera: Camera, x: Any, y: Any) -> Any:
        eye, right, down, ahead = map(_opaque, [camera.center, *camera.cam_from_world[:3, :3]])
        view = right * ((x - camera.cx) / camera.fx) + down * ((y - camera.cy) / camera.fy) + ahead
        return mi.Ray3f(mi.Point3f(eye), dr.normalize(view))

    def _texel(self, texture: Any, u: Any, v: Any, level: Any) -> Any:
        """sRGB from 0 to 1 at (u, v), which count the finest level's texels and wrap around."""
        column, row = ((mi.UInt32(mi.Int32(dr.floor(each))) & (SIDE - 1)) >> level for each in (u, v))
        side = mi.UInt32(SIDE) >> level
        start = dr.gather(mi.UInt32, self.level_starts, level)
        packed = dr.gather(mi.UInt32, self.texels, start + (texture * side + row) * side + column)
        return mi.Vector3f(*(mi.Float((packed >> shift) & 255) for shift in (0, 8, 16))) / 255

    def _shade(self, ray: Any, spacing: float, dither: Any) -> Any:
        """Linear RGB along rays that lie `spacing` radians apart."""
        hit = self.scene.ray_intersect_preliminary(ray, coherent=True)
        solid = hit.is_valid()
        distance = dr.select(solid, hit.t, 1.0)
        row: Any = mi.ArrayXf
        face = dr.gather(row, self.faces, hit.prim_index, solid, shape=(16, dr.width(distance)))
        normal, across, along, tint = (mi.Vector3f(face[i], face[i + 1], face[i + 2]) for i in (0, 3, 6, 13))
        point, facing, texel = ray(distance), dr.dot(normal, ray.d), at_least(face[10], 1e-4)
        normal = dr.mulsign(normal, -facing)

        # A texture's level is as coarse as the rays are dense, which is well within the pixel filter.
        footprint = distance * spacing / (texel * at_least(abs(facing), 0.01) ** 0.75)
        level = dr.log2(at_least(footprint, 1.0)) + dither
        level = mi.UInt32(dr.select(level < LEVELS - 1, level, LEVELS - 1))
        u, v = dr.dot(point, across) / texel + face[11], dr.dot(point, along) / texel + face[12]
        paint = self._texel(mi.UInt32(face[9]), u, v, level) * tint
        # One texture gives the stains, askew and at another scale, and the clouds.
        height = at_least(-ray.d.y, 0.0)
        overhead = 420 / (height + 0.25)
        u, v = (
            dr.select(solid, 0.31 * u + 0.17 * v, overhead * ray.d.x),
            dr.select(solid, 0.31 * v - 0.17 * u, overhead * ray.d.z),
        )
        stain = self._texel(scenes.STAINS, u, v, dr.select(solid, level, 0)).x
        albedo = dr.square(paint * (0.7 + 0.5 * stain))

        sun = at_least(dr.dot(normal, self.to_sun), 0.0)
        shadow = self.scene.ray_test(mi.Ray3f(point + 3e-3 * normal, self.to_sun), True, active=solid & (sun > 0))
        sunlight = mi.Vector3f(SUN) * dr.select(shadow, 0.0, sun)
        shine = GLOSS * at_least(dr.dot(normal, dr.normalize(self.to_sun - ray.d)), 0.0) ** 32
        skylight = mi.Vector3f(SKYLIGHT) * (0.85 - 0.15 * normal.y + 0.1 * normal.x)
        surface = albedo * (sunlight + skylight) + shine * sunlight
        surface = dr.lerp(surface, mi.Vector3f(HORIZON), distance / (distance + HAZE))
        cover = dr.square(at_least(stain - 0.45, 0.0) * 5)
        sky = dr.lerp(mi.Vector3f(HORIZON), mi.Vector3f(ZENITH), dr.sqrt(height))
        return dr.select(solid, surface, dr.lerp(sky, mi.Vector3f(CLOUD), cover / (1 + cover)))


def _opaque(vector: np.ndarray) -> Any:
    """Or every camera would compile a kernel of its own."""
    return mi.Vector3f(*(dr.opaque(mi.Float, float(value)) for value in vector))


def write_finely(path: Path, frames: Iterable[np.ndarray]) -> None:
    """8-bit 4:2:0 H.264 in BT.709, at a rate that loses little besides the subsampled colour."""
    with atomic(path) as partial, av.open(str(partial), "w") as container:
        stream = container.add_stream("libx264", FPS, {"crf": "6", "preset": "veryfast"}, width=WIDTH, height=HEIGHT)
        context = stream.codec_context
        context.pix_fmt, context.color_range = "yuv420p", ColorRange.MPEG
        context.colorspace = context.color_primaries = context.color_trc = 1
        for index, rgb in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(rgb, format="rgb24").reformat(
                format="yuv420p",
                dst_colorspace=Colorspace.ITU709,
                dst_color_range=ColorRange.MPEG,
                interpolation=Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INP,
            )
            frame.pts = index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def write_clip(folder: Path, clip: Clip) -> None:
    studio, path = Studio(clip), clip.path()
    folder.mkdir(parents=True, exist_ok=True)
    write_finely(folder / "video.mp4", (studio.photograph(clip.camera(pose), i) for i, pose in enumerate(path, 1)))
    lens = {name: getattr(clip.camera(path[0]), name) for name in ("fx", "fy", "cx", "cy")}
    np.savez(folder / "truth.npz", world_from_cam=path, intended_world_from_cam=clip.path(shaky=False), **lens)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="clips that are there are replaced")
    parser.add_argument("--only", nargs="+", choices=CLIPS, default=CLIPS)
    options = parser.parse_args()
    for name in options.only:
        started = time.process_time()
        write_clip(options.folder / name, CLIPS[name])
        print(f"{name}: {time.process_time() - started:.0f} s of processor time", flush=True)
