"""Videos of a hall with pillars, ray-cast row by row along a known path. World y is down."""

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d, map_coordinates
from scipy.spatial.transform import Rotation

from splatworks.capture.camera_path import RadialLens

LENS = RadialLens(256, 144, 190.0, 190.0, 128.0, 72.0, 0.0)
RATE = 30
HALL = np.array([(-7, -4, -9), (9, 1.5, 12)], np.float32)
PILLARS = np.array([[(x, -4, z), (x + 0.8, 1.5, z + 0.8)] for x, z in ((-2.5, 5), (2, 4.5), (4.5, 7))], np.float32)


def texture(seed, side=512):
    noise = np.random.default_rng(seed).normal(size=(2, side, side)).astype(np.float32)
    layers = [cv2.GaussianBlur(layer, (0, 0), sigma) for layer, sigma in zip(noise, (2, 6), strict=True)]
    return 128 + 28 * sum(layer / layer.std() for layer in layers)


def plain_wall(side=512):
    """Paint with a few small marks on it."""
    paint = np.full((side, side), 140, np.float32)
    for mark in np.random.default_rng(0).integers(0, side, (170, 2)).tolist():
        cv2.circle(paint, mark, 3, 60, -1)
    return cv2.GaussianBlur(paint, (0, 0), 1.5)


def path(velocity=(0, 0, 0), pan=0.0, shake=1.0, bob=1.0):
    """A function from seconds (M,) to poses (M, 4, 4): steady motion, with shake in turns and a bob in shifts."""
    random = np.random.default_rng(1)
    rates, phases = 2 * np.pi * random.uniform(0.7, 3, (3, 6)), random.uniform(0, 7, (3, 6))

    def poses(times):
        times = np.asarray(times, float)[:, None]
        waves = np.sin(times[:, None] * rates + phases).sum(1)
        result = np.tile(np.eye(4), (len(times), 1, 1))
        result[:, :3, :3] = Rotation.from_rotvec(0.012 * shake * waves[:, :3] + times * (0, pan, 0)).as_matrix()
        result[:, :3, 3] = 0.015 * bob * waves[:, 3:] + times * velocity
        return result

    return poses


def film(poses, count, *, lens=LENS, readout=0.0, seed=0, zoom=None, paint=None):
    """Frames as (seconds, luma). `zoom` gives the magnification at a time."""
    pixels = np.dstack(np.meshgrid(np.arange(lens.width), np.arange(lens.height))).astype(np.float32) + 0.5
    plane, paint, frames = lens.rays(pixels), texture(seed) if paint is None else paint, []
    for time in np.arange(count) / RATE:
        rows = poses(time + readout * (pixels[:, 0, 1] / lens.height - 0.5)).astype(np.float32)
        local = np.dstack([plane / float(zoom(time) if zoom else 1), np.ones_like(plane[..., 0])])
        rays = np.ascontiguousarray((rows[:, :3, :3] @ local.transpose(0, 2, 1)).transpose(1, 0, 2)) + 1e-12
        origin = rows[:, :3, 3].T[:, :, None]
        depth = np.maximum(*((HALL[:, :, None, None] - origin) / rays)).min(0)
        for pillar in PILLARS:
            a, b = (pillar[:, :, None, None] - origin) / rays
            enter, leave = np.minimum(a, b).max(0), np.maximum(a, b).min(0)
            depth = np.where((enter > 0) & (enter < leave), np.minimum(enter, depth), depth)
        x, y, z = origin + rays * depth
        seen = cv2.remap(paint, 24 * x + 11 * z, 24 * y + 9 * z, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
        frames.append((time, seen.clip(0, 255).round().astype(np.uint8)))
    return frames


def with_subject(frames, place, size):
    """A textured card of `size` in front of everything, with its corner at `place(seconds)`."""
    card, covered = np.dstack([texture(9)[: size[1], : size[0]], np.ones(size[::-1], np.float32)]), []
    for time, luma in frames:
        shown = cv2.warpAffine(card, np.column_stack([np.eye(2), place(time)]), luma.shape[::-1])
        covered.append((time, (shown[..., 0] + (1 - shown[..., 1]) * luma).clip(0, 255).astype(np.uint8)))
    return covered


def turn_errors(shot, poses):
    """(N - 1,) pixels by which each turn from frame to frame is wrong."""
    found, true = (Rotation.from_matrix(one[:, :3, :3]) for one in (shot.world_from_cam, poses(shot.times)))
    found, true = ((one[:-1].inv() * one[1:]).as_rotvec() for one in (found, true))
    return np.linalg.norm(found * (shot.lens.fy, shot.lens.fx, LENS.fx) - true * LENS.fx, axis=1)


def bob_error(shot, poses):
    """The error of the quick part of the positions, as a share of that part."""
    found, true = shot.world_from_cam, poses(shot.times)
    found, true = ((one[:, :3, 3] - one[0, :3, 3]) @ one[0, :3, :3] for one in (found, true))
    found, true = (
        (one - gaussian_filter1d(one, 4, axis=0))[6:-6]
        for one in (found * np.linalg.norm(true) / np.linalg.norm(found), true)
    )
    return np.linalg.norm(found - true) / np.linalg.norm(true)


def offsets_at(shot, frame, pixels):
    offsets = shot.offsets[frame].astype(float)
    nodes = (pixels / (shot.lens.width, shot.lens.height))[:, ::-1] * np.subtract(offsets.shape[:2], 1)
    return np.stack([map_coordinates(offsets[..., axis], nodes.T, order=1, mode="nearest") for axis in range(2)], 1)


def slips(shot, frames):
    """(N - 2,) pixels: the median distance from where the shot takes a frame's corners to where optical flow does.

    Each corner has the depth that suits the frames on both sides best.
    """
    medians, lens = [], shot.lens
    for frame in range(1, len(shot.times) - 1):
        luma = frames[shot.first + frame][1]
        corners = cv2.goodFeaturesToTrack(luma, 200, 0.01, 6)[:, 0]
        rigid = corners + 0.5
        for _ in range(3):
            rigid = corners + 0.5 - offsets_at(shot, frame, rigid)
        rays, errors = np.column_stack([lens.rays(rigid), np.ones(len(rigid))]), []
        for other in frame - 1, frame + 1:
            pose = np.linalg.solve(shot.world_from_cam[other], shot.world_from_cam[frame])
            local = rays @ pose[:3, :3].T + np.array([0, 1 / shot.depths[frame]])[:, None, None] * pose[:3, 3]
            flowed = cv2.calcOpticalFlowPyrLK(luma, frames[shot.first + other][1], corners, None, winSize=(11, 11))[0]
            pixels = lens.project(local[..., :2] / local[..., 2:])
            errors.append([each + offsets_at(shot, other, each) - flowed - 0.5 for each in pixels])
        far, usual = np.concatenate(errors, -1)
        along = usual - far
        nearness = -(far * along).sum(1) / ((along**2).sum(1) + 1e-9)
        medians.append(np.median(np.linalg.norm((far + nearness[:, None] * along).reshape(-1, 2), axis=1)))
    return np.array(medians)
