"""The steady path, the coverage score and the windows."""

import math

import numpy as np
import pytest
import torch
from camera_path.filming import LENS, path

from splatworks import SplatworksError
from splatworks.capture.camera_path import FALLBACK, FULL, Shot
from splatworks.geometry.splats import Splats
from splatworks.jobs.stabilize import guard
from splatworks.jobs.stabilize.course import Course, windows_of
from splatworks.jobs.stabilize.coverage import coverage_score, covered_path, score_and_gradient
from splatworks.jobs.stabilize.scenery import Backdrop
from splatworks.jobs.stabilize.smoothing import LowPass, even_times, nudged, nudges_between, period_of

TIMES = np.arange(150) / 30


def course_of(poses, period=1.5, times=TIMES, model=None):
    count = len(times)
    model = np.full(count, FULL) if model is None else model
    arrays = np.full(count, 5.0), np.zeros((count, 2, 2, 2), np.float32)
    return Course.of(Shot(0, times, LENS, 0.0, poses(times), model, *arrays), (0, 0, 256, 144), period)


def roughness(poses, times=TIMES):
    speeds = nudges_between(poses[:-1], poses[1:], np.full(len(poses) - 1, 5.0)) / np.diff(times)[:, None]
    return np.sqrt(np.square(np.diff(speeds, axis=0)).mean())


def corrections(course):
    return np.linalg.norm(nudges_between(course.filmed, course.steady, course.shot.depths).reshape(-1, 2, 3), axis=2)


@pytest.mark.parametrize(
    ("thin", "low", "high", "scores"), [(100, 0.12, 0.95, (0.87, 0.78, 0.22)), (45, 0.54, 0.98, (0.96, 0.95, 0.85))]
)
def test_the_coverage_score_gives_the_papers_values(thin, low, high, scores):
    alpha = torch.where(torch.arange(1000) < thin, low, high)
    assert [float(coverage_score(alpha, sharpness)) for sharpness in (0, 1, 5)] == pytest.approx(scores, abs=0.005)


def wall(right):
    """Opaque, at a depth of 5, and ending at x = `right`."""
    x, y = (
        each.flatten() for each in torch.meshgrid(torch.arange(-6, right, 0.1), torch.arange(-4, 4, 0.1), indexing="xy")
    )
    ones = torch.ones(len(x))
    means = torch.stack([x, y, 5 * ones], 1)
    return Splats(means, torch.eye(4)[0] * ones[:, None], -2.3 * torch.ones_like(means), 4 * ones, 0 * means[:, None])


def test_a_scene_gives_its_nearness_also_in_its_holes(backend):
    means = torch.tensor([[0.0, 0, 4]])
    splats = Splats(means, torch.eye(4)[:1], torch.zeros(1, 3), torch.tensor([4.0]), 0 * means[:, None])
    nearness = Backdrop(splats, backend, (32, 18)).nearness(course_of(path(), times=TIMES[:3]), np.eye(4), (32, 18))
    assert nearness == pytest.approx(np.full((18, 32), 0.25), abs=2e-3)


def test_the_coverage_gradient_points_away_from_a_hole():
    projector, splats = course_of(path()).projector, wall(3.0)
    score, gradient = score_and_gradient(splats, projector.camera(np.eye(4), (64, 36)), 5.0)
    assert gradient[1] < 0 and gradient[3] < 0  # turn left, and move left
    for axis in 1, 3:
        moved = nudged(np.eye(4)[None], -0.02 * np.eye(6)[axis][None], np.array([5.0]))[0]
        assert score_and_gradient(splats, projector.camera(moved, (64, 36)), 5.0)[0] > score + 0.01


def test_the_rendering_loss_leads_off_a_hole_without_jitter():
    course = course_of(path(shake=0, bob=0), times=TIMES[:45])
    astray = nudged(course.filmed, np.tile([0, 0.02, 0, 0, 0, 0], (45, 1)), course.shot.depths)
    course, splats = course.with_poses(range(45), astray), wall(3.3)
    led = nudged(astray, covered_path(splats, course, range(45), (64, 36), 1.5), course.shot.depths)
    before, after = (
        score_and_gradient(splats, course.projector.camera(p[20], (64, 36)), 5.0)[0] for p in (astray, led)
    )
    assert after > before + 0.1
    assert roughness(led, TIMES[:45]) < 1e-3
    assert not covered_path(wall(6.0), course, range(45), (64, 36), 1.5).round(5).any()


@pytest.mark.parametrize("rate", [24, 120])
def test_smoothness_is_the_period_that_is_halved_at_any_rate(rate):
    times = np.arange(20 * rate) / rate
    sway = np.sin(2 * np.pi * times / 2.0)[:, None]
    assert np.abs(LowPass(times, 2.0)(sway)[5 * rate : -5 * rate]).max() == pytest.approx(0.5, abs=0.01)


def test_a_pan_stays_even_in_time_when_the_frame_rate_varies():
    times = np.cumsum(np.random.default_rng(0).choice([1 / 30, 1 / 30, 1 / 10], 90))
    course = course_of(path((1, 0, 0), pan=0.8, shake=0, bob=0), times=times)
    assert corrections(course).max() < 1e-6
    shaky = course_of(path((1, 0, 0), pan=0.8), times=times)
    assert roughness(shaky.steady, times) < roughness(shaky.filmed, times) / 10


def test_rounded_and_mixed_up_stamps_do_not_become_shake():
    stamps = TIMES.round(3)
    stamps[3:6] = stamps[2] + np.array([0.005, 0.01, 0.09])
    assert np.ptp(np.diff(even_times(stamps, np.tile([0.01, 0, 0, 0, 0, 0], (149, 1))))) < 1e-9


def test_more_smoothness_is_steadier_and_a_tripod_stands_still():
    courses = [course_of(path(bob=0.5), period_of(name)) for name in ("gentle", "normal", "strong", "tripod")]
    rough = [roughness(each) for each in (courses[0].filmed, *(course.steady for course in courses))]
    assert rough == sorted(rough, reverse=True)
    assert np.ptp(courses[-1].steady, axis=0).max() < 1e-4


def test_a_tripod_follows_a_camera_that_leaves():
    course = course_of(path((1.4, 0, 0), pan=0.5), math.inf)
    turn, shift = corrections(course).max(0)
    assert turn < 0.25 * course.projector.view_angle and shift < 0.05
    assert roughness(course.steady) < roughness(course.filmed) / 10


def test_a_swing_is_followed_and_does_not_overshoot():
    def swing(times):
        angles = 0.8 * np.interp(times, (2, 2.1, 2.3, 2.4), (0, 0.15, 0.85, 1))
        return nudged(path(shake=0, bob=0)(times), np.outer(angles, np.eye(6)[1]), np.ones(len(times)))

    course = course_of(swing)
    assert corrections(course)[:, 0].max() < 0.21 * course.projector.view_angle
    assert np.arcsin(course.steady[:, 0, 2]).max() < 0.8 + 0.01


def test_frames_without_a_true_position_keep_theirs():
    model = np.where((TIMES > 2) & (TIMES < 3), FALLBACK, FULL)
    shifts = corrections(course_of(path((1, 0, 0)), model=model))[:, 1]
    assert shifts[model == FALLBACK].max() < 1e-5 < 1e-3 < np.median(shifts[model == FULL])


def test_the_guard_eases_a_correction_down_to_what_it_allows():
    course, levels = course_of(path((1, 0, 0))), np.zeros(150, np.uint8)
    levels[30:44], levels[100:114] = guard.TURNED, guard.UNTOUCHED
    held = guard.held_back(course, levels)
    assert corrections(held)[30:44, 1].max() < 1e-9 and corrections(held)[100:114].max() < 1e-9
    assert corrections(held)[:80, 0] == pytest.approx(corrections(course)[:80, 0])
    assert np.abs(np.diff(held.trust)).max() < 0.11 and held.trust[100:114].max() < 1e-9


@pytest.mark.parametrize(("frames", "rate"), [(1, 30), (150, 30), (494, 30), (3000, 240), (100, 1), (20_000, 60)])
def test_windows_cover_every_frame_once_and_stay_short(frames, rate):
    windows, total = windows_of(np.arange(frames) / rate), np.zeros(frames)
    assert [frame for window in windows for frame in window.core] == list(range(frames))
    for window in windows:
        total[window.span] += window.share(np.array(window.span))
    assert total == pytest.approx(1) and max(len(window.span) for window in windows) < 560


@pytest.mark.parametrize("smoothness", ["very", "nan", 0, -1.0, ""])
def test_a_smoothness_that_is_none_is_refused(smoothness):
    with pytest.raises(SplatworksError, match="gentle, normal, strong, tripod"):
        period_of(smoothness)
