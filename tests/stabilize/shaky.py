"""Shaky videos of the ray-cast hall, and what a steady one of it should show."""

from fractions import Fraction

import av
import numpy as np
from camera_path.filming import RATE, film, path
from footage.clips import decoded, luma

from splatworks.jobs.stabilize.guard import shake_of, tracks_through

WALK, HELD = path((0.8, 0, 0.4), bob=1.5), path(bob=0)
QUICK = {"steps": 120, "max_splats": 4000, "device": "cpu"}


def write(file, frames, rotation=0):
    """Losslessly and in full range, so that luma comes back as it went in. `frames` are (seconds, luma)."""
    with av.open(str(file), "w") as container:
        stream = container.add_stream("libx264", RATE, {"qp": "0", "preset": "ultrafast", "g": "10"})
        if rotation:
            stream.set_display_rotation(rotation)
        context = stream.codec_context
        context.height, context.width = frames[0][1].shape
        context.pix_fmt, context.color_range, context.time_base = "yuv420p", 2, Fraction(1, RATE)
        for index, (_, grey) in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.vstack([grey, np.full_like(grey[::2], 128)]), "yuv420p")
            frame.pts, frame.time_base, frame.color_range = index, context.time_base, 2
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file


def lumas(video):
    return np.array([luma(frame) for frame in decoded(video)])


def shake(greys):
    """Pixels a frame squared, in each run of 8 frames."""
    runs = (list(greys[start : start + 8]) for start in range(0, len(greys) - 7, 6))
    return np.array([shake_of(tracks_through(run), np.arange(8)) for run in runs])


def true_pictures(result, poses):
    """The hall from the true poses, each corrected as the run corrected its own."""
    with np.load(result.folder / "path.npz") as paths:
        source, steady = paths["source_world_from_cam"], paths["steady_world_from_cam"]
    true, correction = poses(np.arange(len(source)) / RATE), np.linalg.inv(source) @ steady
    correction[:, :3, 3] *= np.linalg.norm(true[:, :3, 3].std(0)) / (np.linalg.norm(source[:, :3, 3].std(0)) + 1e-9)
    return np.array(
        [film(lambda rows, pose=pose: np.tile(pose, (len(rows), 1, 1)), 1)[0][1] for pose in true @ correction]
    )


def psnr(first, second):
    return -10 * np.log10(np.square((first - second.astype(float)) / 255).mean() + 1e-10)


def border(pictures, width=4):
    edge = np.ones(pictures.shape[1:], bool)
    edge[width:-width, width:-width] = False
    return pictures[:, edge]
