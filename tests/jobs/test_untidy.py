"""Each job on one capture that has every quirk at once.

The lenses distort and are off centre, the world is in millimetres far from its origin, one camera is placed absurdly,
pictures differ in size and carry a misleading orientation tag, one is cut short, and the folder came out of an archive.
"""

from pathlib import Path

import numpy as np
import pytest
import untidy
from capture import raycast, turning
from PIL import Image
from untidy import name_of, off_centre, off_the_map, on_disk, on_the_map, through_the_lens

import splatworks
from splatworks.capture.datasets import open_dataset
from splatworks.formats.mesh_ply import read_mesh_ply

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    import stream_studio

FAR, CUT = 2, 3  # which photos


def posed(cameras):
    cameras = list(map(on_the_map, cameras))
    cameras[FAR] = cameras[FAR].recentred(np.array([3e6, 0, 0]))
    return cameras


def write_photos(root, cameras, pictures):
    folder = root / "unpacked"
    for i, pixels in enumerate(pictures):
        untidy.save(pixels, folder / "Images" / "day 1" / on_disk(f"{name_of(i)}.PNG"), 1.3 if i % 3 == 1 else 1)
    untidy.cut_short(folder / "Images" / "day 1" / on_disk(f"{name_of(CUT)}.PNG"))
    untidy.write_model(folder, posed(cameras), [f"day 1/{name_of(i)}.PNG" for i in range(len(cameras))])
    untidy.litter(root)
    return root


def check_run(result, capture, cameras, holdout, held):
    left_out = {name.rpartition("/")[2][:2]: why for name, why in result.report["capture"]["left_out"].items()}
    assert left_out.pop(f"{FAR:02}") == "is placed implausibly far away"
    assert list(left_out) == [f"{CUT:02}"] * (result.report["job"] != "stream")
    assert untidy.names_stay_text(result.folder)
    assert [view["name"].rpartition("/")[2][:2] for view in result.report["held_out"]["views"]] == held
    assert splatworks.evaluate(result.folder, capture, holdout=holdout).psnr == pytest.approx(result.psnr, abs=0.01)
    first = open_dataset(result.folder / "cameras", need_images=False).photos[0].cam_from_world
    np.testing.assert_allclose(off_the_map(np.linalg.inv(first)[:3, 3]), cameras[0].center, atol=1e-6)


def test_reconstruct(tmp_path):
    cameras = [off_centre(camera) for camera in raycast.arc(12, 80, size=(128, 96), focal=128.0)]
    pictures = [through_the_lens(lambda c: raycast.render(c)[0], camera) for camera in cameras]
    capture = write_photos(tmp_path / "capture", cameras, pictures)
    result = splatworks.reconstruct(capture, tmp_path / "run", device="cpu", steps=150, max_splats=2500, holdout=5)
    check_run(result, capture, cameras, 5, ["00", "05", "10"])
    assert result.report["held_out"]["views"][1]["psnr"] > 20

    splats = splatworks.read_ply(result.scene)
    assert np.median(raycast.distance_to_surface(off_the_map(splats.means.numpy() + splats.origin))) < 0.1
    assert len(splatworks.evaluate(result.folder, capture).views) == 10
    assert splatworks.evaluate(result.folder, capture, holdout=on_disk(name_of(5))).psnr > 20
    drawn = np.array(Image.open(splatworks.render(result.scene, tmp_path / "drawn", cameras=capture).files[5]))
    assert np.abs(drawn - pictures[5][..., :3].astype(int))[pictures[5][..., 3] == 255].mean() < 15


def test_scan(tmp_path):
    stand = off_centre(raycast.look_at((0.0, -2.2, -3.9), size=(112, 84), focal=112.0))
    cameras = [turning.seen_from(stand, turning.motion(15 * i + 3 * np.sin(i))) for i in range(24)]
    pictures = [through_the_lens(lambda c: turning.photo(c, turning.backdrop(c)), camera) for camera in cameras]
    capture = write_photos(tmp_path / "capture", cameras, pictures)
    options = {"steps": 300, "max_splats": 2500, "holdout": 8, "keep_platter": True}
    result = splatworks.scan(capture, tmp_path / "run", device="cpu", **options)
    check_run(result, capture, cameras, 8, ["00", "08", "16"])
    vertices = off_the_map(read_mesh_ply(result.mesh).vertices)
    assert np.median(raycast.distance_to_surface(vertices, floor=False)) < 0.05
    np.testing.assert_allclose(np.ptp(vertices, axis=0)[[0, 2]], (2, 1.2), atol=0.25)
    assert len(list(result.masks.iterdir())) == 22


def test_stream(tmp_path, caplog):
    """Each camera also shows a clock, which its mask hides, and one has lost a frame."""
    cameras = [off_centre(camera) for camera in stream_studio.cameras(10, 90, (96, 64))]
    folder, mask = tmp_path / "capture" / "unpacked", np.full((64, 96), 255, np.uint8)
    mask[20:36, 4:28] = 0
    for i, camera in enumerate(cameras):
        for frame in range(4):
            pixels = through_the_lens(lambda c, f=frame: stream_studio.picture(c, [stream_studio.CIRCLING], f), camera)
            pixels[22:34, 6:26] = 255 * (frame % 2), 0, 255
            untidy.save(pixels, folder / "Frames" / on_disk(name_of(i)) / f"{frame + 8}.PNG", 1.3 if i % 3 == 1 else 1)
        (folder / "Masks").mkdir(exist_ok=True)
        Image.fromarray(mask).save(folder / "Masks" / f"{name_of(i)}.PNG")
    untidy.cut_short(folder / "Frames" / on_disk(name_of(CUT)) / "10.PNG")
    (folder / "Frames" / on_disk(name_of(7)) / "9.PNG").unlink()
    untidy.write_model(folder, posed(cameras), [f"{name_of(i)}.png" for i in range(10)])
    untidy.litter(tmp_path / "capture")

    options = {"quality": "draft", "steps": 200, "max_splats": 2500, "holdout": name_of(5)}
    result = splatworks.stream(tmp_path / "capture", tmp_path / "run", device="cpu", **options)
    check_run(result, tmp_path / "capture", cameras, name_of(5), ["05"])
    assert result.frames == 4 and result.psnr > 22
    assert "Taking 9.PNG in its place" in caplog.text and "lacks 1 frames, first number 9" in caplog.text
    last = splatworks.open_stream(result.video).frame(3)
    live = off_the_map(last.splats.means.numpy()[-last.live :] + last.splats.origin)
    assert np.median(np.linalg.norm(live - stream_studio.circling(3), axis=1)) < 0.45  # the ball's, not the clocks'
