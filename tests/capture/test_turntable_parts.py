"""The bundle adjustment recovers known spins, and boards are named, printed and told apart."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from splatworks.capture.turntable.adjustment import Fit, Priors, adjust
from splatworks.capture.turntable.charuco import STANDARD_BOARD, Board, parse_board
from splatworks.capture.turntable.markers import BoardFinder
from splatworks.capture.turntable.spin import Spin
from splatworks.capture.turntable.stands import spin_of
from splatworks.capture.types import Tracks
from splatworks.errors import SplatworksError
from splatworks.jobs.board import board

POOL = ThreadPoolExecutor(2)


def ring(shake, slide):
    """A long lens and 20 photos over 190 degrees, with that much shake and level slide in pixels."""
    rng = np.random.default_rng(0)
    spin = Spin.empty(np.zeros(20, int), np.array([[3000.0, 400, 300, 0]]))
    spin.stand[:] = spin.add_stand(Rotation.from_rotvec((0.5, 0, 0)).as_matrix(), np.array([0, -2.0, -3.7]))
    spin.angle = np.radians(np.arange(20) * 10.0)
    spin.shake, spin.slide = rng.normal(size=(2, 20, 3)) * (spin.pixel[:2] * (shake, slide))[:, None, None]
    spin.slide[:, 1] = 0
    return spin


@pytest.mark.parametrize(("shake", "slide"), [(0, 0), (3, 0), (0, 10)])
def test_adjustment_leaves_a_bas_relief_and_learns_the_wobble(shake, slide):
    rng, truth = np.random.default_rng(1), ring(shake, slide)
    xyz, point = rng.uniform(-0.35, 0.35, (300, 3)), np.arange(1800) // 6
    photo = (rng.integers(0, 15, (300, 1)) + np.arange(6)).ravel()
    tracks = Tracks(point, photo, truth.pixels(photo, xyz[point]) + rng.normal(0, 0.2, (1800, 2)))
    start = ring(0, 0)
    start.angle *= 0.9
    start.lenses[0, 0] *= 0.9
    fit = Fit(start, xyz, tracks, Priors(start.lenses, np.array([[0.7, 0, 0, 0]]), np.ones(3)))
    fit = adjust(adjust(fit, 15, POOL, least_noise=2), 25, POOL)
    assert np.degrees(np.ptp(fit.spin.angle - truth.angle)) < 0.6
    assert fit.spin.focal == pytest.approx(3000, rel=0.02)
    assert fit.noise() == pytest.approx(0.2, rel=0.2)
    assert fit.priors.wobble[:2] == pytest.approx((shake, slide), rel=0.4, abs=0.5)


def test_a_spin_read_from_poses_gives_them_back():
    truth, frame = ring(2, 20), np.eye(4)
    frame[:3, :3], frame[:3, 3] = Rotation.from_rotvec((2, 1, 0.5)).as_matrix(), (5, -3, 8)
    spin, spin_from_given = spin_of(truth.poses() @ frame, np.full(20, -1), truth.lens, truth.lenses)
    assert spin.poses() @ spin_from_given == pytest.approx(truth.poses() @ frame)
    assert not spin.stand.any()
    assert np.unwrap(spin.angle - spin.angle[0]) == pytest.approx(truth.angle, abs=0.005)


def planes(own):
    return [np.stack([np.pad(own.picture(60), 30, constant_values=255)] * 3)]


@pytest.mark.parametrize("shape", [(7, 7), (24, 20)])
def test_a_foreign_board_is_not_the_standard_one(shape):
    foreign = Board(*shape, 0.03, 0.023, "4X4_250")
    assert BoardFinder.among([STANDARD_BOARD], planes(foreign), POOL) is None


def test_the_dictionary_of_a_named_board_is_found():
    finder = BoardFinder.among(parse_board("5x8:30:22"), planes(Board(5, 8, 0.03, 0.022, "6X6_250")), POOL)
    corners = finder.corners(planes(finder.board)[0]).xy
    assert finder.board.dictionary == "6X6_1000"
    assert len(corners) == 28
    assert corners[0] == pytest.approx((90, 90), abs=0.1)


@pytest.mark.parametrize("text", ["5x7:30:22.5:4X4_50", " 5 X 7 : 30mm : 22,5 : dict_4x4_50 ", "5x7:30:4x4_50"])
def test_board_text_is_read_as_people_type_it(text):
    (found,) = parse_board(text)
    assert vars(found) == pytest.approx(vars(Board(5, 7, 0.03, 0.0225, "4X4_50")))


@pytest.mark.parametrize("text", ["", "5x7", "5x7:0.03:0.02", "5x7:20:30", "5x7:30:9X9", "2x7:30", "12x12:20:4X4_50"])
def test_bad_board_text_is_named(text):
    with pytest.raises(SplatworksError, match=re.escape(repr(text))):
        parse_board(text)


def test_the_printed_board_has_its_true_size(tmp_path):
    sheet = board(tmp_path / "board.png")
    with Image.open(sheet.path) as page:
        millimetres, small = 8 * 25.4 / page.info["dpi"][0], np.asarray(page.convert("L").reduce(8))
    corners = BoardFinder(STANDARD_BOARD).corners(np.stack([small] * 3)).xy
    assert np.ptp(corners, axis=0) * millimetres == pytest.approx([5 * sheet.square_mm] * 2, abs=0.1)
    box = re.search(rb"MediaBox \[ 0 0 (\S+) (\S+)", board(tmp_path / "board.pdf").path.read_bytes())
    assert [float(side) * 25.4 / 72 for side in box.groups()] == pytest.approx([210, 279])
    for name, cause in ("board.png", "exists already"), ("board.svg", "neither"):
        with pytest.raises(SplatworksError, match=cause):
            board(tmp_path / name)
