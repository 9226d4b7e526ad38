"""Turntable poses match the true ones by all three routes, and captures in which nothing turns are refused."""

import shutil

import av
import numpy as np
import pytest
from capture import raycast, turning
from capture.turning import HIGH, LOW, backdrop, errors, motion, photo, seen_from

from splatworks.capture.start_points import start_points
from splatworks.capture.turntable import pose_turntable
from splatworks.capture.turntable.charuco import STANDARD_BOARD
from splatworks.capture.turntable.solve import solve
from splatworks.errors import SplatworksError
from splatworks.geometry.rigid import moved

# A whole turn in uneven steps that ends where it began, and from higher up a partial one the other way.
DEGREES = [*np.arange(0, 360, 20) + np.random.default_rng(0).uniform(-4, 4, 18) * (np.arange(18) > 0), 360]
DEGREES += [100, 85, 66, 52, 33, 20]
STANDS = [LOW] * 19 + [HIGH] * 6
CAMERAS = [seen_from(stand, motion(degrees)) for stand, degrees in zip(STANDS, DEGREES, strict=True)]
REFUSAL = r"Nothing turns in .*splatworks reconstruct"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    pictures = [photo(camera, backdrop(stand)) for camera, stand in zip(CAMERAS, STANDS, strict=True)]
    return turning.write(tmp_path_factory.mktemp("turntable"), pictures)


@pytest.fixture(scope="module")
def solved(source, tmp_path_factory):
    folder = shutil.copytree(source / "images", tmp_path_factory.mktemp("copy") / "images")
    (folder / "broken.jpg").write_bytes(b"\xff\xd8 no picture")
    run = tmp_path_factory.mktemp("run")
    return folder, run, pose_turntable(folder, run, seed=1)


def test_angles_stands_and_lens_are_true(solved):
    turntable = solved[2]
    assert list(turntable.capture.left_out) == ["broken.jpg"]
    assert list(turntable.stands.values()) == [0] * 19 + [1] * 6
    assert (turntable.source, turntable.on_axis, turntable.metric) == ("pictures", True, False)
    assert np.degrees(list(turntable.angles.values())[:19]) == pytest.approx(DEGREES[:19], abs=0.3)
    rotation, tilt, _ = errors(turntable, CAMERAS)
    assert rotation < 0.4
    assert tilt < 0.2
    (lens,) = {photo.lens for photo in turntable.capture.photos}
    assert lens.params[0] == pytest.approx(LOW.fx, rel=0.02)
    assert turntable.error < 0.5


def test_a_pose_is_its_room_and_its_angle(solved):
    turntable = solved[2]
    for own in turntable.capture.photos:
        composed = turntable.cam_from_room[own.name] @ motion(np.degrees(turntable.angles[own.name]))
        assert composed == pytest.approx(own.cam_from_world, abs=0.01)


def test_points_are_the_objects_and_survive_holding_out(solved):
    capture, scale = solved[2].capture, errors(solved[2], CAMERAS)[2]
    first = capture.photos[0].cam_from_world

    def distances(xyz):
        local = scale * (xyz @ first[:3, :3].T + first[:3, 3])
        return raycast.distance_to_surface(local @ LOW.cam_from_world[:3, :3] + LOW.center, floor=False)

    assert np.percentile(distances(capture.points.xyz), 90) < 0.08
    assert np.median(distances(start_points(capture, capture.photos[1:], seed=0).xyz)) < 0.03


def test_a_second_call_reuses_the_result(solved, monkeypatch):
    monkeypatch.setattr("splatworks.capture.turntable.run_child", None)
    assert pose_turntable(*solved[:2], seed=1).angles == solved[2].angles


def test_cut_outs_repeat_exactly(tmp_path):
    source = turning.write(tmp_path / "in", [photo(camera, None) for camera in CAMERAS[19:]])
    first, second = (pose_turntable(source, tmp_path / run, seed=3) for run in "ab")
    assert first.angles == second.angles
    assert np.degrees(list(first.angles.values())) == pytest.approx(np.subtract(DEGREES[19:], 100), abs=1)


def test_an_object_turned_by_hand_gets_its_own_poses(tmp_path):
    shifts = np.random.default_rng(2).normal(0, 0.15, (10, 3)) * (1, 0, 1)
    cameras = [seen_from(HIGH, motion(15 * k, shift)) for k, shift in enumerate(shifts)]
    source = turning.write(tmp_path / "in", [photo(camera, backdrop(HIGH)) for camera in cameras])
    turntable = pose_turntable(source, tmp_path / "run", seed=0)
    assert not turntable.on_axis
    assert set(turntable.stands.values()) == {0}
    assert max(errors(turntable, cameras)[:2]) < 1


def test_a_long_capture_by_two_cameras_in_turn_is_fitted_on_a_few_photos(tmp_path, monkeypatch):
    degrees = np.repeat([*range(0, 39, 3), 36, 36, *range(39, 66, 3)], 2)  # with a pause
    stands = [LOW, HIGH] * (len(degrees) // 2)
    cameras = [seen_from(stand, motion(angle)) for stand, angle in zip(stands, degrees, strict=True)]
    source = turning.write(tmp_path, [photo(camera, backdrop(s)) for camera, s in zip(cameras, stands, strict=True)])
    monkeypatch.setattr("splatworks.capture.turntable.keys.ENOUGH_KEYS", 16)
    monkeypatch.setattr("splatworks.capture.turntable.run_child", lambda _, __, **arguments: solve(**arguments))
    turntable = pose_turntable(source, tmp_path / "run", seed=0)
    assert list(turntable.stands.values()) == [0, 1] * (len(degrees) // 2)
    assert errors(turntable, cameras)[0] < 1
    tracks = turntable.capture.points.tracks
    assert len(np.unique(tracks.photo)) < 0.5 * len(degrees)
    poses = np.array([own.cam_from_world for own in turntable.capture.photos])[tracks.photo]
    local, (focal, *middle) = (
        moved(poses, turntable.capture.points.xyz[tracks.point]),
        turntable.capture.photos[0].lens.params[:3],
    )
    assert np.median(np.abs(focal * local[:, :2] / local[:, 2:] + middle - tracks.xy)) < 0.5

    monkeypatch.setattr("splatworks.capture.turntable.solve.MAX_TURNTABLE_VIEWS", 10)
    (tmp_path / "run" / "work" / "poses" / "turntable.json").unlink()
    with pytest.raises(SplatworksError, match="more than 10 photos that differ much from their neighbours"):
        pose_turntable(source, tmp_path / "run", seed=0)


def test_the_background_tells_how_the_camera_shook(tmp_path):
    shifts = np.random.default_rng(3).integers(-3, 4, (8, 2))
    pictures = [photo(camera, backdrop(LOW)) for camera in CAMERAS[:8]]
    pictures = [picture[6 + y : y - 6, 6 + x : x - 6] for picture, (x, y) in zip(pictures, shifts, strict=True)]
    turntable = pose_turntable(turning.write(tmp_path / "in", pictures), tmp_path / "run", seed=0)
    rooms, focal = np.array(list(turntable.cam_from_room.values())), turntable.capture.photos[0].lens.params[0]
    ahead = rooms[:, :3, :3] @ rooms[0, 2, :3]
    assert focal * ahead[:, :2] / ahead[:, 2:] == pytest.approx(shifts[0] - shifts, abs=0.5)
    assert np.degrees(list(turntable.angles.values())) == pytest.approx(DEGREES[:8], abs=2)


STEEP = raycast.look_at((0, -5.2, -3.6), (0, 0, 0), (400, 340), 380.0)


def test_the_standard_board_gives_metres_and_the_platter(tmp_path):
    cameras = [seen_from(STEEP, motion(20 * k)) for k in range(7)]
    pictures = [photo(camera, turning.with_board(backdrop(STEEP), camera, STANDARD_BOARD, 22)) for camera in cameras]
    turntable = pose_turntable(turning.write(tmp_path / "in", pictures), tmp_path / "run", seed=0)
    assert (turntable.source, turntable.metric) == ("board", True)
    assert errors(turntable, cameras)[2] == pytest.approx(22, rel=0.01)
    height = np.linalg.inv(turntable.capture.photos[0].cam_from_world)[:3, 3] @ turntable.up
    assert height - turntable.platter == pytest.approx(5.2 / 22, rel=0.01)


def test_a_board_that_lies_still_gives_no_scale(tmp_path):
    behind = turning.with_board(backdrop(STEEP), STEEP, STANDARD_BOARD, 22)
    source = turning.write(tmp_path / "in", [photo(seen_from(STEEP, motion(15 * k)), behind) for k in range(6)])
    with pytest.raises(SplatworksError, match="does not turn with the object"):
        pose_turntable(source, tmp_path / "run", seed=0, board="standard")


def test_a_named_board_must_be_there(source, tmp_path):
    with pytest.raises(SplatworksError, match="board 5x7:30:4x4_50 is not found"):
        pose_turntable(source, tmp_path, seed=0, board="5x7:30:4x4_50")


def test_supplied_matrices_hold_for_any_motion(tmp_path):
    stands = raycast.arc(7, 20)
    matrices = [motion(-12 * k, (0.3 * np.sin(k), 0, 0.1 * k)) for k in range(7)]
    cameras = [seen_from(stand, matrix) for stand, matrix in zip(stands, matrices, strict=True)]
    rooms = [raycast.render(seen_from(stand, motion(0, (20, 3, 20))))[0][..., :3] for stand in stands]
    source = turning.write(tmp_path / "in", [photo(*pair) for pair in zip(cameras, rooms, strict=True)])
    turning.write_transforms(source, stands, [*matrices[:5], matrices[5].T])
    turntable = pose_turntable(source, tmp_path / "run", seed=0)
    assert (turntable.source, turntable.stands, turntable.on_axis) == ("supplied", None, False)
    assert "transposed" in turntable.capture.left_out["05.png"]
    assert turntable.capture.left_out["06.png"] == "has no object_matrix"
    for own, camera, stand in zip(turntable.capture.photos, cameras[:5], stands[:5], strict=True):
        assert own.cam_from_world == pytest.approx(camera.cam_from_world)
        assert turntable.cam_from_room[own.name] == pytest.approx(stand.cam_from_world)
    assert turntable.up == pytest.approx((0, -1, 0))
    assert np.degrees(list(turntable.angles.values())) == pytest.approx(-12 * np.arange(5))
    assert np.percentile(raycast.distance_to_surface(turntable.capture.points.xyz, floor=False), 80) < 0.05


def test_cameras_in_the_objects_frame_keep_it(source, tmp_path):
    object_from_given = raycast.look_at((1, 2, 3)).cam_from_world
    cameras = [seen_from(camera, object_from_given) for camera in CAMERAS]
    turning.write_transforms(shutil.copytree(source, tmp_path / "in"), cameras)
    turntable = pose_turntable(tmp_path / "in", tmp_path / "run", seed=0)
    assert list(turntable.stands.values()) == [0] * 19 + [1] * 6
    assert turntable.on_axis
    assert object_from_given[:3, :3] @ turntable.up == pytest.approx((0, -1, 0), abs=1e-3)
    assert (object_from_given @ (*turntable.pivot, 1))[[0, 2]] == pytest.approx(0, abs=1e-3)
    assert np.degrees(list(turntable.angles.values())[:19]) == pytest.approx(DEGREES[:19])
    assert turntable.capture.photos[7].cam_from_world == pytest.approx(cameras[7].cam_from_world)
    assert turntable.cam_from_room["07.png"] == pytest.approx(cameras[0].cam_from_world, abs=0.01)


@pytest.mark.parametrize("posed", [False, True])
def test_a_camera_that_circles_a_still_scene_is_refused(tmp_path, posed):
    cameras = [seen_from(HIGH, motion(12 * k)) for k in range(8)]
    source = turning.write(tmp_path / "in", [raycast.render(camera)[0][..., :3] for camera in cameras])
    if posed:
        turning.write_transforms(source, cameras)
    with pytest.raises(SplatworksError, match=REFUSAL):
        pose_turntable(source, tmp_path / "run", seed=0)


def test_identical_pictures_and_identical_matrices_are_refused(tmp_path):
    source = turning.write(tmp_path / "in", [photo(LOW, backdrop(LOW))] * 4)
    with pytest.raises(SplatworksError, match=REFUSAL):
        pose_turntable(source, tmp_path / "run", seed=0)
    turning.write_transforms(source, raycast.arc(4, 30), [motion(5)] * 4)
    with pytest.raises(SplatworksError, match="same object_matrix"):
        pose_turntable(source, tmp_path / "run", seed=0)


def test_a_video_of_a_small_object_is_followed_through_a_pause(tmp_path):
    stand = raycast.look_at((0, -2.5, -4.5), size=(320, 240))
    degrees = [*range(0, 30, 3), *[30] * 15, *range(33, 60, 3)]
    pictures = {angle: photo(seen_from(stand, motion(angle)), backdrop(stand)) for angle in set(degrees)}
    with av.open(str(tmp_path / "turn.mp4"), "w") as container:
        stream = container.add_stream("libx264", 30, {"crf": "12"}, width=320, height=240)
        for angle in degrees:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pictures[angle], "rgb24")))
        container.mux(stream.encode())
    turntable = pose_turntable(tmp_path / "turn.mp4", tmp_path / "run", seed=0)
    truth = np.array([degrees[int(name[:6])] for name in turntable.angles])
    assert len(truth) > 12
    assert (truth == 30).sum() <= 2
    assert np.degrees(list(turntable.angles.values())) == pytest.approx(truth - truth[0], abs=2)
    assert turntable.capture.photos[0].path.parent == tmp_path / "run" / "images"
