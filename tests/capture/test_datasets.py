"""Data set layouts, the conventions of their camera files, and the held-out split."""

import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from untidy import litter, on_disk, save

from splatworks.capture.colmap import write_colmap
from splatworks.capture.datasets import open_dataset, split
from splatworks.capture.pictures import load_photo
from splatworks.capture.types import Capture, Lens, Photo, Points, Tracks
from splatworks.errors import SplatworksError

LENS = Lens("SIMPLE_RADIAL", 64, 48, (50, 32, 24, 0.1))
# One camera in two conventions: at (5, 1, 2), looking along -x, with z up.
MATRIX = [[0, 0, 1, 5], [1, 0, 0, 1], [0, 1, 0, 2], [0, 0, 0, 1]]
CAM_FROM_WORLD = [[0, 1, 0, -1], [0, 0, -1, 2], [-1, 0, 0, 5], [0, 0, 0, 1]]


def pictures(folder, *names, size=(64, 48), **options):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size, "white").save(folder / name, **options)


def model(folder, *names, points=None):
    write_colmap(folder, [Photo(name, LENS, np.eye(4)) for name in names], points)


def transforms(path, *frames, **fields):
    frames = [{"transform_matrix": MATRIX, **({"file_path": f} if isinstance(f, str) else f)} for f in frames]
    path.write_text(json.dumps({"frames": frames, **fields}), encoding="utf-8-sig")
    return path


def names(photos):
    return [photo.name for photo in photos]


def test_photos_and_videos_are_not_data_sets(tmp_path):
    pictures(tmp_path, "images/a.jpg", "cameras/left/a.jpg")
    (tmp_path / "clip.mp4").touch()
    assert [open_dataset(tmp_path / name) for name in ("", "images", "clip.mp4")] == [None] * 3
    with pytest.raises(SplatworksError, match="nowhere does not exist"):
        open_dataset(tmp_path / "nowhere")


@pytest.mark.parametrize("place", ["sparse/0", "sparse", "colmap/sparse/0", "cameras", "."])
@pytest.mark.parametrize("images", ["images", "."])
def test_colmap_layouts(tmp_path, place, images):
    model(tmp_path / place, "b.jpg", "sub/a.jpg")
    pictures(tmp_path / images, "b.jpg", "sub/a.jpg")
    for given in tmp_path, tmp_path / place, tmp_path / place / "images.bin":
        capture = open_dataset(given)
        assert [photo.path for photo in capture.photos] == [tmp_path / images / n for n in ("b.jpg", "sub/a.jpg")]
        assert (capture.kind, capture.left_out) == ("colmap", {})


def test_the_largest_model_is_used_and_the_rest_explained(tmp_path):
    tracks = Tracks(np.zeros(3, int), np.array([0, 2, 3]), np.full((3, 2), (32, 24.0)))
    model(tmp_path / "sparse/0", "e.jpg")
    model(tmp_path / "sparse/1", "a.jpg", "b.jpg", "c.JPG", "d.jpg", points=Points(np.ones((1, 3)), [[1] * 3], tracks))
    pictures(tmp_path / "images_4", "c.png", size=(16, 12))
    pictures(tmp_path / "images_3", "b.jpg", "c.png", "d.jpg", "e.jpg", size=(21, 16))
    pictures(tmp_path / "masks", "d.png")
    (tmp_path / "images_3/b.jpg").write_bytes((tmp_path / "images_3/b.jpg").read_bytes()[:30])
    capture = open_dataset(tmp_path)
    assert [(p.path.name, p.mask_path) for p in capture.photos] == [
        ("c.png", None),
        ("d.jpg", tmp_path / "masks/d.png"),
    ]
    assert capture.photos[0].lens.model == "OPENCV"
    assert capture.photos[0].lens.params == pytest.approx((50 * 21 / 64, 50 / 3, 10.5, 8, 0.1, 0, 0, 0))
    assert (capture.points.tracks.photo.tolist(), capture.points.tracks.xy.tolist()) == ([0, 1], [[10.5, 8]] * 2)
    assert list(capture.left_out) == ["a.jpg", "b.jpg", "e.jpg"]
    assert (capture.left_out["a.jpg"], capture.left_out["e.jpg"]) == ("is missing", "has no pose")
    cameras = open_dataset(tmp_path, need_images=False).photos
    assert [(photo.lens, photo.path) for photo in cameras] == [(LENS, None)] * 4


@pytest.mark.parametrize("stated", ["{}/elsewhere/", "/no/such/place/", "D:\\scans\\", "../../", "Sub/../"])
def test_a_models_names_may_be_paths_on_any_machine(tmp_path, stated):
    model(tmp_path / "set" / "sparse", *(stated.format(tmp_path) + name for name in ("a.jpg", "b/c.jpg")))
    folder = tmp_path / ("elsewhere" if "{}" in stated else "set/images")
    pictures(folder, "a.jpg", "b/c.jpg")
    photos = open_dataset(tmp_path / "set").photos
    assert [(photo.name, photo.path) for photo in photos] == [(name, folder / name) for name in ("a.jpg", "b/c.jpg")]


def test_json_that_has_been_through_other_systems(tmp_path):
    folder = tmp_path / "unpacked"
    pictures(folder, *map(on_disk, ["Bilder/Café/Ü.JPG", "Bilder/Café/Ü.png", "Masks/Ü.PNG"]))
    frame = {"file_path": "E:\\work\\bilder\\café\\Ü.jpg", "mask_path": "E:\\work\\masks\\Ü.png"}
    transforms(folder / "Transforms.JSON", frame, fl_x=50)
    (tmp_path / "README.txt").touch()
    (tmp_path / "run" / "work").mkdir(parents=True)
    litter(tmp_path)
    [photo] = open_dataset(tmp_path).photos
    assert [photo.path, photo.mask_path] == [folder / on_disk(name) for name in ("Bilder/Café/Ü.JPG", "Masks/Ü.PNG")]


def test_a_raw_photo_does_not_pass_for_its_thumbnail(tmp_path):
    pictures(tmp_path, "images/a.DNG", format="TIFF")
    model(tmp_path / "sparse", "a.DNG")
    for source in tmp_path, transforms(tmp_path / "t.json", "images/a.DNG", w=64, h=48, fl_x=50):
        with pytest.raises(SplatworksError, match=r"a\.DNG is not in a supported picture format"):
            open_dataset(source)


def test_a_folder_of_strays_is_empty(tmp_path):
    model(tmp_path / "sparse", "a.jpg")
    pictures(tmp_path, "images_2/a.jpg", "images/Thumbs.db", format="JPEG")
    assert open_dataset(tmp_path).photos[0].path == tmp_path / "images_2" / "a.jpg"


@pytest.mark.parametrize("found", [False, True], ids=["supplied poses", "found poses"])
def test_a_model_remembers_whether_its_pictures_were_turned(tmp_path, found):
    """No size tells of a half turn."""
    write_colmap(tmp_path / "cameras", [Photo("a.png", LENS, np.eye(4), upright=not found)])
    write_colmap(tmp_path / "cameras", [Photo("a.png", LENS, np.eye(4), upright=found)])
    save(np.arange(64, dtype=np.uint8)[None].repeat(48, 0), tmp_path / "images" / "a.png")
    assert load_photo(open_dataset(tmp_path).photos[0]).rgb[0, 0, 0] == (63 if found else 0)


def test_far_flung_cameras_go_unless_their_lens_is_long(tmp_path):
    frames = []
    for i, (distance, focal) in enumerate([*[(1, 50)] * 20, (10, 50), (100, 1000), (100, 50)]):
        matrix = np.eye(4)
        matrix[:3, 3] = distance * np.cos(i), distance * np.sin(i), 0
        frames.append({"file_path": f"{i:02}.png", "fl_x": focal, "transform_matrix": matrix.tolist()})
        pictures(tmp_path, f"{i:02}.png")
    capture = open_dataset(transforms(tmp_path / "t.json", *frames))
    assert capture.left_out == {"22.png": "is placed implausibly far away"}


def test_pictures_must_have_their_cameras_shape(tmp_path):
    model(tmp_path / "sparse", "a.jpg")
    with pytest.raises(SplatworksError, match="cameras but no pictures"):
        open_dataset(tmp_path)
    pictures(tmp_path / "images", "a.jpg", size=(48, 64))
    with pytest.raises(SplatworksError, match=r"a.jpg is 48 x 64, but its camera is 64 x 48"):
        open_dataset(tmp_path)
    exif = Image.Exif()
    exif[274] = 6
    for size, upright in ((48, 64), True), ((64, 48), False):
        pictures(tmp_path / "images", "a.jpg", size=size, exif=exif)
        [photo] = open_dataset(tmp_path).photos
        assert (photo.upright, photo.lens, load_photo(photo).rgb.shape) == (upright, LENS, (3, 48, 64))


def test_nerfstudio(tmp_path):
    pictures(tmp_path, "images/a.jpg", "images/b.jpg", "images/c.jpg", "images/spare.jpg", "keep/a.png")
    header = "".join(f"property {kind}\n" for kind in ("float x", "float y", "float z"))
    header += "".join(f"property uchar {channel}\n" for channel in ("red", "green", "blue"))
    ply = f"ply\nformat ascii 1.0\nelement vertex 2\n{header}end_header\n1 2 3 1 0 1\nnan 0 0 0 0 0\n"
    (tmp_path / "points.ply").write_text(ply)
    transforms(
        tmp_path / "transforms.json",
        {"file_path": "images\\b.jpg", "fl_x": 30, "w": 32, "h": 24, "camera_model": "OPENCV_FISHEYE", "k4": 0.2},
        {"file_path": "./images/a.jpg", "mask_path": "keep/a.png", "cx": None},
        "images/c.jpg",
        **{"w": 64.0, "h": 48, "fl_x": 50, "k1": 0.1, "p2": "0.01", "ply_file_path": "points.ply"},
        **{"train_filenames": ["images/a.jpg"], "test_filenames": ["./images/b.jpg"]},
    )
    capture = open_dataset(tmp_path)
    a, b = capture.photos
    np.testing.assert_allclose(a.cam_from_world, CAM_FROM_WORLD, atol=1e-15)
    assert (a.lens, a.mask_path) == (Lens("OPENCV", 64, 48, (50, 50, 32, 24, 0.1, 0, 0, 0.01)), tmp_path / "keep/a.png")
    assert b.lens == Lens("OPENCV_FISHEYE", 64, 48, (60, 60, 32, 24, 0.1, 0, 0, 0.2))
    assert split(capture, None) == ([a], [b])
    assert capture.left_out == {"c.jpg": "is in neither the training nor the test split", "spare.jpg": "has no pose"}
    assert (capture.points.xyz.tolist(), capture.points.rgb.tolist()) == ([[1, 2, 3]], [[1, 0, 1]])
    (tmp_path / "keep/a.png").unlink()
    with pytest.raises(SplatworksError, match=r"the mask of a.jpg, is missing"):
        open_dataset(tmp_path)


def test_nerf_synthetic(tmp_path):
    pictures(tmp_path, "train/r_0.png", "train/r_1.jpg", "test/r_0.png", "test/r_0_depth_0001.png", "val/r_0.png")
    for part, stems in ("train", ["r_0", "r_1"]), ("test", ["r_0"]), ("val", ["r_0"]):
        frames = [f"./{part}/{stem}" for stem in stems]
        transforms(tmp_path / f"transforms_{part}.json", *frames, camera_angle_x=2 * np.arctan(0.5))
    for need_images in True, False:
        capture = open_dataset(tmp_path, need_images=need_images)
        assert list(map(names, split(capture, None))) == [["train/r_0.png", "train/r_1.png"], ["test/r_0.png"]]
        assert capture.photos[0].lens.params == pytest.approx((64, 64, 32, 24)) and not capture.left_out
    assert names(open_dataset(tmp_path / "transforms_test.json").photos) == ["r_0.png"]


@pytest.mark.parametrize("stated", ["images/a.jpg", "C:\\captures\\images\\a.jpg", "/no/such/place/images/a.jpg"])
def test_moved_and_reduced_pictures_are_found(tmp_path, stated):
    pictures(tmp_path, "images_2/a.jpg", size=(32, 24))
    [photo] = open_dataset(transforms(tmp_path / "cameras.json", stated, w=64, h=48, fl_x=50)).photos
    assert (photo.path, photo.lens) == (tmp_path / "images_2/a.jpg", Lens("PINHOLE", 32, 24, (25, 25, 16, 12)))


def test_poses_are_made_rigid_or_left_out(tmp_path):
    matrix = np.array(MATRIX, float)
    sheared = matrix + 0.3 * np.eye(4)
    poses = {
        "scaled": matrix[:3] * (2, 0.01, 3, 1),
        "mirrored": matrix * (-1, 1, 1, 1),
        "not finite": matrix * (1, 1, 1, np.nan),
        "sheared": sheared,
        "transposed": matrix.T,
    }
    frames = [{"file_path": name, "transform_matrix": pose.tolist()} for name, pose in poses.items()]
    capture = open_dataset(transforms(tmp_path / "t.json", *frames, w=64, h=48, fl_x=50), need_images=False)
    np.testing.assert_allclose([photo.cam_from_world for photo in capture.photos], [CAM_FROM_WORLD], atol=1e-15)
    assert len(capture.left_out) == 4 and all(name[:-4] in reason for name, reason in capture.left_out.items())


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"fl_x": None}, "no focal length"),
        ({"fl_x": "50,5"}, "'fl_x' is '50,5', not a number"),
        ({"fl_x": None, "camera_angle_x": 60}, "radians"),
        ({"camera_model": "ORTHOPHOTO"}, "ORTHOPHOTO"),
        ({"k4": 0.1}, "'k4'"),
        ({"w": None}, "no 'w' and 'h'"),
        ({"w": 64.5}, "whole number"),
        ({"transform_matrix": None}, "has no 'transform_matrix'"),
        ({"transform_matrix": [[1, 2], [3]]}, "3 or 4 rows"),
        ({"file_path": 7}, "7 is not a file name"),
    ],
)
def test_bad_frames_are_named(tmp_path, fields, message):
    path = transforms(tmp_path / "t.json", {"file_path": "a.jpg", "w": 64, "h": 48, "fl_x": 50, **fields})
    with pytest.raises(SplatworksError, match=f"t.json, frame 0.*{message}"):
        open_dataset(path, need_images=False)


@pytest.mark.parametrize("data", [b"", b'{"frames": [', b"[]", b"3", b'{"frames": [1]}', "{}".encode("utf-16")])
def test_other_json_is_refused(tmp_path, data):
    (tmp_path / "transforms.json").write_bytes(data)
    with pytest.raises(SplatworksError, match=r"transforms.json"):
        open_dataset(tmp_path)


def test_cameras_of_the_reference_trainer(tmp_path):
    rotation = np.array(CAM_FROM_WORLD)[:3, :3].T.tolist()
    entry = {"img_name": "a", "width": 64, "height": 48, "fx": 5, "fy": 6, "position": [5, 1, 2], "rotation": rotation}
    (tmp_path / "cameras.json").write_text(json.dumps([entry]))
    [photo] = open_dataset(tmp_path / "cameras.json", need_images=False).photos
    assert photo.lens == Lens("PINHOLE", 64, 48, (5, 6, 32, 24))
    np.testing.assert_allclose(photo.cam_from_world, CAM_FROM_WORLD, atol=1e-15)


def test_llff(tmp_path):
    pose = np.array([[0, 0, 1, 5, 48], [0, 1, 0, 1, 64], [-1, 0, 0, 2, 50]], float).ravel()
    np.save(tmp_path / "poses_bounds.npy", [[*pose, 2, 9], [*pose, 1.5, 7]])
    assert names(open_dataset(tmp_path, need_images=False).photos) == ["000000.png", "000001.png"]
    for name in "cam00.mp4", "cam03.mp4":
        (tmp_path / name).touch()
    assert names(open_dataset(tmp_path, need_images=False).photos) == ["cam00.png", "cam03.png"]
    pictures(tmp_path / "images_4", "b.png", size=(16, 12))
    with pytest.raises(SplatworksError, match=r"has 2 poses, but .* has 1 pictures"):
        open_dataset(tmp_path)
    pictures(tmp_path / "images_4", "a.png", size=(16, 12))
    capture = open_dataset(tmp_path)
    assert (capture.kind, capture.depth_range, names(capture.photos)) == ("llff", (1.5, 9), ["a.png", "b.png"])
    assert capture.photos[0].lens == Lens("SIMPLE_PINHOLE", 16, 12, (12.5, 8, 6))
    np.testing.assert_allclose(capture.photos[0].cam_from_world, CAM_FROM_WORLD, atol=1e-15)
    for array, message in (np.full((2, 17), None), "not an intact"), (np.ones((2, 15)), "not N x 17"):
        np.save(tmp_path / "poses_bounds.npy", array)
        with pytest.raises(SplatworksError, match=message):
            open_dataset(tmp_path)


SPLIT_NAMES = ["0030.jpg", "2.png", "a, b.png", "cam1/x.png", "cam1/y.png", "test/x.png"]
SPLIT_CAPTURE = Capture(
    "colmap",
    [Photo(name, LENS, np.eye(4), is_test=name.startswith("test")) for name in SPLIT_NAMES],
    left_out={"gone.jpg": "is missing"},
)


@pytest.mark.parametrize(
    ("holdout", "held"),
    [
        (None, [5]),
        (2, [0, 2, 4]),
        ("2", [0, 2, 4]),
        ("0", []),
        ("2.png", [1]),
        ("0030", [0]),
        ("2, 0030", [0, 1]),
        (["2", "y"], [1, 4]),
        ("a, b", [2]),
        ("cam1", [3, 4]),
        ("x", [3, 5]),
        ("cam1\\x", [3]),
    ],
)
def test_split(holdout, held):
    expected = [[SPLIT_NAMES[i] for i in range(5) if i not in held], [SPLIT_NAMES[i] for i in held]]
    assert list(map(names, split(SPLIT_CAPTURE, holdout))) == expected


@pytest.mark.parametrize(("holdout", "message"), [("y,z", "'z': no photo"), ("gone", "is missing"), ("-2", "negative")])
def test_bad_holdouts_are_named(holdout, message):
    with pytest.raises(SplatworksError, match=message):
        split(SPLIT_CAPTURE, holdout)


def test_a_damaged_photo_does_not_change_which_others_are_held_out():
    photos = [Photo(f"{i}.png", LENS, np.eye(4)) for i in (2, 3, 4, 5)]
    left_out = {"0.png": "is damaged", "1.png": "no overlap", "1a.png": "is missing", "3a.png": "has no pose"}
    assert names(split(Capture("colmap", photos, left_out=left_out), 3)[1]) == ["3.png"]


def test_a_pinhole_data_set_loads_without_heavy_imports(tmp_path):
    write_colmap(tmp_path / "sparse", [Photo("a.png", Lens("PINHOLE", 64, 48, (50, 50, 32, 24)), np.eye(4))])
    pictures(tmp_path / "images", "a.png")
    script = """
import sys
from splatworks.capture import datasets, lenses, pictures
[view] = lenses.views_of(datasets.open_dataset(sys.argv[1]).photos[0])
pictures.shrink(pictures.load_picture(view, 64, 48), 21, 16)
print(sorted({"torch", "cv2", "scipy", "pillow_heif", "pycolmap", "splatworks.capture.child"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True).strip() == "[]"
