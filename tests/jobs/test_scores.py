"""LPIPS against its definition, written out plainly on a narrow network, and the score with colour fitted."""

import json
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from captures import write_capture
from torch.nn import functional

import splatworks
from splatworks import SplatworksError
from splatworks.capture.types import Lens, Photo, Picture
from splatworks.cli import main
from splatworks.jobs import evaluate as evaluating
from splatworks.kernels.devices import CPU
from splatworks.runs import lpips, scoring

RNG = np.random.default_rng(0)
TRUTH = RNG.integers(0, 256, (301, 347, 3), np.uint8)
RENDERED = np.float32(TRUTH / 255 + RNG.normal(0, 0.3, TRUTH.shape) * np.linspace(0, 1, 347)[:, None]).clip(0, 1)


def narrow_stages(width=6):
    def draw(*shape):
        return torch.tensor(rng.normal(0, 0.3, shape), dtype=torch.float32)

    rng = np.random.default_rng(1)
    return [
        ([(draw(width, width if number else 3, 3, 3), draw(width).abs()) for number in numbers], draw(width).abs())
        for numbers in lpips.STAGES
    ]


def by_definition(stages, first, second):
    pair = torch.tensor(np.stack([first, second]), dtype=torch.float64).permute(0, 3, 1, 2)
    mean, deviation = (torch.tensor(v)[:, None, None] for v in ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))
    pair, total = (pair - mean) / deviation, 0.0
    for convolutions, head in stages:
        for weight, bias in convolutions:
            pair = functional.conv2d(pair, weight.double(), bias.double(), padding=1).relu()
        unit = pair / (pair.square().sum(1, keepdim=True).sqrt() + 1e-10)
        total += float((head[:, None, None] * (unit[0] - unit[1]).square()).sum(0).mean())
        pair = functional.max_pool2d(pair, 2)
    return total


@pytest.mark.parametrize("tile", [512, 100])
def test_tiles_give_the_whole_pictures_distance(monkeypatch, tile):
    monkeypatch.setattr(lpips, "TILE", tile)
    stages = narrow_stages()
    assert lpips.Lpips(stages)(RENDERED, TRUTH) == pytest.approx(by_definition(stages, RENDERED, TRUTH / 255), rel=1e-4)


def test_the_code_of_3dgs_sees_half_the_contrast():
    stages = narrow_stages()
    expected = by_definition(stages, (RENDERED + 1) / 2, (TRUTH / 255 + 1) / 2)
    assert lpips.Lpips(stages, as_3dgs=True)(RENDERED, TRUTH) == pytest.approx(expected, rel=1e-4)


def test_no_tile_grows_with_the_picture():
    assert max(span.stop - span.start for side in range(16, 20_000, 37) for span, _ in lpips._spans(side)) <= 800


def test_masked_pixels_have_no_say():
    measure, counts, other = lpips.Lpips(narrow_stages()), np.ones(TRUTH.shape[:2], bool), RENDERED.copy()
    counts[:, 200:], other[:, 200:] = False, 0
    assert 0 < measure(RENDERED, TRUTH, counts) == measure(other, TRUTH, counts) < measure(RENDERED, TRUTH)


@pytest.mark.parametrize("rows", [3, 100, 149])
def test_bands_give_the_whole_pictures_scores(monkeypatch, rows):
    photo, mask = Photo("a", Lens("PINHOLE", 347, 301, (1, 1, 0, 0)), np.eye(4)), (TRUTH[..., 0] > 9) * np.uint8(255)
    arguments = photo, Picture(TRUTH.transpose(2, 0, 1).copy(), None, mask), RENDERED, CPU, CPU.buffers(), None
    whole = scoring.score_view(*arguments)
    monkeypatch.setattr(scoring, "_BAND", rows * 347)
    banded, ours, theirs = scoring.score_view(*arguments), RENDERED[mask > 0], TRUTH[mask > 0] / 255
    assert (banded.psnr, banded.ssim) == pytest.approx((whole.psnr, whole.ssim), rel=1e-5)
    terms = np.column_stack([ours, np.ones(len(ours))])
    errors = [
        np.square(each - theirs).mean() for each in (ours, (terms @ np.linalg.lstsq(terms, theirs)[0]).clip(0, 1))
    ]
    assert (whole.psnr, whole.fitted_psnr) == pytest.approx(-10 * np.log10(errors), abs=0.01)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(lpips, "find_spec", lambda _: None)
    with pytest.raises(SplatworksError, match=r"splatworks\[lpips\]"):
        lpips.load_lpips(True, torch.device("cpu"))


def test_the_real_weights_if_they_are_here():
    if not (find_spec("torchmetrics") and find_spec("huggingface_hub") and find_spec("safetensors")):
        pytest.skip("the extra is not installed")
    from huggingface_hub import try_to_load_from_cache

    if not isinstance(try_to_load_from_cache(lpips.BACKBONE, "model.safetensors"), str):
        pytest.skip("VGG-16 has not been downloaded")
    found = lpips.load_lpips(True, torch.device("cpu"))(RENDERED[:48, -64:], TRUTH[:48, -64:])
    assert found == pytest.approx(0.146578, abs=1e-5)  # from the authors' package, lpips 0.1.4


def test_evaluate_gives_raw_and_fitted_scores_and_lpips(tmp_path, monkeypatch, capsys):
    def darken(i, rgba):
        rgba[..., :3] //= 1 + (i == 5)
        return rgba

    capture = write_capture(tmp_path / "capture", retouch=darken)
    result = splatworks.reconstruct(
        capture, tmp_path / "run", device="cpu", steps=120, max_splats=1000, holdout="04,05"
    )
    plain, dark = result.report["held_out"]["views"]
    assert dark["fitted_psnr"] > dark["psnr"] + 5 and 0 < plain["fitted_psnr"] - plain["psnr"] < 2
    assert result.report["summary"]["colour_fitted_psnr"] == (plain["fitted_psnr"] + dark["fitted_psnr"]) / 2

    monkeypatch.setattr(evaluating, "load_lpips", lambda kind, _: lpips.Lpips(narrow_stages(), as_3dgs=kind == "3dgs"))
    found = []
    for flag in "--lpips", "--lpips-3dgs":
        assert main(["evaluate", flag, str(result.folder), str(capture), "--holdout=04,05", "--json"]) == 0
        found.append(json.loads(capsys.readouterr().out))
    plain, dark = (view["lpips"] for view in found[0]["views"])
    assert 0 < plain < dark and found[0]["lpips"] == (plain + dark) / 2 != found[1]["lpips"]
