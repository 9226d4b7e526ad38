"""The turntable benchmark's measures give known answers on a box. The rendered captures are not tested here."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image
from scipy.spatial.transform import Rotation

from splatworks.capture.colmap import write_colmap
from splatworks.formats.splat_ply import write_ply
from splatworks.geometry.camera import Camera
from splatworks.geometry.mesh import Mesh
from splatworks.geometry.splats import Splats

with pytest.MonkeyPatch.context() as patch:  # left on the path, benchmarks/sags.py would hide tests/sags
    patch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    import mesh_measures
    import turntable_measures as measures

PINHOLE = {"width": 64, "height": 64, "fx": 100.0, "fy": 100.0, "cx": 32.0, "cy": 32.0}
SIDES, DIAGONAL = np.array([1.0, 2.0, 2.0]), 3.0
RESULT_FROM_TRUTH = np.r_[np.c_[2 * Rotation.from_rotvec([0.3, 1, -2]).as_matrix(), [5, -1, 2]], [[0, 0, 0, 1]]]


def box(sides=SIDES):
    shape = trimesh.creation.box(sides)
    return Mesh(np.array(shape.vertices), np.array(shape.faces))


def pose(azimuth, elevation, distance=8.0):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[2, 3] = Rotation.from_euler("yx", (azimuth, elevation), degrees=True).as_matrix(), distance
    return matrix


def in_result_frame(photos):
    rigid = np.diag([2, 2, 2, 1])
    return [replace(p, cam_from_world=rigid @ p.cam_from_world @ np.linalg.inv(RESULT_FROM_TRUTH)) for p in photos]


@pytest.fixture(scope="module")
def truth(tmp_path_factory):
    """Two rings of black photos, from above. Every mask is the same square of 20 pixels."""
    capture, images = tmp_path_factory.mktemp("capture"), {}
    (capture / "images").mkdir()
    (capture / "truth/masks").mkdir(parents=True)
    for index in range(16):
        ring, degrees = index // 8, 45 * index + 10
        matrix = pose(degrees, 20 + 20 * ring).tolist()
        images[f"{index:02}.jpg"] = {"ring": ring, "angle": np.radians(degrees), "cam_from_object": matrix}
        Image.new("RGB", (64, 64)).save(capture / f"images/{index:02}.jpg")
        Image.fromarray(np.pad(np.full((20, 20), 255, np.uint8), 22)).save(capture / f"truth/masks/{index:02}.png")
    (capture / "truth/truth.json").write_text(json.dumps({"camera": PINHOLE, "images": images}))
    trimesh.creation.box(SIDES).export(capture / "truth/mesh.ply")
    return measures.Truth(capture / "truth")


@pytest.fixture(autouse=True)
def few_samples(monkeypatch):
    monkeypatch.setattr(measures, "SAMPLES", 4000)


@pytest.mark.parametrize("size", [1e-3, 1.0])
def test_distances_are_to_the_surface(size):
    points = size * np.random.default_rng(0).normal(size=(500, 3))
    beyond = abs(points) - size * SIDES / 2
    expected = np.linalg.norm(beyond.clip(0), axis=1) - beyond.max(axis=1).clip(None, 0)
    assert abs(mesh_measures.distances_to(box(size * SIDES), points) - expected).mean() < 1e-5 * size


def test_a_grown_box_is_off_by_its_growth(truth):
    found = measures.chamfer(truth, box(SIDES + 0.06))
    assert found.completeness == pytest.approx(0.03 / DIAGONAL, rel=1e-3)
    assert found.accuracy == pytest.approx(0.03 / DIAGONAL, rel=0.02)  # its edges are a little farther
    assert found.l1 == pytest.approx((found.accuracy + found.completeness) / 2)


def test_the_unseen_underside_may_be_missing_but_not_the_top(truth):
    down = mesh_measures.face_normals(box())[:, 1]
    assert measures.chamfer(truth, replace(box(), faces=box().faces[down < 0.5])).l1 < 1e-5
    assert measures.chamfer(truth, replace(box(), faces=box().faces[down > -0.5])).completeness > 0.005


def test_hidden_surface_is_not_seen():
    nested = trimesh.creation.box(SIDES) + trimesh.creation.box(SIDES / 2)
    camera = Camera(**PINHOLE, cam_from_world=pose(0, 0))
    points, _ = mesh_measures.seen_surface(Mesh(nested.vertices, nested.faces), [camera], 2000)
    assert len(points) == pytest.approx(2000 * 2 / nested.area, abs=2)
    assert points[:, 2] == pytest.approx(-1)


def test_distant_strays_count_in_full(truth):
    both = trimesh.creation.box(SIDES) + trimesh.creation.box(SIDES).apply_translation((300, 0, 0))
    found = measures.chamfer(truth, Mesh(both.vertices, both.faces))
    assert (found.accuracy, found.completeness) == pytest.approx((299.5 / 2 / DIAGONAL, 0), abs=0.01)


def test_alignment_undoes_a_similarity(truth):
    fit = measures.align(truth, {photo.name: photo.cam_from_world for photo in in_result_frame(truth.photos[3:])})
    assert fit @ RESULT_FROM_TRUTH == pytest.approx(np.eye(4), abs=1e-5)
    assert measures.scale_error(fit) == pytest.approx(1)


def test_scale_is_the_objects_and_not_the_cameras(truth):
    lens = replace(truth.lens, params=(105.0, 105.0, 32.0, 32.0))
    farther = pose(0, 0, 0.05 * 8)
    photos = [replace(photo, lens=lens, cam_from_world=farther @ photo.cam_from_world) for photo in truth.photos]
    assert abs(measures.scale_error(measures.align(truth, photos))) < 0.002


def test_icp_removes_what_the_cameras_do_not_explain(truth):
    slip = pose(2, 1, 0.03) @ np.diag([1.02, 1.02, 1.02, 1])
    fit = measures.align(truth, truth.photos, icp=mesh_measures.moved(box(), slip))
    assert fit @ slip == pytest.approx(np.eye(4), abs=1e-3)


def test_angle_errors_ignore_frame_offset_and_sense():
    ring, poses = {f"{index}.jpg": 40.0 * index for index in range(11)}, {}
    for index in range(10):
        poses[f"{index}.png"] = pose(77 - 40 * index + (index == 4), 30) @ pose(50, 60, 1)
    found = measures.angle_errors([ring], poses)
    assert tuple(vars(found).values()) == pytest.approx((0.3, 0.9, np.sqrt(2 / 9), 1, 1))


def test_a_short_turn_is_an_error():
    ring = {str(index): 10.0 * index for index in range(36)}
    found = measures.angle_errors([ring], {name: pose(0.8 * angle, 10) for name, angle in ring.items()})
    assert (found.max, found.step_max) == pytest.approx((35, 2))


def test_iou_of_shifted_and_missing_masks(truth):
    shifted = {name: np.roll(measures.read_mask(truth.masks, name), 5, axis=1) / 255 for name in truth.cameras}
    assert measures.mask_iou(truth.masks, shifted) == pytest.approx(15 / 25)
    assert measures.mask_iou(truth.masks, dict(list(shifted.items())[:8])) == pytest.approx(15 / 50)


def test_psnr_counts_only_the_masks_box(truth):
    assert measures.object_psnr(truth, "00.jpg", np.full((64, 64, 3), 0.1)) == pytest.approx(20)


@pytest.mark.parametrize("dilation", [0, 3])
def test_masked_copies_grow_by_the_dilation(truth, tmp_path, dilation):
    alpha = np.array(Image.open(measures.write_masked(truth, tmp_path, dilation)[0].path))[..., 3]
    assert np.count_nonzero(alpha[32]) == np.count_nonzero(alpha[:, 32]) == 20 + 2 * dilation


def test_a_perfect_run_in_another_frame(truth, tmp_path):
    write_colmap(tmp_path / "cameras", in_result_frame(truth.photos))
    trimesh.creation.box(SIDES).apply_transform(RESULT_FROM_TRUTH).export(tmp_path / "mesh.ply")
    for photo in measures.write_masked(truth, tmp_path / "masks"):
        Image.open(photo.path).getchannel("A").save(photo.path)
    black = torch.full((1, 1, 3), -9.0)
    blot = Splats(torch.tensor([[5.0, -1, 2]]), torch.ones(1, 4), torch.full((1, 3), 4.0), torch.tensor([9.0]), black)
    write_ply(tmp_path / "scene.ply", blot)
    figures = measures.measure(truth, tmp_path, holdout=8)
    assert figures["iou"] == 1 and figures["psnr"] == pytest.approx(40, abs=0.5)  # alpha stops at 0.99
    assert max(figures["chamfer_l1"], figures["chamfer_l1_icp"], figures["angle_max"]) < 1e-4
