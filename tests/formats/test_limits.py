"""Small files that promise much are refused under a cap on memory and time, and names stay inside their folder."""

import gzip
import json
import os
import struct
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import zstandard
from splat_samples import read, scene, written

from splatworks.errors import SplatworksError
from splatworks.formats import limits
from splatworks.formats.gsv import open_stream, payloads

# The cap is a little above what the process holds once it has loaded its modules.
CAPPED = """
import contextlib, json, resource, sys, time
import splatworks, splatworks.formats.sags, splatworks.formats.spz
import splatworks.formats.gltf.reader, splatworks.formats.sog.reader
with contextlib.suppress(RecursionError):  # Python counts on its whole stack, which could not grow under the cap
    json.loads("[" * 10**6)
info, held = splatworks.info, int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (held + (150 << 20),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 10,) * 2)
for path in sys.argv[1:]:
    try:
        print(info(path))
    except splatworks.SplatworksError as error:
        print(error)
"""
MEGABYTE = bytes(1 << 20)


def spz_header(version, count):
    return struct.pack("<4sIIBBBB", b"NGSP", version, count, 0, 12, 0, 5)


def spz_bombs(folder):
    gigabyte = gzip.compress(MEGABYTE) * 1024
    frame = zstandard.compress(MEGABYTE * 256)
    sizes = b"".join(struct.pack("<QQ", len(frame), width) for width in (9, 1, 3, 3, 4))
    for name, data, cause in [
        ("many", gzip.compress(spz_header(3, 2**32 - 1)), "the limit is 100,000,000"),
        ("dense", gzip.compress(spz_header(3, 50_000_000)) + gigabyte, "one for each byte"),
        ("gzip", gzip.compress(spz_header(3, 1)) + gigabyte, "more than its header states"),
        ("zstd", spz_header(4, 1) + struct.pack("<I12x", 32) + sizes + 5 * frame, "more than its header states"),
        ("sizes", spz_header(4, 1) + struct.pack("<I12x", 32) + b"\xff" * 80, "do not have the sizes"),
    ]:
        (folder / f"{name}.spz").write_bytes(data)
        yield folder / f"{name}.spz", cause


def sog_bombs(folder):
    written(folder / "loose" / "meta.json", scene(10))
    files = {file.name: file.read_bytes() for file in (folder / "loose").iterdir()}
    vast = files["quats.webp"][:21] + struct.pack("<I", 0x1FFFFFFF) + files["quats.webp"][25:]
    for name, changes, cause in [
        ("zip", {"quats.webp": MEGABYTE * 20}, "20,971,520 bytes, and the limit"),
        ("meta", {"meta.json": MEGABYTE * 20}, "20,971,520 bytes, and the limit"),
        ("webp", {"quats.webp": vast}, "16384 x 16384 pixels"),
        ("palette", {"shN_centroids.webp": vast}, "16384 x 16384 pixels"),
        ("dense", {"meta.json": files["meta.json"].replace(b'"count":10', b'"count":90000000')}, "one for each byte"),
        ("nested", {"meta.json": b"[" * 10**6}, "JSON is not valid"),
    ]:
        with zipfile.ZipFile(folder / f"{name}.sog", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for member, data in (files | changes).items():
                archive.writestr(member, data)
        yield folder / f"{name}.sog", cause
    understated = (folder / "zip.sog").read_bytes().replace(struct.pack("<I", 20 << 20), struct.pack("<I", 100))
    (folder / "lie.sog").write_bytes(understated)
    yield folder / "lie.sog", "CRC"


def gltf_bombs(folder):
    written(folder / "a.gltf", scene(1000, 0))
    document = json.loads((folder / "a.gltf").read_text())
    zeros = [{"count": 90_000_000, "componentType": 5126, "type": a["type"]} for a in document["accessors"]]
    for name, changes, cause in [
        ("zeros", {"accessors": zeros}, "one for each byte"),
        ("copies", {"scenes": [], "nodes": [{"mesh": 0}] * 9000}, "one for each byte"),
        ("parts", {"scenes": [], "nodes": [{"mesh": 0}] * 20_000}, "the limit of 10,000"),
        ("doubling", {"nodes": [{"children": [n + 1] * 2} for n in range(60)] + [{"mesh": 0}]}, "tree"),
    ]:
        (folder / f"{name}.gltf").write_text(json.dumps(document | changes))
        yield folder / f"{name}.gltf", cause


def other_bombs(folder):
    written(folder / "a.ply", scene(1))
    for count, cause in (90_000_000, "cut short"), (10**12, "the limit is 100,000,000"):
        (path := folder / f"{count}.ply").write_bytes((folder / "a.ply").read_bytes().replace(b"x 1", b"x %d" % count))
        yield path, cause
    for size, cause in (4 << 30, "the limit is 100,000,000"), (1 << 30, "does not fit in memory"):
        (path := folder / f"{size}.splat").touch()
        os.truncate(path, size)  # a hole, which takes no room
        yield path, cause
    sags = (Path(__file__).parents[1] / "sags" / "version-1.sags").read_bytes()
    body = struct.pack("<I", 40_000_000) + sags[28:]
    (folder / "a.sags").write_bytes(sags[:12] + struct.pack("<I", zlib.crc32(body)) + sags[16:24] + body)
    yield folder / "a.sags", "impossible sizes"


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_bombs_are_refused_under_a_cap_on_memory_and_time(tmp_path):
    bombs = dict(bomb for make in (spz_bombs, sog_bombs, gltf_bombs, other_bombs) for bomb in make(tmp_path))
    done = subprocess.run([sys.executable, "-c", CAPPED, *bombs], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    for (path, cause), line in zip(bombs.items(), done.stdout.splitlines(), strict=True):
        assert str(path) in line and cause in line


def test_streams_have_the_same_limit(monkeypatch):
    monkeypatch.setattr(payloads, "MAX_SPLATS", 3)
    with pytest.raises(SplatworksError, match="the limit is 3"):
        open_stream(Path(__file__).parents[1] / "stream" / "version-1.gsv")


@pytest.mark.parametrize("name", ["a.spz", "a.sog"])
def test_we_write_nothing_that_we_would_refuse(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "FREE_SPLATS", 100)
    with pytest.raises(SplatworksError, match="one for each byte"):
        written(tmp_path / name, scene(1, 0)[np.zeros(5000, int)])
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("way", ["../{}", "..\\{}", "sub/../../{}", "{folder}/{}", "file://{folder}/{}", "link"])
@pytest.mark.parametrize(("name", "part"), [("meta.json", "quats.webp"), ("a.gltf", "a.bin")])
def test_names_cannot_lead_out_of_the_folder(tmp_path, name, part, way):
    written(path := tmp_path / "inside" / name, scene(10))
    path.with_name(part).rename(tmp_path / part)
    path.with_name("link").symlink_to(tmp_path / part)
    path.write_text(path.read_text().replace(f'"{part}"', json.dumps(way.format(part, folder=tmp_path))))
    with pytest.raises(SplatworksError, match=r"not a file in its own folder|link out of its folder"):
        read(path)


def test_a_buffer_may_lie_in_a_subfolder_but_not_behind_an_escape(tmp_path):
    written(path := tmp_path / "a.gltf", scene(10))
    text = path.read_text()
    (tmp_path / "データ\u30001").mkdir()
    (tmp_path / "a.bin").rename(tmp_path / "データ\u30001" / "a.bin")
    path.write_text(text.replace('"a.bin"', json.dumps("データ\u30001\\a.bin")))
    assert len(read(path)) == 10
    path.write_text(text.replace("a.bin", "%2e%2e%2fa.bin"))
    with pytest.raises(SplatworksError, match="not a file in its own folder"):
        read(path)
