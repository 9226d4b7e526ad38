"""The PLY reader on files spelled out byte by byte, and the writer against it."""

import struct

import numpy as np
import pytest

from splatworks.errors import SplatworksError
from splatworks.formats.ply import read_vertices, write_vertices

ROWS = [(1.5, -2.25, 7), (4e6 + 0.125, 0.5, 255)]
VERTEX = "element vertex 2\nproperty double x\nproperty float32 y\nproperty uchar red\n"
FACES = "element face 2\nproperty list uchar int vertex_indices\nproperty short flag\n"
CAMERA = "element camera 1\nproperty float focal\n"


def header(encoding, elements=VERTEX, newline="\n"):
    text = f"ply\nformat {encoding} 1.0\ncomment made in Zürich\nobj_info x\n{elements}end_header\n"
    return text.replace("\n", newline).encode()


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian", "binary_big_endian"])
def test_vertices_are_found_among_other_elements(tmp_path, encoding, newline):
    if encoding == "ascii":
        body = "3 0 1 2 9\n1 0 9\n35\n1.5 -2.25 7\n\n 4000000.125\t5e-1  255 \n1 2".replace("\n", newline).encode()
    else:
        order = "<" if "little" in encoding else ">"
        body = struct.pack(order + "B3ihBihf", 3, 0, 1, 2, 9, 1, 0, 9, 35)
        body += b"".join(struct.pack(order + "dfB", *row) for row in ROWS) + bytes(8)
    edges = "element edge 1\nproperty int a\nproperty int b\n"
    (tmp_path / "a.ply").write_bytes(header(encoding, FACES + CAMERA + VERTEX + edges, newline) + body)
    vertices, comments = read_vertices(tmp_path / "a.ply")
    assert vertices.dtype == np.dtype([("x", "f8"), ("y", "f4"), ("red", "u1")])
    assert vertices.tolist() == ROWS
    assert comments == ["made in Zürich"]


@pytest.mark.parametrize("count", [0, 1, 2])
def test_round_trip(tmp_path, count):
    vertices = np.array(ROWS[:count], [("x", ">f8"), ("y", "f4"), ("red", "u1")])
    write_vertices(tmp_path / "a.ply", vertices, ["hello"])
    again, comments = read_vertices(tmp_path / "a.ply")
    assert (again.tolist(), comments) == (ROWS[:count], ["hello"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "first line"),
        (b"\x89PNG\r\n", "first line"),
        (b"ply\nformat ascii 1.0\n", "end_header"),
        (header("binary"), "format binary 1.0"),
        (header("ascii", CAMERA), "no vertex element"),
        (header("ascii", VERTEX.replace("2", "-2", 1)), "element vertex -2"),
        (header("ascii", VERTEX + "property quad w\n"), "property quad w"),
        (header("ascii", VERTEX + "property float x\n"), "'x' appears twice"),
        (header("ascii", VERTEX + "property list uchar int w\n"), "single numbers"),
        (header("ascii") + b"1 2 3\n", "1 of 2 vertex rows"),
        (header("ascii") + b"1 2 3\n1,5 2 3\n", "1,5"),
        (header("ascii") + b"1 2 3\n1 2\n", "3 columns"),
        (header("ascii") + b"1 2 3\n1 2 300\n", "300"),
        (header("ascii", VERTEX.replace("2", "9" * 30, 1)) + b"1 2 3\n", "cut short"),
        (header("binary_little_endian") + bytes(25), "cut short"),
        (header("binary_little_endian", VERTEX.replace("2", "9" * 30, 1)) + bytes(26), "cut short"),
        (header("binary_little_endian", FACES + VERTEX) + b"\xff" * 40, "2 face rows"),
    ],
)
def test_damage_is_named(tmp_path, content, cause):
    (tmp_path / "bad.ply").write_bytes(content)
    with pytest.raises(SplatworksError, match=rf"bad\.ply.*{cause}"):
        read_vertices(tmp_path / "bad.ply")


def test_unusable_paths_are_named(tmp_path):
    with pytest.raises(SplatworksError, match=r"Cannot read .*absent\.ply"):
        read_vertices(tmp_path / "absent.ply")
    (tmp_path / "file").touch()
    with pytest.raises(SplatworksError, match=r"Cannot write .*a\.ply"):
        write_vertices(tmp_path / "file" / "a.ply", np.zeros(1, [("x", "f4")]), [])
