"""Turntable captures with known answers: the ray-cast boxes, turning before a picture that stays."""

import json

import cv2
import numpy as np
from capture import raycast
from PIL import Image
from scipy.spatial.transform import Rotation

from splatworks.geometry.camera import Camera

LOW, HIGH = raycast.look_at((0.0, -1.7, -3.6), (0.15, -0.4, 0)), raycast.look_at((0.6, -2.9, -2.9))


def motion(degrees, shift=(0, 0, 0)):
    """`room_from_object` for a turn that is right-handed about -y."""
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_rotvec((0, -degrees, 0), degrees=True).as_matrix(), shift
    return matrix


def seen_from(stand, room_from_object):
    """The camera in the object's frame."""
    return Camera(stand.width, stand.height, stand.fx, stand.fy, stand.cx, stand.cy,
                  stand.cam_from_world @ room_from_object)  # fmt: skip


def backdrop(stand):
    """Clutter (H, W, 3) that is different for each stand."""
    rng = np.random.default_rng(round(abs(stand.center[1]) * 100))
    coarse = rng.integers(0, 256, (stand.height // 6, stand.width // 6, 3), np.uint8)
    return cv2.resize(coarse, (stand.width, stand.height), interpolation=cv2.INTER_CUBIC)


def with_board(behind, camera, board, units_per_metre):
    """The picture with the board lying at y = 0 in the camera's world."""
    sheet = cv2.GaussianBlur(np.pad(board.picture(60), 20, constant_values=255), (0, 0), 0.8)
    (height, width), unit = sheet.shape, board.square * units_per_metre / 60
    corners = np.array([(0, 0), (width, 0), (width, height), (0, height)], float)
    x, z = ((corners - (width / 2, height / 2)) * unit).T
    pixels = camera.project(np.column_stack([x, 0 * x, -z]))[0]
    warp = cv2.getPerspectiveTransform(np.float32(corners - 0.5), np.float32(pixels - 0.5))
    return cv2.warpPerspective(np.dstack([sheet] * 3), warp, (camera.width, camera.height), behind.copy(),
                               borderMode=cv2.BORDER_TRANSPARENT)  # fmt: skip


def photo(camera, behind):
    """(H, W, 3), or the cut-out (H, W, 4) if nothing is behind."""
    rgba = raycast.render(camera, floor=False)[0]
    return rgba if behind is None else np.where(rgba[..., 3:] > 0, rgba[..., :3], behind)


def write(folder, pictures):
    (folder / "images").mkdir(parents=True)
    for k, picture in enumerate(pictures):
        Image.fromarray(picture).save(folder / "images" / f"{k:02d}.png", compress_level=1)
    return folder


def write_transforms(folder, cameras, matrices=None):
    frames = [
        {"file_path": f"images/{k:02d}.png",
         "transform_matrix": (np.linalg.inv(camera.cam_from_world) * (1, -1, -1, 1)).tolist()}
        for k, camera in enumerate(cameras)
    ]  # fmt: skip
    for frame, matrix in zip(frames, matrices or (), strict=False):
        frame["object_matrix"] = np.asarray(matrix).tolist()
    (folder / "transforms.json").write_text(json.dumps({"fl_x": cameras[0].fx, "frames": frames}))


def errors(turntable, cameras):
    """The worst rotation error and the tilt of the frame in degrees, and true units per found one."""
    found = np.array([photo.cam_from_world for photo in turntable.capture.photos])
    truth = np.array([camera.cam_from_world for camera in cameras])
    turns = Rotation.from_matrix(truth[:, :3, :3].transpose(0, 2, 1) @ found[:, :3, :3])
    spreads = [np.linalg.inv(poses)[:, :3, 3].var(0).sum() ** 0.5 for poses in (truth, found)]
    tilt = np.arccos(min(1, -turns.mean().apply(turntable.up)[1]))
    return np.degrees((turns * turns.mean().inv()).magnitude().max()), np.degrees(tilt), spreads[0] / spreads[1]
