"""Every lens model, checked against pycolmap's projection and against a sky whose colour is its direction."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from splatworks.capture import child
from splatworks.capture.lens_models import MODELS, intrinsics, resize_lens
from splatworks.capture.lenses import coverage, prepare_lenses, rays, through_lens, views_of
from splatworks.capture.pictures import load_picture
from splatworks.capture.types import Lens, Photo
from splatworks.errors import SplatworksError

ONE, TWO = (150, 83, 58), (150, 140, 83, 58)
LENSES = {
    name: Lens(name, 160, 120, params)
    for name, params in {
        "SIMPLE_PINHOLE": ONE,
        "PINHOLE": TWO,
        "SIMPLE_RADIAL": (*ONE, -0.15),
        "RADIAL": (*ONE, 0.2, -0.1),
        "OPENCV": (*TWO, -0.1, 0.02, 0.01, -0.005),
        "OPENCV_FISHEYE": (70, 72, 83, 58, 0.02, -0.01, 0.003, 0),
        "FULL_OPENCV": (*TWO, 0.1, 0.02, 0.002, 0.001, 0.01, 0.2, 0.01, 0.01),
        "FOV": (*TWO, 0.9),
        "SIMPLE_RADIAL_FISHEYE": (*ONE, 0.05),
        "RADIAL_FISHEYE": (*ONE, 0.05, -0.02),
        "THIN_PRISM_FISHEYE": (*TWO, 0.02, 0.01, 0.002, 0.001, 0, 0, 0.003, 0.002),
        "RAD_TAN_THIN_PRISM_FISHEYE": (*TWO, 0.02, 0.01, *[0.001] * 10),
        "SIMPLE_DIVISION": (*ONE, -0.2),
        "DIVISION": (*TWO, 0.2),
        "SIMPLE_FISHEYE": ONE,
        "FISHEYE": TWO,
        "EUCM": (80, 80, 83, 58, 0.6, 1.1),
        "EQUIRECTANGULAR": (160, 120),
    }.items()
}
CIRCLE = Lens("FISHEYE", 160, 160, (48, 48, 80, 80))  # 90 degrees from the axis is 75 pixels from the middle
FOLDING = Lens("RADIAL", 160, 120, (100, 80, 60, 0.1, -0.25))  # turns back 85 pixels from the middle
POSE = np.eye(4)
POSE[:3, :3], POSE[:3, 3] = Rotation.from_rotvec([0.3, -1.1, 2.0]).as_matrix(), (1, 2, 3)


def photo_with(lens, **fields):
    return Photo("a.png", lens, POSE, **fields)


@pytest.fixture(scope="module", autouse=True)
def prepared():
    prepare_lenses(map(photo_with, [*LENSES.values(), CIRCLE, FOLDING]))


def centres(width, height):
    return np.stack(np.meshgrid(np.arange(width), np.arange(height)), axis=-1).reshape(-1, 2) + 0.5


def sky(directions):
    return 127.5 + 120 * np.sin(4 * directions / np.linalg.norm(directions, axis=-1, keepdims=True))


def sky_in_view(camera):
    plane = (centres(camera.width, camera.height) - (camera.cx, camera.cy)) / (camera.fx, camera.fy)
    directions = np.column_stack([plane, np.ones(len(plane))]) @ camera.cam_from_world[:3, :3]
    return sky(directions).reshape(camera.height, camera.width, 3).astype(np.float32)


def sky_in_photo(lens):
    return sky(rays(lens, centres(lens.width, lens.height)) @ POSE[:3, :3]).reshape(lens.height, lens.width, 3)


def test_rays_and_resizing_agree_with_pycolmap():
    assert list(LENSES) == [model.name for model in MODELS]
    directions = np.random.default_rng(0).normal(size=(2000, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    lenses = [*LENSES.values(), *(resize_lens(lens, 53, 41) for lens in LENSES.values())]
    answers = child.run_child("capture.colmap_oracle", "project", lenses=list(map(vars, lenses)), directions=directions)
    for lens, pixels, small in zip(LENSES.values(), *np.split(np.array(answers), 2), strict=True):
        inside = ((pixels >= 0) & (pixels <= (160, 120))).all(axis=1)
        if "RADIAL" in lens.model or lens.model in ("OPENCV", "DIVISION"):
            inside &= directions[:, 2] > 0.6  # further out, these fold back into the picture
        assert inside.sum() > 50
        error = np.abs(rays(lens, pixels[inside]) - directions[inside]).max()
        assert error * intrinsics(lens)[0] < 0.01, lens.model
        np.testing.assert_allclose(small[inside], pixels[inside] * (53 / 160, 41 / 120), atol=1e-9)


@pytest.mark.parametrize("lens", [*LENSES.values(), CIRCLE], ids=[*LENSES, "circle"])
def test_views_and_photos_show_the_same_sky(tmp_path, lens):
    photo, expected = photo_with(lens, path=tmp_path / "a.png"), sky_in_photo(lens)
    views, covered = views_of(photo), coverage(photo)
    assert (covered is None) == (lens is not CIRCLE)
    assert len(views) == {"EQUIRECTANGULAR": 6, "OPENCV_FISHEYE": 5, "EUCM": 5}.get(lens.model, 1) or lens is CIRCLE
    error = np.abs(through_lens(photo, [sky_in_view(view.camera) for view in views]) - expected)[covered]
    assert error.mean() < 0.3 and error.max() < 6

    Image.fromarray(np.nan_to_num(expected).round().astype(np.uint8)).save(photo.path)
    masks = []
    for view in views:
        np.testing.assert_allclose(view.camera.center, -POSE[:3, :3].T @ POSE[:3, 3])
        for camera in view.camera, view.camera.downscaled(2.7):
            picture = load_picture(view, camera.width, camera.height)
            counts = np.ones(picture.rgb.shape[1:], bool) if picture.mask is None else picture.mask > 0
            error = np.abs(picture.rgb.transpose(1, 2, 0) - sky_in_view(camera))[counts]
            assert np.median(error) < (2 if len(views) > 1 else 0.6)
            masks.append(counts[..., None].astype(np.float32))
    assert through_lens(photo, masks[::2])[covered].mean() > 0.99  # all of the photo is trained on


def test_pinhole_lenses_pass_through_untouched():
    photo = photo_with(Lens("OPENCV", 160, 120, (*TWO, 0, 0, 0, 0)))
    [view] = views_of(photo)
    assert (view.camera.width, view.camera.fx, view.camera.fy, view.camera.cx, view.camera.cy) == (160, *TWO)
    assert np.array_equal(view.camera.cam_from_world, POSE)
    rendered = np.zeros((120, 160, 5), np.float32)
    assert through_lens(photo, [rendered]) is rendered
    with pytest.raises(ValueError, match="sizes"):
        through_lens(photo, [rendered[1:]])


def test_a_fisheye_covers_its_circle_and_is_black_outside():
    photo, radius = photo_with(CIRCLE), np.hypot(*(centres(160, 160) - 80).T).reshape(160, 160)
    covered = coverage(photo)
    assert len(views_of(photo)) == 5 and covered[radius < 71].all() and not covered[radius > 75.4].any()
    white = [np.ones((view.camera.height, view.camera.width, 1), np.float32) for view in views_of(photo)]
    assert np.array_equal(through_lens(photo, white)[..., 0], covered)


def test_a_folding_polynomial_leaves_no_ghost(tmp_path):
    Image.new("RGB", (160, 120), "white").save(tmp_path / "a.png")
    photo = photo_with(FOLDING, path=tmp_path / "a.png")
    [view] = views_of(photo)
    camera = view.camera
    radius = np.hypot(*(centres(camera.width, camera.height) - (camera.cx, camera.cy)).T) / 100
    counts = load_picture(view, camera.width, camera.height).mask.ravel() > 0
    assert radius.max() > 1.1 and counts[radius < 0.55].all() and not counts[radius > 1.02].any()
    assert not coverage(photo)[0, 0] and np.isnan(rays(FOLDING, np.array([[1, 1]]))).all()


def test_alpha_and_mask_follow_the_lens_in_any_thread(tmp_path):
    lens = LENSES["SIMPLE_RADIAL"]
    rgba, mask = np.full((120, 160, 4), 255, np.uint8), np.full((120, 160), 255, np.uint8)
    rgba[:, 140:, 3] = mask[:, :20] = 0
    Image.fromarray(rgba).save(tmp_path / "a.png")
    Image.fromarray(mask).save(tmp_path / "m.png")
    [view] = views_of(photo_with(lens, path=tmp_path / "a.png", mask_path=tmp_path / "m.png"))
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(lambda _: load_picture(view, view.camera.width, view.camera.height), range(4))
    assert all(np.array_equal(first.rgb, other.rgb) for other in others) and (first.rgb <= first.alpha).all()
    edges = replace(view.camera, cam_from_world=np.eye(4)).project(rays(lens, np.array([[20, 58], [140, 58]])))[0]
    row = int(edges[0, 1])
    assert abs(np.argmax(first.mask[row]) - edges[0, 0]) <= 1
    assert abs(first.alpha[row].sum() / 255 - edges[1, 0]) < 0.2


def test_many_lenses_share_one_child(monkeypatch):
    calls, run_child = [], child.run_child
    monkeypatch.setattr(child, "run_child", lambda *args, **kwargs: calls.append(args) or run_child(*args, **kwargs))
    photos = [photo_with(Lens("SIMPLE_RADIAL", 4000, 3000, (3000 + i, 2000, 1500, 0.1))) for i in range(50)]
    prepare_lenses(photos)
    assert [views_of(photo)[0].camera.fx for photo in photos] == list(range(3000, 3050)) and len(calls) == 1


def test_a_lens_that_fits_no_picture_is_named():
    with pytest.raises(SplatworksError, match=r"a.png: its SIMPLE_RADIAL lens .* describes almost none"):
        views_of(photo_with(Lens("SIMPLE_RADIAL", 160, 120, (*ONE, -5000))))
