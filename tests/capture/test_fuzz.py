"""Seeded damage to every camera file that we parse. Only a usable capture or a SplatworksError may come out.

For a longer run, set SPLATWORKS_FUZZ to the number of rounds.
"""

import json
import os
import random
import re
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image

from splatworks.capture.arrays import load_arrays
from splatworks.capture.assemble import in_object_frame
from splatworks.capture.colmap import read_colmap, write_colmap
from splatworks.capture.datasets import open_dataset, split
from splatworks.capture.lens_models import is_pinhole
from splatworks.capture.lenses import views_of
from splatworks.capture.pictures import decode
from splatworks.capture.rig import calibration, open_rig
from splatworks.errors import SplatworksError

ROUNDS = int(os.environ.get("SPLATWORKS_FUZZ", 60))
WORDS = [
    "nan",
    "inf",
    "-1",
    "0",
    "1e308",
    "1e-320",
    "9" * 30,
    "9" * 5000,
    "",
    "é",
    "\0",
    "..",
    "/",
    "#",
    "1_0",
    "٣",
    "a" * 300,
]
VALUES = [
    None,
    True,
    0,
    -1,
    1e308,
    1e-320,
    10**400,
    float("nan"),
    float("inf"),
    [],
    {},
    [[]],
    [None],
    {"a": 1},
    [1] * 16,
]
VALUES += [
    *WORDS,
    "\ud800",
    "\udcff",
    ".",
    "C:\\",
    "a/" * 400,
    "images",
    "images/a.png/x",
    [[1e308] * 4] * 4,
    [[0] * 4] * 3,
]
MATRIX = np.eye(4).tolist()
FRAME = {"transform_matrix": MATRIX, "object_matrix": MATRIX, "mask_path": "masks/a.png", "cx": 4, "fl_y": 8}
NERF = {"w": 8, "h": 6, "fl_x": 8, "k1": 0, "camera_model": "OPENCV", "distortion_params": [0] * 6, "is_fisheye": 0}
NERF |= {"test_filenames": ["images/a.png"], "ply_file_path": "points.ply", "camera_angle_y": 1}
NERF["frames"] = [{"file_path": f"images/{name}.png", **FRAME} for name in "abc"]
LENS = {"width": 8, "height": 6, "fx": 8, "fy": 8, "position": [0, 0, 0], "rotation": np.eye(3).tolist()}
TEXT = {
    "cameras": "# one\n1 SIMPLE_RADIAL 8 6 8 4 3 0\n2 PINHOLE 8 6 8 8 4 3\n",
    "images": "".join(f"{i} 1 0 0 0 {i} 0 0 {1 + i % 2} {name}.png\n1 2 7 3 4 -1\n" for i, name in enumerate("abc")),
    "points3D": "7 1 2 3 4 5 6 0.5 0 0 1 0\n8 0 0 1 0 0 0 1\n",
}


def hurt_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at, length = rng.randrange(len(data) + 1), rng.choice([1, 1, 2, 4, 8])
        patch = rng.choice([rng.randbytes(length), b"\xff" * length, b"\0" * length, b"\x7f" * length])
        data[at : at + rng.choice([length] * 6 + [0, 2 * length, len(data)])] = patch
    return bytes(data)


def hurt_words(data, rng):
    words = re.split(r"(\s)", data.decode())
    for _ in range(rng.randint(1, 2)):
        words[rng.randrange(len(words))] = rng.choice(WORDS + words)
    return "".join(words).encode()


def hurt_json(data, rng):
    document = json.loads(data)
    for _ in range(rng.randint(1, 2)):
        parent, key = [document], 0
        while isinstance(node := parent[key], list | dict) and node and (node is document or rng.random() < 0.8):
            keys = list(node) if isinstance(node, dict) else range(len(node))
            parent, key = node, "frames" if "frames" in keys and rng.random() < 0.5 else rng.choice(keys)
        parent[key] = json.loads(json.dumps(rng.choice(VALUES)))
    return json.dumps(document).encode()


def hurt_numbers(data, rng):
    at = len(data) - 8 * rng.randint(1, 51)
    return data[:at] + np.float64(rng.choice([np.nan, np.inf, 0, -1, 1e308, 1e-320])).tobytes() + data[at + 8 :]


@pytest.fixture
def root(tmp_path):
    for name in "abc":
        for folder in "images", "masks", f"frames/{name}":
            (tmp_path / folder).mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (8, 6), "white").save(tmp_path / folder / f"{name}.png")
    (tmp_path / "sparse" / "text").mkdir(parents=True)
    for name, text in TEXT.items():
        (tmp_path / "sparse" / "text" / f"{name}.txt").write_text(text)
    capture = read_colmap(tmp_path / "sparse" / "text", None)
    write_colmap(tmp_path / "sparse" / "binary", capture.photos, capture.points)
    (tmp_path / "sparse" / "binary" / "upright.json").write_text('["a.png"]')
    (tmp_path / "nerf.json").write_text(json.dumps(NERF))
    (tmp_path / "3dgs.json").write_text(json.dumps([{"img_name": name, **LENS} for name in "abc"]))
    np.save(tmp_path / "llff.npy", [[0, 1, 0, i, 6, 1, 0, 0, 0, 8, 0, 0, -1, 0, 8, 1.0, 9] for i in range(3)])
    return tmp_path


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("name", "hurt"),
    [
        *((f"sparse/text/{name}.txt", hurt) for name in TEXT for hurt in (hurt_bytes, hurt_words)),
        *((f"sparse/binary/{name}.bin", hurt_bytes) for name in TEXT),
        ("sparse/binary/upright.json", hurt_json),
        *((name, hurt) for name in ("nerf.json", "3dgs.json") for hurt in (hurt_bytes, hurt_json)),
        *(("llff.npy", hurt) for hurt in (hurt_bytes, hurt_numbers)),
    ],
)
def test_camera_files(root, name, hurt):
    path, rng, rig = root / name, random.Random(name), open_rig(root)
    intact, source = path.read_bytes(), path.parent if "/" in name else path
    assert len(open_dataset(source).photos) == len(calibration(rig, source).photos) == 3
    for number in range(ROUNDS):
        path.write_bytes(hurt(intact, rng))
        with suppress(SplatworksError):
            capture = calibration(rig, source) if number % 3 == 0 else open_dataset(source, need_images=number % 3 == 1)
            capture = in_object_frame(capture, source)
            split(capture, 2)
            write_colmap(root / "written", capture.photos, capture.points) if number % 10 == 0 else None
            for photo in capture.photos:
                assert np.isfinite(np.float32([*photo.cam_from_world.ravel()])).all()
                assert not is_pinhole(photo.lens) or views_of(photo)[0].camera.downscaled(4).fx > 0
            assert capture.points is None or np.isfinite(np.float32(capture.points.xyz)).all()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["a.npz", "a.jpg", "a.png", "a.tif", "a.webp", "a.bmp"])
def test_pictures_and_work_files(tmp_path, name):
    path, rng, exif = tmp_path / name, random.Random(name), Image.Exif()
    exif[274], exif[0x8769] = 6, {0xA005: {1: "R03"}}
    if name == "a.npz":
        np.savez(path, a=np.zeros((6, 8, 3), np.uint8))
    else:
        Image.new("RGB", (6, 8)).save(path, exif=exif.tobytes())
    intact = path.read_bytes()
    for _ in range(ROUNDS):
        path.write_bytes(hurt_bytes(intact, rng))
        with suppress(SplatworksError):
            pixels = load_arrays(path)["a"] if name == "a.npz" else decode(path, upright=True, size=(4, 3)).rgb
            assert pixels.dtype == np.uint8
