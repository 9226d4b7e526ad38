"""Seeded damage to every format, also behind checksums and compression. Only a SplatworksError may come out.

What is still read is written again in some format. For a long run, set FUZZ_ROUNDS and perhaps FUZZ_SEED.
"""

import contextlib
import gzip
import io
import json
import os
import re
import struct
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np
import pytest
from splat_samples import NAMES, read, scene, written

from splatworks import convert, info
from splatworks.errors import SplatworksError
from splatworks.formats.gsv import open_stream
from splatworks.formats.gsv.packets import HEADER_BYTES
from splatworks.formats.mesh_ply import write_mesh_ply
from splatworks.formats.splat_files import holds_splats
from splatworks.geometry.mesh import Mesh

ROUNDS, SEED = int(os.environ.get("FUZZ_ROUNDS", 60)), int(os.environ.get("FUZZ_SEED", 0))
TESTS = Path(__file__).parents[1]
NUMBERS = [0, 1, 2, 3, 4, 5, 17, 255, 5120, 5125, 2**16, 2**31, 2**32 - 1, 2**64, 10**400, -1, 0.5, 1e-320, 3e38, 1e308]
VALUES = [
    *NUMBERS,
    float("nan"),
    None,
    True,
    "",
    "a\0",
    "\ud800",
    "data:",
    "SCALAR",
    [],
    {},
    [0, 0, 0],
    [[1]],
    "x" * 300,
]
KEYS = "matrix scale rotation translation children indices sparse byteStride normalized extras version shape mins"
WORDS = b"float double uchar int half list element property vertex face chunk sh x opacity_linear nan -inf 1e999"
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def damaged(data, random):
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 2, 8])):
        at = int(len(data) * random.choice([random.random(), random.random() ** 4, 1 - random.random() ** 4]))
        match random.randrange(8):
            case 0:
                del data[at : at + random.choice([1, 4, 50, len(data)])]
            case 1:
                data[at:at] = random.randbytes(random.choice([1, 4, 32]))
            case 2 | 3:
                number = struct.pack("<I", random.choice([0, 1, 2, 4, 255, 2**16, 2**31, 2**32 - 1]))
                extreme = struct.pack("<f", random.choice([3e38, -3e38, 1e27, 1e-44, np.inf, np.nan]))
                data[at & ~3 : (at & ~3) + 4] = random.choice([number, extreme])
            case _:
                data[at : at + 1] = random.randbytes(1)
    return bytes(data)


def reworded(data, random):
    words = re.split(rb"(\s)", data)
    pool = [*WORDS.split(), *(str(number).encode() for number in NUMBERS), b""]
    words[2 * random.randrange(min(len(words) // 2, 200))] = random.choice(pool)
    return b"".join(words)


def restructured(text, random):
    document = json.loads(text)
    for _ in range(random.choice([1, 1, 3])):
        inner = document
        while inner and isinstance(inner, dict | list):
            holder, key = inner, random.choice(list(inner) if isinstance(inner, dict) else range(len(inner)))
            inner = holder[key] if random.random() < 0.9 else None
        if random.random() < 0.15:
            del holder[key]
        elif isinstance(holder, dict) and random.random() < 0.3:
            numbers = [random.choice(NUMBERS) for _ in range(random.choice([3, 4, 16]))]
            holder[random.choice(KEYS.split())] = random.choice([numbers, numbers[0]])
        else:
            holder[key] = json.loads(json.dumps(random.choice(VALUES)))
    return json.dumps(document).encode()


def in_gzip(data, random):
    return gzip.compress(damaged(gzip.decompress(data), random))


def in_zip(data, random):
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(result := io.BytesIO(), "w") as new:
        chosen = random.choice(old.namelist())
        for name in old.namelist():
            new.writestr(name, damaged(old.read(name), random) if name == chosen else old.read(name))
    return result.getvalue()


def behind_sags_checksum(data, random):
    body = damaged(data[24:], random)
    return data[:12] + struct.pack("<IQ", zlib.crc32(body), 24 + len(body)) + body


def behind_gsv_checksums(data, random):
    stream = open_stream(TESTS / "stream" / "version-1.gsv")
    packets = [stream.packet(entry) for entry in stream.entries]
    index = random.randrange(len(packets))
    packets[index] = replace(packets[index], payload=damaged(packets[index].payload, random))
    return data[:HEADER_BYTES] + b"".join(map(bytes, packets))


def sample(folder, name):
    path = folder / name
    if name.startswith("version-1"):
        return (TESTS / ("sags" if path.suffix == ".sags" else "stream") / name).read_bytes()
    if name == "mesh.ply":
        write_mesh_ply(path, Mesh(np.eye(3), np.array([[0, 1, 2]] * 3), np.zeros((3, 3), np.uint8)))
    else:
        written(path, replace(scene(20, 1), origin=np.array([4e6, 0, 0])), spz_version=3 if "3" in name else 4)
    if name != "ascii.ply":
        return path.read_bytes()
    header, body = path.read_bytes().replace(b"binary_little_endian", b"ascii").split(b"end_header\n")
    np.savetxt(text := io.BytesIO(), np.frombuffer(body, "<f4").reshape(20, -1), "%.6g")
    return header + b"end_header\n" + text.getvalue()


CASES = [
    *((name, [damaged, reworded]) for name in ("a.ply", "ascii.ply", "a.compressed.ply", "mesh.ply")),
    *((name, [damaged]) for name in ("a.splat", "a.spz", "a.glb")),
    ("3.spz", [damaged, in_gzip, in_gzip]),
    ("a.sog", [damaged, in_zip]),
    ("meta.json", [restructured]),
    ("a.gltf", [restructured]),
    ("version-1.sags", [damaged, *[behind_sags_checksum] * 5]),
    ("version-1.gsv", [damaged, *[behind_gsv_checksums] * 5]),
]


@pytest.mark.parametrize(("name", "changes"), CASES, ids=[name for name, _ in CASES])
def test_damaged_files_are_read_or_refused(tmp_path, monkeypatch, name, changes):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    data, path, random, refused = sample(tmp_path, name), tmp_path / name, Random(f"{SEED} {name}"), 0
    for _ in range(ROUNDS):
        path.write_bytes(random.choice(changes)(data, random))
        output = tmp_path / "again" / random.choice(NAMES)
        holds_splats(path)
        try:
            info(path)
            if path.suffix == ".gsv":
                list(open_stream(path).frames())
        except SplatworksError:
            refused += 1
            continue
        frames = open_stream(path).numbers[-1] if path.suffix == ".gsv" else None
        converted = None
        with contextlib.suppress(SplatworksError):
            converted = convert(path, output, frames=frames, lit=frames is not None, overwrite=True)
        if converted:
            again = read(output)
            assert len(again) == converted.splats and all(np.isfinite(array).all() for array in again.tensors)
    assert refused > 0
