"""Whole scans of the ray-cast boxes, turning on a textured platter before clutter, with supplied poses."""

import json
import shutil
import signal
from unittest.mock import patch

import numpy as np
import pytest
import trimesh
from capture import raycast, turning
from PIL import Image

from splatworks import SplatworksError, evaluate, info, read_ply, render, scan
from splatworks.capture.colmap import read_colmap
from splatworks.cli import main
from splatworks.formats.mesh_ply import read_mesh_ply
from splatworks.jobs.scan.trainer import TurntableTrainer

OPTIONS = {"device": "cpu", "steps": 400, "max_splats": 3000, "holdout": 8}
STAND = raycast.look_at((0.0, -2.2, -3.9), size=(112, 84), focal=112.0)
MOTIONS = [turning.motion(15 * i + 3 * np.sin(i)) for i in range(24)]
CAMERAS = [turning.seen_from(STAND, motion) for motion in MOTIONS]
PLATTER = 1.7  # its radius


def shot(camera):
    """The picture, and the boxes' mask."""
    rgba, xyz = raycast.render(camera)
    on_boxes = raycast.render(camera, floor=False)[0][..., 3] > 0
    turns = on_boxes | (np.hypot(xyz[..., 0], xyz[..., 2]) < PLATTER)
    return np.where(turns[..., None], rgba[..., :3], turning.backdrop(STAND)), on_boxes


def write_capture(folder, pictures):
    turning.write(folder, pictures)
    turning.write_transforms(folder, [STAND] * len(MOTIONS), MOTIONS)
    return folder


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    return write_capture(tmp_path_factory.mktemp("capture"), [shot(camera)[0] for camera in CAMERAS])


@pytest.fixture(scope="module")
def result(capture, tmp_path_factory):
    return scan(capture, tmp_path_factory.mktemp("run"), **OPTIONS)


def mean_iou(result):
    masks = np.array([np.array(Image.open(result.masks / f"{i:02}.png")) > 127 for i in range(len(CAMERAS))])
    true = np.array([shot(camera)[1] for camera in CAMERAS])
    return (masks & true).sum() / (masks | true).sum()


def test_the_mesh_is_the_object_without_its_platter(result):
    mesh = read_mesh_ply(result.mesh)
    assert raycast.distance_to_surface(mesh.vertices, floor=False).mean() < 0.04  # a pixel
    np.testing.assert_allclose(
        [mesh.vertices.min(0), mesh.vertices.max(0)], [(-0.7, -1, -0.6), (1.3, 0, 0.6)], atol=0.15
    )
    assert result.report["mesh"]["platter_height"] == pytest.approx(0, abs=0.04)
    assert np.abs(mesh.rgb - raycast.colour(mesh.vertices)).mean() < 20


def test_masks_splats_and_scores(result):
    assert mean_iou(result) > 0.9
    splats = read_ply(result.scene)
    assert splats.surfels and splats.antialiased and len(splats) == result.splats
    assert np.quantile(raycast.distance_to_surface(splats.means.numpy(), floor=False), 0.95) < 0.12
    assert [view["name"] for view in result.report["held_out"]["views"]] == [f"{i:02}.png" for i in (0, 8, 16)]
    assert result.psnr > 18


def test_cameras_are_in_the_objects_frame(result):
    found = [photo.cam_from_world for photo in read_colmap(result.folder / "cameras", None).photos]
    np.testing.assert_allclose(found, [camera.cam_from_world for camera in CAMERAS], atol=1e-6)


def test_other_commands_follow_the_object_matrices(capture, result, tmp_path):
    own, given = (render(result.scene, tmp_path / n, cameras=c).files[5] for n, c in (("a", None), ("b", capture)))
    assert np.abs(np.array(Image.open(own), int) - Image.open(given)).max() <= 1


def test_evaluate_and_info_know_a_scan(capture, result):
    assert evaluate(result.folder, capture, holdout=8).psnr == pytest.approx(result.psnr, abs=0.01)
    assert info(result.mesh)["triangles"] == result.triangles and info(result.scene)["kind"] == "2DGS scene"


@pytest.mark.parametrize("of_object", [False, True])
def test_given_masks(tmp_path, of_object):
    """They may hide a hand, or outline the object."""
    pictures, masks = (np.array(part) for part in zip(*map(shot, CAMERAS), strict=True))
    if not of_object:
        masks[:], masks[::2, 25:50, 40:70], pictures[::2, 25:50, 40:70] = True, False, (255, 0, 255)
    capture = write_capture(tmp_path / "capture", pictures)
    for folder, name in (capture, "{:02}.png"), (tmp_path / "run", "stale {}.png"):
        (folder / "masks").mkdir(parents=True)
        for i, mask in enumerate(masks):
            Image.fromarray(mask).save(folder / "masks" / name.format(i))
    (tmp_path / "run" / "mesh.glb").touch()
    (tmp_path / "run" / "report.json").write_text('{"job": "scan", "summary": {}, "settings": {}}')

    found = scan(capture, tmp_path / "run", overwrite=True, **OPTIONS | {"holdout": None})
    mesh = read_mesh_ply(found.mesh)
    assert mean_iou(found) > 0.85 and len(list(found.masks.iterdir())) == len(CAMERAS)
    assert np.mean(np.abs(mesh.rgb - np.array([255, 0, 255])).max(1) < 80) < 0.001


def test_the_textured_mesh_stands_upright(result):
    scene = trimesh.load(result.textured_mesh)
    (mesh,) = scene.geometry.values()
    assert mesh.visual.material.baseColorTexture is not None and len(mesh.visual.uv) == len(mesh.vertices)
    np.testing.assert_allclose(scene.bounds[:, 1], (0, 1), atol=0.15)


def test_a_resumed_run_with_other_held_out_photos_ends_the_same(result, tmp_path):
    """Poses that are supplied leave held-out photos no way into the result."""
    pictures = [shot(camera)[0] for camera in CAMERAS]
    for i in range(0, len(pictures), 8):
        pictures[i] = np.where(shot(CAMERAS[i])[1][..., None], 255 - pictures[i], pictures[i])
    capture, take_step = write_capture(tmp_path / "capture", pictures), TurntableTrainer.take_step

    def interrupted(trainer):
        if trainer.step == 210 and trainer.recipe.sh_degree == 3:  # past the survey
            signal.raise_signal(signal.SIGINT)
        take_step(trainer)

    with patch.object(TurntableTrainer, "take_step", interrupted), pytest.raises(KeyboardInterrupt):
        scan(capture, tmp_path / "run", **OPTIONS)
    with pytest.raises(SplatworksError, match="seed was 0, not 1"):
        scan(capture, tmp_path / "run", resume=True, seed=1, **OPTIONS)
    resumed = scan(capture, tmp_path / "run", resume=True, **OPTIONS)
    assert resumed.scene.read_bytes() == result.scene.read_bytes()
    assert resumed.mesh.read_bytes() == result.mesh.read_bytes()


def test_the_command_keeps_the_platter_and_closes_the_base(capture, tmp_path, capsys):
    options = "--keep-platter", "--close-base", "--steps", "250", "--max-splats", "2500", "--device", "cpu", "--json"
    assert main(["scan", str(capture), "-o", str(tmp_path), *options]) == 0
    mesh = trimesh.load(json.loads(capsys.readouterr().out)["mesh"], process=False)
    assert mesh.is_watertight and mesh.volume > 1
    assert min(mesh.extents[[0, 2]]) > 1.7 * PLATTER


def test_a_finished_run_is_meshed_again_without_training(capture, result, tmp_path):
    run = shutil.copytree(result.folder, tmp_path / "run")
    with pytest.raises(SplatworksError, match="Add --resume to mesh it again"):
        scan(capture, run, close_base=True, **OPTIONS)
    with patch.object(TurntableTrainer, "take_step", lambda _: pytest.fail("it trained")):
        closed = scan(capture, run, resume=True, close_base=True, **OPTIONS)
        assert trimesh.load(closed.mesh, process=False).is_watertight and info(run)["settings"]["close_base"]
        assert closed.mesh.read_bytes() != result.mesh.read_bytes()
        assert scan(capture, run, resume=True, **OPTIONS).mesh.read_bytes() == result.mesh.read_bytes()


def test_cut_outs_need_no_background(tmp_path):
    capture = write_capture(tmp_path / "capture", [turning.photo(camera, None) for camera in CAMERAS])
    found = scan(capture, tmp_path / "run", **OPTIONS | {"steps": 200})
    assert not found.report["settings"]["background"] and mean_iou(found) > 0.95


def test_nothing_is_replaced_unasked(capture, result, tmp_path):
    assert scan(capture, result.folder, resume=True, **OPTIONS) == result
    with pytest.raises(SplatworksError, match="keep_platter was False"):
        scan(capture, result.folder, resume=True, keep_platter=True, close_base=True, **OPTIONS)
    (tmp_path / "masks").mkdir()
    with pytest.raises(SplatworksError, match="masks exists already"):
        scan(capture, tmp_path)
    with pytest.raises(SplatworksError, match="would replace or pass for those of the photos"):
        scan(capture / "transforms.json", capture, overwrite=True)
    with pytest.raises(SplatworksError, match="--threshold"):
        scan(capture, tmp_path / "run", threshold=1)
