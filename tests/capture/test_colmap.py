"""COLMAP models: agreement with pycolmap in both directions, edited text, and damaged files."""

import struct

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from splatworks.capture.child import run_child
from splatworks.capture.colmap import read_colmap, write_colmap
from splatworks.capture.lens_models import MODELS
from splatworks.capture.types import Lens, Photo, Points, Tracks
from splatworks.errors import SplatworksError

CAMERAS = "# cameras\n7 SIMPLE_RADIAL 64 48 50 32 24 0.1\n"
IMAGES = """# images
9 1 0 0 1 1 2 3 7 trip\\café b.jpg
1.5 2.5 40 3 4 -1 5 6 99
4 1 0 0 0 0 0 0 7 0001

2 1 0 0 0 0 0 5 7 a#1.png
7 8 12 9 10 40
"""
POINTS = "# points\n40 1 2 3 255 0 7 0.5 9 0 2 1\n12 4 5 6 1 2 3 0.5 2 0\n13 nan 0 0 0 0 0 0\n"


def text_model(folder, edit=str, **replaced):
    for name, text in {"cameras": CAMERAS, "images": IMAGES, "points3D": POINTS, **replaced}.items():
        (folder / f"{name}.txt").write_bytes(edit(text).encode())
    return folder


def sightings(tracks):
    return sorted(np.column_stack([tracks.point, tracks.photo, tracks.xy]).tolist())


def test_every_model_survives_a_trip_through_pycolmap(tmp_path):
    rng = np.random.default_rng(0)
    turns = [*Rotation.random(14, random_state=0).as_matrix(), np.eye(3), *(np.diag(d) for d in 2 * np.eye(3) - 1)]
    photos = []
    for index, (model, turn) in enumerate(zip(MODELS, turns, strict=True)):
        pose = np.eye(4)
        pose[:3, :3], pose[:3, 3] = turn, rng.normal(size=3) * 4e6
        params = tuple(rng.uniform(1, 50, model.param_count)) if model.focal_count else (64.0, 48.0)
        photos.append(Photo(f"é/{index:02}.jpg", Lens(model.name, 64, 48, params), pose))
    tracks = Tracks(rng.integers(0, 9, 60), rng.integers(1, 18, 60), rng.uniform(0, 48, (60, 2)))
    points = Points(rng.normal(size=(10, 3)) * 4e6, rng.integers(0, 256, (10, 3), np.uint8), tracks)
    ours, binary, text = (tmp_path / name for name in ("ours", "binary", "text"))
    for folder in ours, binary, text:
        folder.mkdir()
    (ours / "frames.bin").write_bytes(b"from an earlier model")
    write_colmap(ours, photos, points)

    theirs = run_child("capture.colmap_oracle", "rewrite", source=ours, binary=binary, text=text)
    assert sorted(theirs["sightings"]) == sightings(tracks)
    for photo in photos:
        assert theirs["models"][photo.name] == photo.lens.model
        np.testing.assert_allclose(theirs["poses"][photo.name], photo.cam_from_world[:3], rtol=0, atol=1e-14)
    for folder in ours, binary, text:
        capture = read_colmap(folder, None)
        assert [(p.name, p.lens) for p in capture.photos] == [(p.name, p.lens) for p in photos]
        for read, photo in zip(capture.photos, photos, strict=True):
            np.testing.assert_allclose(read.cam_from_world, photo.cam_from_world, rtol=0, atol=1e-14)
        assert np.array_equal(capture.points.xyz, points.xyz) and np.array_equal(capture.points.rgb, points.rgb)
        assert sightings(capture.points.tracks) == sightings(tracks)


@pytest.mark.parametrize("count", [0, 2])
def test_tracks_and_points_are_optional(tmp_path, count):
    photo = Photo("a b.jpg", Lens("PINHOLE", 4, 4, (4, 4, 2, 2)), np.eye(4))
    write_colmap(tmp_path, [photo], Points(np.ones((2, 3)), np.ones((2, 3), np.uint8)) if count else None)
    capture = read_colmap(tmp_path, None)
    assert capture.photos[0].name == "a b.jpg"
    assert (capture.points.xyz.shape, capture.points.tracks) == ((2, 3), None) if count else capture.points is None


@pytest.mark.parametrize(
    "edit",
    [
        str,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n\n", "\n").rstrip(),
        lambda text: text.replace("\n", " \n\n  "),
        lambda text: text.replace(" 0 ", "\t0  "),
    ],
)
def test_text_reads_the_same_however_it_was_saved(tmp_path, edit):
    capture = read_colmap(text_model(tmp_path, edit), None)
    assert [photo.name for photo in capture.photos] == ["0001", "a#1.png", "trip/café b.jpg"]
    assert capture.photos[2].lens == Lens("SIMPLE_RADIAL", 64, 48, (50, 32, 24, 0.1))
    expected = [[0, -1, 0, 1], [1, 0, 0, 2], [0, 0, 1, 3], [0, 0, 0, 1]]
    np.testing.assert_allclose(capture.photos[2].cam_from_world, expected, atol=1e-15)
    assert capture.points.xyz.tolist() == [[4, 5, 6], [1, 2, 3]]
    assert capture.points.rgb.tolist() == [[1, 2, 3], [255, 0, 7]]
    assert sightings(capture.points.tracks) == [[0, 1, 7, 8], [1, 1, 9, 10], [1, 2, 1.5, 2.5]]


def test_an_invalid_pose_is_left_out_with_its_sightings(tmp_path):
    capture = read_colmap(text_model(tmp_path, images=IMAGES.replace("2 1 0 0 0", "2 0 0 0 0")), None)
    assert capture.left_out == {"a#1.png": "has an invalid pose"}
    assert sightings(capture.points.tracks) == [[1, 1, 1.5, 2.5]]


@pytest.mark.parametrize(
    ("replaced", "message"),
    [
        ({"cameras": "7 TILTED 64 48 1 2 3"}, "cameras.txt.*line 1.*'TILTED' is unknown"),
        ({"cameras": "7 PINHOLE 64 48 1 2 3"}, "takes 4 parameters, not 3"),
        ({"cameras": "7 PINHOLE 64 48 0 2 3 4"}, "positive focal length"),
        ({"cameras": "7 PINHOLE 64 1e9 1 2 3 4"}, "picture size"),
        ({"cameras": "8 PINHOLE 64 48 1 2 3 4"}, "camera 7 is not listed"),
        ({"images": IMAGES.replace("1.5 2.5", "1,5 2,5")}, "images.txt.*line 3"),
        ({"images": IMAGES.replace("0001", "a#1.png")}, "2 poses for a#1.png"),
        ({"images": "# none"}, "no usable posed picture"),
        ({"points3D": "1 2 3"}, "points3D.txt cannot be read"),
    ],
)
def test_bad_text_is_named(tmp_path, replaced, message):
    with pytest.raises(SplatworksError, match=message):
        read_colmap(text_model(tmp_path, **replaced), None)


@pytest.mark.parametrize("name", ["cameras.bin", "images.bin", "points3D.bin"])
def test_damaged_binary_files_give_a_message_or_a_model(tmp_path, name):
    capture = read_colmap(text_model(tmp_path), None)
    write_colmap(tmp_path, capture.photos, capture.points)
    intact = (tmp_path / name).read_bytes()
    for data in [*(intact[:end] for end in range(0, len(intact), 7)), struct.pack("<Q", 2**62) + intact[8:]]:
        (tmp_path / name).write_bytes(data)
        with pytest.raises(SplatworksError, match=f"{name} cannot be read"):
            read_colmap(tmp_path, None)
    for offset in range(0, len(intact) - 4, 3):
        (tmp_path / name).write_bytes(intact[:offset] + b"\xff" * 4 + intact[offset + 4 :])
        try:
            photos = read_colmap(tmp_path, None).photos
        except SplatworksError:
            continue
        assert all(np.isfinite(photo.cam_from_world).all() for photo in photos)
