"""Captures as people really bring them: awkward cameras, in files that have been through several systems."""

import unicodedata
from dataclasses import replace

import cv2
import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

UNIT, OFFSET = 1000.0, np.array([5e8, -2e5, 4.2e9])  # millimetres on a map grid
RADIAL = -0.12
MARKUP = "<img src=x onerror=alert(1)>"


def name_of(index):
    return f"{index:02} café 写真 {MARKUP}"


def on_disk(name):
    """As macOS spells it."""
    return unicodedata.normalize("NFD", name)


def off_centre(camera):
    return replace(camera, cx=camera.cx + 0.08 * camera.width, cy=camera.cy - 0.06 * camera.height)


def on_the_map(camera):
    pose = camera.cam_from_world.copy()
    pose[:3, 3] = -pose[:3, :3] @ (UNIT * camera.center + OFFSET)
    return replace(camera, cam_from_world=pose)


def off_the_map(xyz):
    return (xyz - OFFSET) / UNIT


def through_the_lens(draw, camera):
    """What a SIMPLE_RADIAL lens makes of the pictures that `draw(camera)` gives."""
    wider = replace(camera, width=camera.width + 24, height=camera.height + 24, cx=camera.cx + 12, cy=camera.cy + 12)
    pixels = np.mgrid[: camera.width, : camera.height].T.reshape(-1, 1, 2) + 0.5
    matrix = np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]])
    straight = cv2.undistortPoints(pixels, matrix, np.array([RADIAL, 0, 0, 0]), P=matrix) + 11.5
    return cv2.remap(draw(wider), np.float32(straight).reshape(camera.height, camera.width, 2), None, cv2.INTER_LINEAR)


def save(pixels, path, scale=1.0):
    """With a tag that says to turn it upside down, which supplied poses ignore."""
    image, exif = Image.fromarray(pixels), Image.Exif()
    exif[274] = 3
    path.parent.mkdir(parents=True, exist_ok=True)
    image.resize((round(scale * image.width), round(scale * image.height))).save(path, "PNG", exif=exif.tobytes())


def cut_short(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def write_model(folder, cameras, names):
    """As text from a Windows editor, with the paths of another machine."""
    lenses, images = ["# cameras"], ["# images"]
    for number, (c, name) in enumerate(zip(cameras, names, strict=True), 1):
        x, y, z, w = Rotation.from_matrix(c.cam_from_world[:3, :3]).as_quat()
        pose = " ".join(map(str, (w, x, y, z, *c.cam_from_world[:3, 3])))
        lenses.append(f"{number} SIMPLE_RADIAL {c.width} {c.height} {c.fx} {c.cx} {c.cy} {RADIAL}")
        images += [f"{number} {pose} {number} C:\\Users\\Zoë\\images\\" + name.replace("/", "\\"), ""]
    (folder / "Sparse" / "0").mkdir(parents=True)
    for name, lines in ("cameras", lenses), ("images", images):
        (folder / "Sparse" / "0" / f"{name}.txt").write_text("\n".join(lines), "utf-8-sig", newline="\r\n")


def litter(root):
    """What macOS and Windows leave in every folder."""
    for path in list(root.rglob("*")):
        for stray in ".DS_Store", "Thumbs.db", "desktop.ini", f"._{path.name}":
            (path.parent / stray).write_bytes(b"\0\5\26\7")
        (shadow := root / "__MACOSX" / path.relative_to(root).parent).mkdir(parents=True, exist_ok=True)
        (shadow / f"._{path.name}").write_bytes(b"\0\5\26\7")


def names_stay_text(run):
    page = (run / "report.html").read_text(encoding="utf-8")
    return MARKUP not in page and "&lt;img src=x onerror" in page
