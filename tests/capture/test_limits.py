"""Past a limit the refusal is quick and takes little memory: each runs in a process that is given no more."""

import json
import struct
import subprocess
import sys
import zipfile
import zlib

import numpy as np
import pytest
from PIL import Image

from splatworks import SplatworksError
from splatworks.capture import colmap_files, limits, recordings
from splatworks.capture.datasets import open_dataset
from splatworks.capture.rig import open_rig

CAPPED = """
import json, resource, sys
from pathlib import Path
from splatworks import SplatworksError
from splatworks.capture import arrays, datasets, pictures, poses, rig, turntable

CALLS = {
    "cameras": lambda path: datasets.open_dataset(path, need_images=False),
    "picture": lambda path: pictures.decode(path, upright=True),
    "arrays": arrays.load_arrays,
    "poses": lambda path: poses.find_poses(path, path / "run", seed=0),
    "scan": lambda path: turntable.pose_turntable(path, path / "run", seed=0),
    "rig": rig.open_rig,
}
room = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + 200 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (room, room))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
for call, path in json.load(sys.stdin):
    try:
        print("accepted", CALLS[call](Path(path)) is None)
    except SplatworksError as error:
        print(error)
"""
CAMERA = "1 PINHOLE 8 6 8 8 4 3\n"
IMAGE = "1 1 0 0 0 0 0 0 1 a.png\n"


def hollow(path, start, size):
    """A large file that takes no room on the disk."""
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as file:
        file.write(start)
        file.truncate(size)
    return path


def model(folder, name, start, size=None):
    hollow(folder / "cameras.txt", CAMERA.encode(), len(CAMERA))
    hollow(folder / "images.txt", IMAGE.encode(), len(IMAGE))
    return hollow(folder / name, start, size or len(start))


def png(path, width, height):
    Image.new("L", (1, 1)).save(path)
    data = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    path.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    return path


def many(folder, count, suffix):
    folder.mkdir()
    for number in range(count):
        (folder / f"{number}{suffix}").touch()
    return folder


def cases(root):
    """(call, path, words of the refusal)."""
    yield "picture", png(root / "large.png", 15_000, 15_000), "210 megapixels"
    yield "picture", png(root / "long.png", 40_000, 10), "32,766 pixels a side"
    yield "cameras", model(root / "a", "cameras.txt", b"1 PINHOLE 20000 20000 9e3 9e3 1 1"), "210 megapixels"
    yield "cameras", model(root / "b", "images.bin", b"", limits.MAX_MODEL_BYTES + 1), "4,000,000,000 bytes"
    yield "cameras", model(root / "c", "images.txt", b"", 10**9), "20,000,000 characters in a line"
    yield "cameras", model(root / "d", "images.txt", IMAGE.encode() * 60_000), "50,000 images"
    for name, things, count in (
        ("cameras", "cameras", 50_001),
        ("images", "images", 50_001),
        ("points3D", "points", 10**8),
    ):
        yield "cameras", model(root / name, f"{name}.bin", struct.pack("<Q", count), 3 * 10**9), f"0,000 {things}"
    yield "cameras", hollow(root / "large.json", b"{", limits.MAX_JSON_BYTES + 1), "100,000,000 bytes"
    (root / "long.json").write_text(json.dumps({"frames": [{}] * 50_001}))
    yield "cameras", root / "long.json", "50,000 frames"
    (root / "deep.json").write_text("[" * 10**6)
    yield "cameras", root / "deep.json", "not valid JSON"
    np.lib.format.open_memmap(root / "long.npy", "w+", "f8", (10**6, 17))
    yield "cameras", root / "long.npy", "50,000 poses"
    with zipfile.ZipFile(root / "bomb.npz", "w", zipfile.ZIP_DEFLATED) as archive, archive.open("a.npy", "w") as file:
        np.save(file, np.zeros(10**6))
    yield "arrays", root / "bomb.npz", "unpacks to more than its own size"
    with zipfile.ZipFile(root / "boast.npz", "w") as archive, archive.open("a.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)})
    yield "arrays", root / "boast.npz", "is damaged"
    yield "poses", many(root / "photos", limits.MAX_UNPOSED_PHOTOS + 1, ".jpg"), "10,000 pictures"
    yield "scan", root / "photos", "3,000 pictures"
    yield "rig", many(root / "rig", limits.MAX_RIG_CAMERAS + 1, ".mp4"), "1,000 cameras"


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
def test_refusals_under_a_cap_on_memory_and_time(tmp_path):
    found = list(cases(tmp_path))
    calls = json.dumps([(call, str(path)) for call, path, _ in found])
    lines = subprocess.check_output([sys.executable, "-c", CAPPED], input=calls, text=True).splitlines()
    for (_, path, words), line in zip(found, lines, strict=True):
        assert words in line and str(path) in line


def test_limits_that_take_too_long_to_reach(tmp_path, monkeypatch):
    monkeypatch.setattr(colmap_files, "MAX_POINTS", 2)
    with pytest.raises(SplatworksError, match="more than 2 points"):
        open_dataset(model(tmp_path / "model", "points3D.txt", b"1 0 0 0 0 0 0\n" * 3), need_images=False)
    monkeypatch.setattr(recordings, "MAX_FOLDER_FRAMES", 2)
    with pytest.raises(SplatworksError, match="more than 2 pictures"):
        open_rig(many(tmp_path / "cam0", 3, ".png").parent)


@pytest.mark.filterwarnings("error")
def test_a_phones_largest_photo_is_within_the_limit(tmp_path):
    from splatworks.capture.pictures import picture_size

    assert picture_size(png(tmp_path / "a.png", 16_320, 12_240), upright=True) == (16_320, 12_240)
