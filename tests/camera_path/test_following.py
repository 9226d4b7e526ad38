"""Poses of small ray-cast videos against their true paths. Errors are in pixels of a 256-pixel frame."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest
from camera_path.filming import LENS, bob_error, film, path, plain_wall, slips, texture, turn_errors, with_subject
from scipy.spatial.transform import Rotation

from splatworks.capture.camera_path import BRIDGED, FALLBACK, FULL, ROTATION, Journal, follow_camera, following, linking

WALK, HELD = path((0.8, 0, 0.6)), path(bob=0)
BARREL = replace(LENS, k1=-0.1)
X, Y = np.meshgrid(np.arange(LENS.width, dtype=np.float32), np.arange(LENS.height, dtype=np.float32))


@cache
def walk():
    return film(WALK, 40)


def shots_of(frames, **options):
    """With a check of what holds for any video."""
    shots = list(follow_camera(iter(frames), **options))
    assert [time for shot in shots for time in shot.times] == [frame[0] for frame in frames]
    for shot in shots:
        assert frames[shot.first][0] == shot.times[0]
        for values in shot.world_from_cam, shot.depths, shot.offsets, shot.model:
            assert len(values) == len(shot.times) and np.isfinite(values).all()
        assert (shot.depths > 0).all()
    return shots


def shot_of(frames, **options):
    (shot,) = shots_of(frames, **options)
    return shot


def changed(frames, changes):
    return [(time, changes[i](luma) if i in changes else luma) for i, (time, luma) in enumerate(frames)]


def test_a_walk_gives_its_lens_readout_and_bob():
    frames = film(WALK, 40, lens=BARREL, readout=0.025)
    shot = shot_of(frames)
    assert (shot.model == FULL).all()
    assert shot.lens.fx == pytest.approx(LENS.fx, rel=0.03)
    assert shot.lens.k1 == pytest.approx(-0.1, abs=0.02)
    assert shot.readout == pytest.approx(0.025, abs=0.002)
    assert turn_errors(shot, WALK).max() < 0.08
    assert bob_error(shot, WALK) < 0.08
    assert slips(shot, frames).max() < 0.05
    assert slips(replace(shot, offsets=0 * shot.offsets), frames).max() > 0.1


def test_a_pan_only_turns():
    pan = path(pan=0.5, bob=0)
    shot = shot_of(film(pan, 30, lens=BARREL, readout=-0.02))
    assert (shot.model == ROTATION).all()
    assert not shot.world_from_cam[:, :3, 3].any()
    assert shot.lens.fx == pytest.approx(LENS.fx, rel=0.02)
    assert shot.readout == pytest.approx(-0.02, abs=0.002)
    assert np.median(turn_errors(shot, pan)) < 0.03


def swing(seconds):
    """A pan of 46 degrees that takes `seconds`, in the middle of 40 frames."""

    def poses(times):
        result = path(shake=0.1, bob=0)(times)
        yaws = 0.4 * np.cos(np.pi * np.clip((times - 2 / 3) / seconds + 0.5, 0, 1))
        result[:, :3, :3] = Rotation.from_rotvec(np.outer(yaws, (0, 1, 0))).as_matrix() @ result[:, :3, :3]
        return result

    return poses


def test_a_wide_pan_with_a_long_lens_only_turns():
    shot = shot_of(film(swing(4 / 3), 40, lens=replace(LENS, fx=330.0, fy=330.0)))
    assert (shot.model == ROTATION).all()
    assert shot.lens.fx == pytest.approx(330, rel=0.01)


def test_the_blur_of_a_quick_pan_is_not_parallax():
    poses, lens = swing(0.5), replace(LENS, fx=300.0, fy=300.0)
    early, late = film(poses, 40, lens=lens), film(lambda times: poses(times + 0.006), 40, lens=lens)
    shot = shot_of([(time, a // 2 + b // 2) for (time, a), (_, b) in zip(early, late, strict=True)])
    assert (shot.model == ROTATION).all()


def test_a_still_camera_stays_still_in_noise():
    noise = np.random.default_rng(0).normal(0, 2, (20, *X.shape))
    shot = shot_of([(i / 30, (walk()[0][1] + noise[i]).clip(0, 255).astype(np.uint8)) for i in range(20)])
    assert (shot.model == ROTATION).all()
    assert np.abs(shot.world_from_cam - np.eye(4)).max() * shot.lens.fx < 0.05


def test_blank_and_smeared_frames_are_bridged_and_the_chain_stays_true():
    changes = dict.fromkeys((0, 12, 13, 14, 39), np.zeros_like)
    changes |= {22: lambda luma: cv2.blur(luma, (61, 61)), 27: lambda luma: cv2.blur(luma, (9, 1))}
    changes |= {32: lambda luma: cv2.convertScaleAbs(luma, alpha=1.3, beta=70)}
    shot = shot_of(changed(walk(), changes))
    assert np.flatnonzero(shot.model == BRIDGED).tolist() == [0, 12, 13, 14, 22, 39]
    known = shot.model == FULL
    linked = replace(shot, times=shot.times[known], world_from_cam=shot.world_from_cam[known])
    assert turn_errors(linked, WALK).max() < 0.3


def test_a_long_gap_stays_in_the_shot_and_keeps_the_pace():
    shot = shot_of(changed(film(WALK, 48), dict.fromkeys(range(15, 33), np.zeros_like)))
    assert shot.model.tolist() == [FULL] * 15 + [BRIDGED] * 18 + [FULL] * 15
    speeds = np.linalg.norm(np.diff(shot.world_from_cam[:, :3, 3], axis=0), axis=1)
    assert speeds.max() < 3 * speeds.min()


def test_repeated_frames_share_a_pose():
    shot = shot_of([(time, walk()[i // 2 * 2][1]) for i, (time, _) in enumerate(walk()[:24])])
    assert (shot.model == FULL).all()
    np.testing.assert_array_equal(shot.world_from_cam[::2], shot.world_from_cam[1::2])
    np.testing.assert_array_equal(shot.offsets[::2], shot.offsets[1::2])


def test_a_cut_or_a_new_size_starts_a_shot():
    frames = film(HELD, 8) + film(HELD, 20, seed=3)[8:]
    frames[15:] = [(time, luma[:100]) for time, luma in frames[15:]]
    assert [(shot.first, shot.lens.height) for shot in shots_of(frames)] == [(0, 144), (8, 144), (15, 100)]


@pytest.mark.parametrize(("poses", "model"), [(WALK, FULL), (HELD, ROTATION)])
def test_a_subject_that_fills_half_the_view_is_not_followed(poses, model):
    frames = with_subject(film(poses, 40), lambda t: (60 + 12 * np.sin(5 * t), 25 + 6 * np.sin(9 * t)), (140, 130))
    shot = shot_of(frames)
    assert (shot.model == model).all()
    assert turn_errors(shot, poses).max() < 0.3


def test_a_subject_before_a_plain_wall_is_not_followed():
    wall = film(HELD, 40, paint=plain_wall())
    shot = shot_of(with_subject(wall, lambda t: (80 + 25 * np.sin(4 * t), 25 + 5 * np.sin(9 * t)), (100, 125)))
    assert (shot.model == ROTATION).all()
    assert turn_errors(shot, HELD).max() < 0.5


def test_a_bus_that_passes_a_still_camera_does_not_move_it():
    frames = [(i / 30, walk()[0][1]) for i in range(50)]
    shot = shot_of(with_subject(frames, lambda t: (130 * t - 190, 10), (190, 125)))
    assert (shot.model == ROTATION).all()
    assert np.abs(shot.world_from_cam - np.eye(4)).max() * shot.lens.fx < 0.3


def test_masked_pixels_are_not_tracked():
    frames = with_subject(film(HELD, 15), lambda t: (0, 0), (170, 144))
    assert turn_errors(shot_of(frames), HELD).max() > 1
    assert turn_errors(shot_of([(*frame, X > 172) for frame in frames]), HELD).max() < 0.4


def test_a_scene_that_is_not_rigid_falls_back():
    waves = [cv2.GaussianBlur(texture(seed)[:144, :256] - 128, (0, 0), 10) for seed in range(4)]
    a, b, c, d = (6 * wave / wave.std() for wave in waves)
    frames = []
    for time, luma in film(HELD, 40):
        s, t = float(np.sin(3 * time)), float(np.cos(4 * time))
        frames.append((time, cv2.remap(luma, X + a * s + b * t, Y + c * t + d * s, 1, borderMode=cv2.BORDER_REFLECT)))
    shot = shot_of(frames)
    assert (shot.model == FALLBACK).all()
    assert not shot.world_from_cam[:, :3, 3].any()
    assert np.median(turn_errors(shot, HELD)) < 0.8


def test_jello_goes_into_the_offsets():
    frames = [
        (time, cv2.remap(luma, X + 0.45 * np.sin(Y / 25 + float(70 * time)), Y, 1, borderMode=cv2.BORDER_REFLECT))
        for time, luma in film(HELD, 30)
    ]
    shot = shot_of(frames)
    assert np.median(slips(shot, frames)) < min(
        0.1, 0.25 * np.median(slips(replace(shot, offsets=0 * shot.offsets), frames))
    )


def test_a_zoom_is_still_followed():
    frames = film(WALK, 40, zoom=lambda time: 1 + 0.6 * np.clip(time - 0.3, 0, 0.8))
    shot = shot_of(frames)
    assert slips(shot, frames).max() < 0.15
    assert np.abs(shot.offsets).max() < 1


def test_stretches_join_without_a_kink(monkeypatch):
    monkeypatch.setattr(following, "STRETCH", 24)
    monkeypatch.setattr(following, "OVERLAP", 8)
    monkeypatch.setattr(following, "_CALIBRATING", 2)
    frames = film(WALK, 70)
    shot = shot_of(frames)
    assert (shot.model == FULL).all()
    assert turn_errors(shot, WALK).max() < 0.06
    assert bob_error(shot, WALK) < 0.06
    assert slips(shot, frames).max() < 0.06


def test_an_interrupted_shot_goes_on_from_its_journal_to_the_same_poses(monkeypatch, tmp_path):
    for name, value in ("STRETCH", 12), ("OVERLAP", 4), ("_CALIBRATING", 1):
        monkeypatch.setattr(following, name, value)
    monkeypatch.setattr(linking, "BOOKMARK_EVERY", 7)
    frames = film(HELD, 6, seed=3) + [(time + 1, luma) for time, luma in changed(walk(), {27: np.zeros_like})]

    def until(first, stop):
        journal = Journal(tmp_path, first)
        yield from follow_camera(broken(frames[journal.start : stop], stop < len(frames)), journal=journal)

    def broken(some, is_broken):
        yield from some
        if is_broken:
            raise OSError

    for first, stop, start in (0, 33, 28), (6, 44, 42):
        with pytest.raises(OSError):
            list(until(first, stop))
        assert Journal(tmp_path, 6).start == start
    (resumed,), (_, whole) = until(6, len(frames)), shots_of(frames)
    assert (resumed.first, resumed.lens) == (6, whole.lens) and not any(tmp_path.iterdir())
    for name in "times", "world_from_cam", "model", "depths", "offsets":
        np.testing.assert_array_equal(getattr(resumed, name), getattr(whole, name))


def test_a_camera_that_sets_off_changes_model_without_a_jump(monkeypatch):
    monkeypatch.setattr(following, "STRETCH", 24)
    monkeypatch.setattr(following, "OVERLAP", 8)

    def poses(times):
        result = HELD(times)
        result[:, 0, 3] = np.maximum(times - 0.9, 0) ** 2
        return result

    frames = film(poses, 50)
    shot = shot_of(frames)
    assert shot.model.tolist() == [ROTATION] * 16 + [FULL] * 34
    assert turn_errors(shot, poses).max() < 0.1
    assert slips(shot, frames).max() < 0.06


def test_wide_pixels_give_the_same_turns_twice_over():
    frames = [(time, cv2.resize(luma, (192, 144), interpolation=cv2.INTER_AREA)) for time, luma in walk()[:12]]
    shot, again = (shot_of(frames, pixel_aspect=4 / 3) for _ in range(2))
    assert (shot.lens.fx, shot.lens.fy) == pytest.approx((0.75 * LENS.fx, LENS.fy), rel=0.06)
    np.testing.assert_array_equal(shot.world_from_cam, again.world_from_cam)
    np.testing.assert_array_equal(shot.offsets, again.offsets)


@pytest.mark.parametrize("seed", [-1, 10**30, -(10**30)])
def test_any_integer_is_a_seed(seed):
    assert (shot_of(walk()[:3], seed=seed).model <= ROTATION).all()


@pytest.mark.parametrize("count", [0, 1, 2, 3])
def test_the_shortest_videos_work(count):
    shots = shots_of(walk()[:count])
    assert len(shots) == min(count, 1)
    assert all((shot.model <= ROTATION).all() for shot in shots)


@pytest.mark.parametrize("size", [(1, 1), (16, 9), (256, 2)])
def test_frames_too_small_to_track_are_bridged(size):
    assert (shot_of([(time, luma[: size[1], : size[0]]) for time, luma in walk()[:5]]).model == BRIDGED).all()
