"""The budget, masks, alpha and the picture cache, in short runs on the CPU."""

import numpy as np
import pytest
import torch
from captures import trainer_for, write_capture
from PIL import Image

from splatworks import SplatworksError, rasterize
from splatworks.kernels.devices import CPU
from splatworks.training import density
from splatworks.training.picture_cache import PictureCache
from splatworks.training.recipe import Recipe


def trained(capture, recipe, **cache_options):
    trainer = trainer_for(CPU, capture, recipe, **cache_options)
    trainer.run()
    return trainer


def scene_of(trainer):
    return trainer.model.splats(trainer.origin)


def write_masks(capture, mask):
    (capture / "masks").mkdir()
    for photo in (capture / "images").iterdir():
        Image.fromarray(mask).save(capture / "masks" / photo.name)


@pytest.mark.parametrize("budget", [16, 333, 2000])
def test_the_budget_is_reached_and_never_passed(tmp_path, budget):
    trainer = trained(write_capture(tmp_path), Recipe(250, budget))
    counts = trainer.history[:, 1]
    assert counts[0] <= budget / 2 and counts.max() == budget
    assert len(scene_of(trainer)) == counts[-1] >= 0.95 * budget


def test_pruning_never_leaves_nothing():
    nothing = torch.zeros(50)
    kept, _ = density.choose(nothing > 0, (nothing, nothing, nothing), 100, Recipe(200, 50), views=4)
    assert len(kept) == 50


def test_a_loss_that_is_not_finite_stops_training(tmp_path):
    trainer = trainer_for(CPU, write_capture(tmp_path), Recipe(5, 100))
    trainer.exposures.state[:] = np.nan
    with pytest.raises(SplatworksError, match="not finite at step 0"):
        trainer.run()


def test_masked_pixels_have_no_say(tmp_path):
    def scribble(i, rgba):
        rgba[10:30, 20:40] = np.random.default_rng(i).integers(0, 256, (20, 20, 4))
        return rgba

    mask = np.full((48, 64), 255, np.uint8)
    mask[10:30, 20:40] = 0
    clean, scribbled = write_capture(tmp_path / "clean"), write_capture(tmp_path / "scribbled", retouch=scribble)
    recipe = Recipe(60, 600, downscale=2, refine_poses=True)
    assert not torch.equal(*(scene_of(trained(capture, recipe)).sh[:100] for capture in (clean, scribbled)))
    for capture in clean, scribbled:
        write_masks(capture, mask)
    scenes = [scene_of(trained(capture, recipe)).tensors for capture in (clean, scribbled)]
    torch.testing.assert_close(*scenes, atol=0, rtol=0)


def test_transparent_pixels_end_up_empty_and_opaque_ones_covered(tmp_path):
    trainer = trained(write_capture(tmp_path, floor=False), Recipe(400, 1000))
    for view in trainer.views:
        wanted = np.array(Image.open(view.photo.path))[..., 3]
        alpha = rasterize(scene_of(trainer), view.camera).alpha.numpy()
        assert alpha[wanted == 0].mean() < 0.01 and alpha[wanted == 255].mean() > 0.98


def test_pictures_that_overflow_the_cache_come_back_the_same(tmp_path):
    capture = write_capture(tmp_path / "capture", floor=False)
    write_masks(capture, np.tri(48, 64, 30, np.uint8) * 255)
    views, limit = trainer_for(CPU, capture, Recipe(1, 100)).views, 3 * 5 * 64 * 48
    (overflow := tmp_path / "overflow").mkdir()
    roomy, tight = PictureCache(CPU, 1), PictureCache(CPU, 1, overflow, limit)
    assert roomy.preload(views) == tight.preload(views) == {}
    for view in views:
        view.photo.path.unlink()  # so nothing can be decoded twice
    for level in 1, 2, 1, 2:
        for view in views:
            torch.testing.assert_close(tight.target(view, level), roomy.target(view, level), atol=0, rtol=0)
    assert 0 < tight.held_bytes <= limit < roomy.held_bytes
    tight.close()
    assert not any(overflow.iterdir())


def test_training_does_not_depend_on_the_room_for_pictures(tmp_path):
    capture, recipe = write_capture(tmp_path), Recipe(30, 300)
    spilled = trained(capture, recipe, limit=0)
    spilled.pictures.close()
    torch.testing.assert_close(scene_of(spilled).tensors, scene_of(trained(capture, recipe)).tensors, atol=0, rtol=0)
