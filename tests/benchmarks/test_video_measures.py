"""The stabilisation benchmark's measures give known answers on constructed inputs. Its clips are not traced here."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from splatworks.geometry.camera import Camera

with pytest.MonkeyPatch.context() as patch:  # left on the path, benchmarks/sags.py would hide tests/sags
    patch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    import shaky_fits as fits
    import video_measures as measures

PICTURE = cv2.resize(np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8), (200, 150), interpolation=2)


def affine(angle=0.0, scale=(1.0, 1.0), shift=(0.0, 0.0)):
    matrix = Rotation.from_rotvec([0, 0, angle]).as_matrix() @ np.diag([*scale, 1])
    matrix[:2, 2] = shift
    return matrix


def warped(matrix):
    return cv2.warpPerspective(PICTURE, matrix, (200, 150), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def poses(rng, spread):
    made = np.tile(np.eye(4), (20, 1, 1))
    made[:, :3, :3], made[:, :3, 3] = Rotation.random(20, rng).as_matrix(), spread * rng.normal(size=(20, 3))
    return made


def test_a_zoom_and_one_stretched_frame_are_found_from_pixels():
    output = [warped(affine(scale=scale, shift=(-20, -15))) for scale in ((1.25, 1.25), (1.25, 1.125), (1.25, 1.25))]
    figures = measures.without_reference([measures.Features.of(PICTURE)] * 3, output)
    assert (figures["C"], figures["D"]) == pytest.approx((0.8, 0.9), abs=0.005)
    assert measures.with_reference(output, [output[0]] * 3)["D*"] == pytest.approx(0.9, abs=0.005)


def test_a_wider_view_counts_as_uncropped():
    assert measures.cropping(affine(scale=(0.5, 0.5))[None]) == 1


def test_a_turn_does_not_hide_a_stretch():
    assert measures.anisotropy(affine(0.5, (1, 0.8))[None]) == pytest.approx(0.8)


def test_a_blank_frame_spoils_the_figures_instead_of_being_skipped():
    figures = measures.without_reference([measures.Features.of(PICTURE)] * 3, [PICTURE, 0 * PICTURE, PICTURE])
    assert np.isnan([figures["C"], figures["D"], figures["S"]]).all()


@pytest.mark.parametrize(("cycles", "share"), [(5, 1.0), (6, 0.8)])
def test_stability_counts_the_five_lowest_frequencies(cycles, share):
    phase = np.linspace(0, 2 * np.pi, 100, endpoint=False)
    signal = 4 + 2 * np.sin(phase) + np.sin(cycles * phase)
    steps = np.diff(signal, prepend=0)
    assert measures.stability(np.array([affine(shift=(x, 0)) for x in steps])) == pytest.approx((share, 1))
    assert measures.stability(np.array([affine(0.01 * x) for x in steps])) == pytest.approx((1, share))


def test_an_even_pan_is_not_perfectly_stable():
    assert measures.stability(np.array([affine(shift=(2, 0))] * 149))[0] == pytest.approx(0.89, abs=0.005)


def test_psnr_is_a_mean_over_frames_unless_pooled():
    black = np.zeros((4, 4, 3), np.uint8)
    pictures, left = [black + 1, black + 100], np.tile([True, False, False, False], (4, 1))
    assert measures.psnr(pictures, [black] * 2) == pytest.approx(20 * np.log10(255 / 10))
    pooled = measures.pooled_psnr(pictures, [black] * 2, [~left, left])
    assert pooled == pytest.approx(10 * np.log10(255**2 / (0.75 + 0.25 * 100**2)))
    assert np.isnan(measures.pooled_psnr(pictures, [black] * 2, [left & False] * 2))


def test_corrections_carry_over_from_any_frame_and_units():
    rng = np.random.default_rng(1)
    true, wanted = poses(rng, 1), poses(rng, 1)
    source, steady = poses(rng, 5)[0] @ np.array([true, wanted])
    for path in source, steady:
        path[:, :3, 3] *= 0.3
    assert fits.corrected(true, source, steady) == pytest.approx(wanted)


def test_a_path_of_rotations_keeps_the_true_places():
    rng = np.random.default_rng(2)
    true = poses(rng, 1)
    assert fits.corrected(true, poses(rng, 0), poses(rng, 1))[:, :3, 3] == pytest.approx(true[:, :3, 3])


def test_the_homography_follows_most_points():
    xy, wanted = np.random.default_rng(3).uniform(0, 200, (300, 2)), affine(0.1, shift=(5, 3))
    moved = fits.mapped(wanted, xy)
    moved[:60] += 12
    assert fits.mapped(fits.robust_homography(xy, moved), xy) == pytest.approx(fits.mapped(wanted, xy), abs=0.1)


def test_a_turn_and_a_zoom_are_read_from_their_warp():
    camera = Camera(64, 48, 60, 60, 32, 24, poses(np.random.default_rng(4), 1)[0])
    turn = np.eye(4)
    turn[:3, :3] = Rotation.from_rotvec([0.02, -0.03, 0.05]).as_matrix()
    wanted = replace(camera, fx=66, fy=66, cam_from_world=turn @ camera.cam_from_world)
    before, after = (np.array([[focal, 0, 31.5], [0, focal, 23.5], [0, 0, 1]]) for focal in (60, 66))
    found = fits.turned_and_zoomed(camera, after @ turn[:3, :3] @ np.linalg.inv(before))
    assert found.fx == pytest.approx(66)
    assert found.cam_from_world == pytest.approx(wanted.cam_from_world, abs=1e-6)
