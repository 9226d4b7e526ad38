"""The versions of SOG that we only read, and bundles as people pass them around."""

import json
import shutil
import zipfile

import numpy as np
import pytest
from splat_samples import PRECISION, assert_alike, read, scene, written

from splatworks import info
from splatworks.errors import SplatworksError
from splatworks.formats.sog.bundle import webp


def one_splat(folder, meta, quats, alpha, bases, label):
    """Its palette entry has the bytes 1, 2, 3, and so on."""
    centroids = np.zeros((label // 64 + 1, 64, bases * 3), np.uint8)
    centroids[-1, label % 64] = np.arange(1, 3 * bases + 1)
    pixels = {"l": [0, 255, 0], "u": [0, 255, 128], "s": [0, 51, 255], "q": quats, "c": [255, 0, 51, alpha]}
    for name, values in (pixels | {"i": list(label.to_bytes(3, "little"))}).items():
        (folder / name).write_bytes(webp(np.array([[values]], np.uint8)))
    (folder / "p").write_bytes(webp(centroids.reshape(len(centroids), -1, 3)))
    for key, names in {"means": "lu", "scales": "s", "quats": "q", "sh0": "c", "shN": "pi"}.items():
        meta.setdefault(key, {})["files"] = list(names)
    meta["means"] |= {"mins": [-1, 0, -2], "maxs": [0, 2, 2]}
    (folder / "meta.json").write_text(json.dumps(meta))
    splats = read(folder / "meta.json")
    np.testing.assert_allclose(splats.means, [[1 - np.e, np.e**2 - 1, 0]], atol=1e-4)
    return splats


def test_version_1(tmp_path):
    meta = {
        "means": {"shape": [1, 3]},
        "scales": {"mins": [-5, -5, -5], "maxs": [0, 0, -1]},
        "sh0": {"mins": [0, -1, 0, -5], "maxs": [2, 1, 5, 5]},
        "shN": {"mins": 0, "maxs": 255},
    }
    splats = one_splat(tmp_path, meta, [128, 236, 128, 255], 51, 3, 300)
    np.testing.assert_allclose(splats.log_scales, [[-5, -4, -1]])
    np.testing.assert_allclose(splats.wxyz, [[0, 0.6, 0, 0.8]], atol=0.005)
    np.testing.assert_allclose(splats.sh[0], [[2, -1, 1], [1, 2, 3], [4, 5, 6], [7, 8, 9]])
    assert splats.opacity_logits[0] == pytest.approx(-3)


@pytest.mark.parametrize(("alpha", "opacity"), [(102, 0.25), (255, 1)])
def test_version_3(tmp_path, caplog, alpha, opacity):
    meta = {key: {"codebook": list(range(256))} for key in ("scales", "sh0", "shN")}
    splats = one_splat(tmp_path, meta | {"version": 3, "count": 1}, [128, 128, 76], alpha, 24, 65_600)
    np.testing.assert_allclose(splats.wxyz, [[0.8, 0, 0, -0.6]], atol=0.005)
    assert splats.sh[0, 1:].ravel().tolist() == list(range(1, 46)) and "degree 4" in caplog.text
    assert 1 / (1 + np.exp(-splats.opacity_logits[0])) == pytest.approx(opacity)
    assert ("clipped the opacity" in caplog.text) == (alpha == 255)


def test_a_folder_and_one_zipped_by_hand(tmp_path):
    written(meta := tmp_path / "scene" / "meta.json", splats := scene(100))
    meta.write_text(json.dumps(json.loads(meta.read_text()), indent=2), encoding="utf-8-sig", newline="\r\n")
    assert info(meta.parent)["splats"] == 100
    with zipfile.ZipFile(shutil.make_archive(tmp_path / "a", "zip", tmp_path, "scene"), "a") as archive:
        archive.writestr("__MACOSX/scene/._meta.json", b"\0\5\26\7")
    assert_alike(read((tmp_path / "a.zip").rename(tmp_path / "a.sog")), splats, PRECISION["a.sog"])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version":2', '"version":4', "version 4"),
        ('"count":100,"means"', '"count":500,"means"', "too few pixels"),
        ('"count":100,"means"', '"count":-1,"means"', r"\$\.count"),
        ('"count":100,"bands"', '"count":50,"bands"', "its palette lacks"),
        ("quats.webp", "gone.webp", "gone.webp, which is missing"),
        ("quats.webp", "meta.json", "not a WebP"),
        ('"mins"', '"least"', "lacks the range"),
        ('"mins":', '"mins":NaN,"was":', "all its splats have NaN"),
    ],
)
def test_damage_is_named(tmp_path, old, new, cause):
    written(meta := tmp_path / "meta.json", scene(100))
    meta.write_text(meta.read_text().replace(old, new))
    with pytest.raises(SplatworksError, match=rf"meta\.json.*{cause}"):
        read(meta)
