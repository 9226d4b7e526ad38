"""Found poses match the true ones, stand upright and repeat; failures say what is wrong with the capture."""

import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import av
import numpy as np
import pytest
from capture import raycast
from PIL import Image
from PIL.ExifTags import IFD, Base
from scipy.spatial.transform import Rotation

from splatworks.capture.child import run_child
from splatworks.capture.poses import find_poses, framing, pairs, repeats, vocabulary
from splatworks.capture.poses.examining import examine, load_features, read_device
from splatworks.capture.poses.features import NORM, Features, match
from splatworks.capture.poses.result import load_result
from splatworks.capture.types import Tracks
from splatworks.errors import SplatworksError
from splatworks.geometry.rigid import centers

CAMERAS = raycast.arc(12, 100)
NAMES = [f"{'ab'[k % 2]}/é {k:02d}.png" for k in np.random.default_rng(0).permutation(12)]


def picture(camera):
    return Image.fromarray(raycast.render(camera)[0][..., :3])


def noise(seed):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (45, 60), np.uint8)).resize((240, 180))


def errors(capture, cameras):
    """The worst position error, in true units, the worst rotation error and the tilt of the world, in degrees."""
    found = np.array([photo.cam_from_world for photo in capture.photos])
    truth = np.array([camera.cam_from_world for camera in cameras])
    turns = Rotation.from_matrix(truth[:, :3, :3].transpose(0, 2, 1) @ found[:, :3, :3])
    a, b = (own - own.mean(0) for own in (turns.mean().apply(centers(found)), centers(truth)))
    position = np.linalg.norm(a * (a * b).sum() / (a * a).sum() - b, axis=1).max()
    tilt = np.arccos(turns.mean().as_matrix()[1, 1])
    return position, np.degrees((turns * turns.mean().inv()).magnitude().max()), np.degrees(tilt)


def misses(capture):
    """The pixels between each sighting and its point."""
    tracks = capture.points.tracks
    poses = np.array([photo.cam_from_world for photo in capture.photos])[tracks.photo]
    local = np.einsum("mij,mj->mi", poses[:, :3, :3], capture.points.xyz[tracks.point]) + poses[:, :3, 3]
    projected = local[:, :2] / local[:, 2:] * capture.photos[0].lens.params[0] + (120, 90)
    return np.linalg.norm(projected - tracks.xy, axis=1)


@pytest.fixture(scope="module")
def solved(tmp_path_factory):
    """Nested, shuffled photos: one stored on its side, one upside down, one masked, and three that are of no use."""
    source = tmp_path_factory.mktemp("capture")
    for folder in "images/a", "images/b", "masks/a", "masks/b":
        (source / folder).mkdir(parents=True)
    for i, (name, camera) in enumerate(zip(NAMES, CAMERAS, strict=True)):
        exif = Image.Exif()
        exif[Base.Orientation], angle = {3: (6, 90), 4: (3, 180)}.get(i, (1, 0))
        picture(camera).rotate(angle, expand=True).save(source / "images" / name, exif=exif)
    Image.fromarray(np.tile(np.arange(240) >= 80, (180, 1))).save(source / "masks" / NAMES[6])
    (source / "images/broken.jpg").write_bytes(b"\xff\xd8 no picture")
    Image.new("RGB", (200, 100), "grey").save(source / "images/wall.png")
    noise(0).save(source / "images/other.png")
    run = tmp_path_factory.mktemp("run")
    return source, run, find_poses(source, run, seed=1)


def test_poses_and_lens_are_true_and_upright(solved):
    capture = solved[2]
    assert [photo.name for photo in capture.photos] == sorted(NAMES)
    position, rotation, tilt = errors(capture, [CAMERAS[NAMES.index(photo.name)] for photo in capture.photos])
    assert position < 0.04
    assert rotation < 0.4
    assert tilt < 1
    (lens,) = {photo.lens for photo in capture.photos}
    assert lens.params == pytest.approx((230, 120, 90, 0), rel=0.02, abs=0.02)
    assert all(photo.upright and photo.path.is_file() for photo in capture.photos)


def test_tracks_fit_their_points_and_respect_the_mask(solved):
    capture = solved[2]
    tracks = capture.points.tracks
    assert len(capture.points.xyz) > 300
    assert np.median(misses(capture)) < 0.3
    assert tracks.xy[tracks.photo == sorted(NAMES).index(NAMES[6]), 0].min() > 80


def test_every_photo_left_out_has_its_reason(solved):
    left_out = solved[2].left_out
    assert list(left_out) == ["broken.jpg", "other.png", "wall.png"]
    for reason, word in zip(left_out.values(), ["damaged", "overlap", "texture"], strict=True):
        assert word in reason


def test_an_interrupted_run_ends_like_an_unbroken_one(solved, tmp_path):
    source, run, capture = solved
    work = shutil.copytree(run, tmp_path / "run") / "work/poses"
    (work / "result.npz").unlink()
    (work / "features/3.npz").unlink()
    (work / "global").rename(work / "global.partial")
    with closing(sqlite3.connect(work / "matches.db")) as database, database:
        for table in "matches", "two_view_geometries":
            database.execute(f"DELETE FROM {table} WHERE pair_id % 2 = 0")
    kept = (work / "features/4.npz").stat().st_mtime_ns
    again = find_poses(source, tmp_path / "run", seed=1)
    assert (work / "features/4.npz").stat().st_mtime_ns == kept
    assert np.array_equal(again.points.xyz, capture.points.xyz)


def test_photos_are_placed_one_at_a_time_if_the_global_mapper_finds_nothing(solved, tmp_path):
    work = shutil.copytree(solved[1], tmp_path / "run") / "work/poses"
    (work / "result.npz").unlink()
    for file in (work / "global").iterdir():
        file.write_bytes(bytes(8))  # a count of zero
    capture = find_poses(solved[0], tmp_path / "run", seed=1)
    assert (work / "incremental").exists()
    assert errors(capture, [CAMERAS[NAMES.index(name)] for name in sorted(NAMES)])[0] < 0.04


def test_a_finished_run_starts_no_child(solved, monkeypatch):
    source, run, capture = solved
    monkeypatch.setattr("splatworks.capture.poses.run_child", None)
    assert np.array_equal(find_poses(source, run, seed=1).points.xyz, capture.points.xyz)


def test_a_video_and_then_another_in_its_place(tmp_path):
    def film(cameras, keep=False):
        with av.open(str(tmp_path / "clip.mp4"), "w") as container:
            stream = container.add_stream("libx264", 30, {"crf": "10"}, width=240, height=180)
            for frame in [*(av.VideoFrame.from_image(picture(camera)) for camera in cameras), None]:
                container.mux(stream.encode(frame))
        return find_poses(tmp_path / "clip.mp4", tmp_path, seed=0, keep=keep)

    capture = film(CAMERAS[:8])
    assert capture.kind == "video"
    assert [photo.path for photo in capture.photos] == [tmp_path / "images" / f"{i:06d}.jpg" for i in range(8)]
    assert errors(capture, CAMERAS[:8])[0] < 0.05
    with pytest.raises(SplatworksError, match="another video"):
        film(CAMERAS[:4], keep=True)
    assert all(photo.path.exists() for photo in capture.photos)
    with pytest.raises(SplatworksError, match="hardly moves"):
        film(CAMERAS[:1] * 4)


@pytest.mark.parametrize("cause", ["parallax", "texture", "overlap"])
def test_failures_name_their_cause(tmp_path, cause):
    for i in range(6):
        if cause == "parallax":
            image = picture(raycast.look_at((0, -2.2, -3.5), target=(0.4 * i - 1, 0, 0)))
        else:
            image = noise(i) if cause == "overlap" else Image.new("L", (240, 180), 100 + i)
        image.save(tmp_path / f"{i}.png")
    with pytest.raises(SplatworksError, match=f"(no|too little) {cause}"):
        find_poses(tmp_path, tmp_path / "run", seed=0)


def test_too_little_input(tmp_path):
    with pytest.raises(SplatworksError, match="has 0 photos"):
        find_poses(tmp_path, tmp_path / "run", seed=0)
    with pytest.raises(SplatworksError, match="does not exist"):
        find_poses(tmp_path / "gone.mp4", tmp_path / "run", seed=0)


@pytest.mark.parametrize(
    ("tags", "focal"),
    [
        ({Base.FocalLengthIn35mmFilm: 27}, 225),
        ({Base.FocalLength: 27.0, Base.FocalPlaneXResolution: 2540.0, Base.ExifImageWidth: 3600}, 225),
        ({Base.FocalLengthIn35mmFilm: 0, Base.FocalLength: 4.0, Base.FocalPlaneXResolution: 0.0}, None),
    ],
)
def test_focal_length_from_exif(tmp_path, tags, focal):
    exif = Image.Exif()
    exif[IFD.Exif] = tags
    Image.new("RGB", (300, 200)).save(tmp_path / "a.jpg", exif=exif)
    assert read_device(tmp_path / "a.jpg").focal == pytest.approx(focal)


def test_features_of_a_reduced_photo_scale_back_exactly(tmp_path):
    y, x = np.mgrid[:1001, :1503] + 0.5
    spot = 255 * np.exp(-((x - 1400.25) ** 2 + (y - 900.75) ** 2) / 50)
    Image.fromarray(spot.round().astype(np.uint8)).save(tmp_path / "a.png")
    device = examine(tmp_path / "a.png", None, tmp_path / "a.npz")
    assert device.scale < 0.9
    np.testing.assert_allclose(load_features(tmp_path / "a.npz").xy[0] / device.scale, (1400.25, 900.75), atol=0.15)


def test_pairs_grow_linearly_and_find_neighbours_under_shuffled_names():
    rng = np.random.default_rng(0)
    count, place = 200, rng.permutation(200)
    landmarks = rng.integers(0, 90, (count * 20 + 100, 128), np.uint8)
    alike = pairs.likeness(lambda i: landmarks[20 * place[i] :][:100], count, seed=0)
    chosen = pairs.first_pairs(alike)
    assert len(chosen) <= 12 * count
    assert sum(abs(place[i] - place[j]) == 1 for i, j in chosen) == count - 1


def descriptors(values):
    return (NORM * values / np.linalg.norm(values, axis=1, keepdims=True)).round().astype(np.uint8)


def test_probing_words_finds_nearly_all_matches():
    rng = np.random.default_rng(0)
    landmarks = rng.uniform(0, 1, (3000, 12)) ** 3 @ rng.uniform(0, 1, (12, 128)) ** 4
    both = [descriptors(abs(part + rng.normal(0, 0.01, part.shape))) for part in (landmarks[:2000], landmarks[1000:])]
    words = vocabulary.learn_words(both.__getitem__, 2, seed=0)
    found = vocabulary.match_filed(*(vocabulary.Filed.of(own, words) for own in both))
    probed, exact = (set(map(tuple, pairs.tolist())) for pairs in (found, match(*both)))
    assert len(exact) > 900
    assert len(probed & exact) > 0.97 * len(exact)
    assert len(probed - exact) < 0.05 * len(exact)


def test_keys_follow_the_pace_and_each_change_of_lens():
    landmarks = descriptors(np.random.default_rng(0).uniform(0, 1, (6000, 128)) ** 4)
    starts = np.r_[np.arange(100), 100 + 25 * np.arange(100), 2600 + 150 * np.arange(20)]
    features = [Features(None, landmarks[start:][:200], None) for start in starts]
    with ThreadPoolExecutor(2) as pool:
        found = repeats.find_repeats(features.__getitem__, [i == 30 for i in range(220)], pool, seed=0)
        assert not repeats.find_repeats(features.__getitem__, [0] * 200, pool, seed=0)
    keys = np.setdiff1d(np.arange(220), list(found))
    assert {0, 30, *range(200, 220)} <= set(keys)
    assert np.sum(keys < 100) <= 12 and np.diff(starts[keys[keys <= 200]]).max() <= 100
    for i, links in found.items():
        assert list(links) == [keys[keys < i][-1], keys[keys > i][0]]
        assert all(
            len(both) >= 100 and (starts[k] + both[:, 0] == starts[i] + both[:, 1]).all() for k, both in links.items()
        )


def test_repeats_are_placed_as_truly_as_their_keys(tmp_path, monkeypatch):
    (tmp_path / "few_keys.py").write_text(
        "from splatworks.capture.poses import repeats\n"
        "from splatworks.capture.poses.solve import solve\n"
        "repeats.ALL_KEYS_UP_TO, repeats._LONGEST, repeats._SHARE = 0, 2, 0.1\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    cameras, masks = raycast.arc(13, 60), dict.fromkeys(f"{i:02d}.png" for i in range(13))
    for name, camera in zip(masks, cameras, strict=True):
        picture(camera).save(tmp_path / name)
    run_child("few_keys", "solve", source=tmp_path, folder=tmp_path, names=list(masks), masks=[None] * 13,
              result=tmp_path / "result.npz", seed=0)  # fmt: skip
    with closing(sqlite3.connect(tmp_path / "matches.db")) as database:
        assert database.execute("SELECT COUNT(*) FROM images").fetchone() == (7,)
    capture = load_result(tmp_path / "result.npz", "photos", tmp_path, masks)
    position, rotation, _ = errors(capture, cameras)
    assert position < 0.04 and rotation < 0.4
    assert np.bincount(capture.points.tracks.photo).min() > 100
    assert np.median(misses(capture)) < 0.3


def test_further_pairs_bridge_separate_groups():
    alike = np.kron(np.eye(2), np.ones((10, 10)))
    alike[3, 15] = alike[15, 3] = 0.5
    inliers = {(i, j): 200 for i in range(20) for j in range(i + 1, 20) if i // 10 == j // 10}
    assert (3, 15) in pairs.further_pairs(alike, inliers, close_loops=False)


@pytest.mark.parametrize("degrees", [40, 360])
def test_framing_undoes_any_similarity_despite_cameras_on_their_side(degrees):
    poses = np.array([camera.cam_from_world for camera in raycast.arc(30, degrees)])
    poses[::10, :3] = Rotation.from_euler("z", 90, degrees=True).as_matrix() @ poses[::10, :3]
    xyz = np.random.default_rng(0).normal((0, -0.4, 0), 0.3, (200, 3))
    photo, point = np.divmod(np.arange(30 * 200), 200)
    old_from_new = np.eye(4)
    old_from_new[:3] = np.c_[Rotation.from_rotvec((2, 1, -1)).as_matrix(), (50, -20, 9)]
    moved, scaled = poses @ old_from_new, 7 * (xyz - old_from_new[:3, 3]) @ old_from_new[:3, :3]
    moved[:, :3, 3] *= 7
    upright, points = framing.stand_upright(moved, scaled, Tracks(point, photo, np.zeros((len(point), 2))))
    np.testing.assert_allclose(upright[:, :3, 1], poses[:, :3, 1], atol=0.04)
    assert np.linalg.norm(points.mean(0)) < 0.15
    assert np.median(np.linalg.norm(centers(upright), axis=1)) == pytest.approx(4)

    moved[5, :3, 3] *= 100
    assert np.flatnonzero(framing.far_flung(moved, scaled)).tolist() == [5]
