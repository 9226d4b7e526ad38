"""A scene that tells from a picture which way it is seen, as splats, a mesh, a stream and a steadied video.

Seen along +z with -y up, a red ball is above the middle, a green one to its right, and a blue one below and left.
"""

import json
from pathlib import Path

import numpy as np
import torch
from capture import raycast

from splatworks import Splats, transform_splats, write_ply
from splatworks.capture.colmap import write_colmap
from splatworks.capture.types import Lens, Photo
from splatworks.formats.gsv import Packet
from splatworks.formats.gsv.packets import Kind
from splatworks.formats.gsv.payloads import pack_change, pack_model
from splatworks.formats.video import write_video
from splatworks.geometry import light, moving
from splatworks.geometry.mesh import Mesh
from splatworks.geometry.splats import SH_DC
from splatworks.kernels.formulas.harmonics import K1

RED, GREEN, BLUE = np.eye(3)
PLACES = np.array([(0, -0.7, 0), (0.7, 0, -0.5), (-0.6, 0.6, 0.4)])
_EACH = 12  # splats in a ball


def signpost(shiny=False):
    """If `shiny`, the red ball is cyan from behind."""
    rng, count = np.random.default_rng(0), 3 * _EACH
    sh = np.zeros((count, 4 if shiny else 1, 3))
    sh[:, 0] = (np.eye(3).repeat(_EACH, 0) - 0.5) / SH_DC
    if shiny:
        sh[:_EACH, 0], sh[:_EACH, 2] = 0, (RED - 0.5) / K1
    means = PLACES.repeat(_EACH, 0) + rng.normal(0, 0.03, (count, 3))
    arrays = means, rng.normal(size=(count, 4)), np.log(rng.uniform(0.07, 0.09, (count, 3))), np.full(count, 4), sh
    return Splats(*(torch.tensor(array, dtype=torch.float32) for array in arrays))


def signpost_mesh():
    corners = np.concatenate([np.eye(3), -np.eye(3)])
    faces = np.array([(0, 1, 2), (1, 3, 2), (3, 4, 2), (4, 0, 2), (1, 0, 5), (3, 1, 5), (4, 3, 5), (0, 4, 5)])
    vertices = (PLACES[:, None] + 0.25 * corners).reshape(-1, 3)
    return Mesh(vertices, np.concatenate([faces + 6 * i for i in range(3)]), np.uint8(200 * np.eye(3).repeat(6, 0)))


def camera_at(degrees, distance=4.0):
    """Level, on a circle about the signpost. At 0 it looks along +z."""
    turn = np.radians(degrees)
    return raycast.look_at(distance * np.array([np.sin(turn), 0, -np.cos(turn)]), (0, 0, 0), size=(64, 48), focal=60.0)


def write_cameras(run, cameras, names=None, world_from_signpost=None):
    back = np.eye(4) if world_from_signpost is None else np.linalg.inv(world_from_signpost)
    photos = []
    for i, camera in enumerate(cameras):
        lens = Lens("PINHOLE", camera.width, camera.height, (camera.fx, camera.fy, camera.cx, camera.cy))
        pose = camera.cam_from_world @ back
        pose[:3] /= np.linalg.norm(pose[0, :3])
        photos.append(Photo(names[i] if names else f"{i:02}.png", lens, pose))
    write_colmap(run / "cameras", photos)


def write_report(run, job, **more):
    (run / "report.json").write_text(json.dumps({"job": job, "summary": {}, "settings": {}} | more))


def write_run(run, cameras, world_from_signpost=None, names=None):
    scene = signpost(shiny=True)
    write_ply(run / "scene.ply", scene if world_from_signpost is None else transform_splats(scene, world_from_signpost))
    write_cameras(run, cameras, names, world_from_signpost)
    return run


def stream_packets(frames, first=0, step=0.1):
    """The model, each frame and the end. From the second frame on, the green ball sinks by `step` a frame."""
    steps = moving.Steps(2**-9, 2**-5, 0.125, 0.5, 2**-4)
    values = torch.cat([tensor.reshape(3 * _EACH, -1) for tensor in signpost().tensors], 1).numpy()
    rows = np.pad(steps.rounded(values), ((0, 0), (0, 1)))
    model = moving.FirstModel(rows, steps, np.zeros(3), 0.1, np.zeros((1, 3, 4)))
    is_green, state = np.arange(len(rows)) // _EACH == 1, moving.State.at_seek_point(model, steps)
    live = rows[is_green] + moving.SURE * (np.arange(moving.COLUMNS) == moving.CONFIDENCE)
    change = moving.Change(
        is_green, np.zeros(0, bool), state.twists, live[:0], live, np.zeros(_EACH, int), np.zeros(light.TERMS, int)
    )
    packets = [Packet(Kind.MODEL, first, pack_model(model))]
    for i in range(frames):
        packets.append(
            Packet(Kind.CHANGE if i else Kind.SEEK_POINT, first + i, pack_change(state, change, seek_point=not i))
        )
        state, twist = state.after(change), np.array([[0, round(2 * step / steps.position), 0, 0, 0, 0]])
        change = moving.Change(
            is_green & False, np.ones(_EACH, bool), twist, 0 * live, live[:0], np.zeros(0, int), change.light
        )
    return [*packets, Packet(Kind.END, first + frames)]


def write_steady_run(video, frames=8, first=0):
    """Two windows, of which the second has no scene. The video is magenta."""
    run = Path(video).with_suffix(".run")
    write_video(video, [np.full((48, 64, 3), (255, 0, 255), np.uint8)] * frames, fps=4)
    cameras = [camera_at(degrees) for degrees in np.linspace(-10, 35, frames)]
    steady = np.linalg.inv([camera.cam_from_world for camera in cameras])
    source = steady.copy()
    source[:, 1, 3] += 0.1 * (-1) ** np.arange(frames)
    scene = signpost()
    write_ply(run / "scenes" / f"{first:06d}.ply", scene.mapped(lambda tensor: tensor[_EACH : 2 * _EACH]))
    write_cameras(run, cameras, [f"{first + i:06d}.jpg" for i in range(frames)])
    windows, seconds = np.array([(0, frames // 2), (frames // 2, frames)]), np.arange(frames) / 4
    np.savez(
        run / "path.npz", source_world_from_cam=source, steady_world_from_cam=steady, seconds=seconds, windows=windows
    )
    write_report(run, "stabilize", video=video.name)
    return run


def pixels_of(picture, rgb):
    """(H, W) bool: those that lean clearly to the colour `rgb`, whose channels are 0 or 1."""
    rgb = np.array(rgb, bool)
    return picture[..., rgb].min(2) - picture[..., ~rgb].max(2) > 70


def spot(picture, rgb):
    """(x, y), the middle of a colour's pixels, of which there must be some."""
    rows, columns = np.nonzero(pixels_of(picture, rgb))
    assert len(rows) > 30, f"no spot of {rgb}"
    return np.array([columns.mean(), rows.mean()]) + 0.5


def projected(picture, camera, point):
    """Where a page shows the point if it looks through the camera. It keeps the vertical field of view."""
    xy = camera.project(np.asarray(point, float))[0] - (camera.cx, camera.cy)
    return xy * len(picture) / camera.height + np.array(picture.shape[1::-1]) / 2


def is_upright_from_the_front(picture):
    (height, width), (red, green, blue) = picture.shape[:2], (spot(picture, rgb) for rgb in np.eye(3))
    assert red[1] < green[1] < blue[1] and blue[0] < red[0] < green[0]
    assert np.abs((red + green + blue) / 3 / (width, height) - 0.5).max() < 0.1
    assert 0.2 < (blue[1] - red[1]) / height < 0.8
