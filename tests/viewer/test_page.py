"""What the page shows, in screenshots from real Chromium."""

import struct
from dataclasses import replace

import numpy as np
import pytest
import signposts
import viser
from captures import trainer_for, write_capture
from scipy.spatial.transform import Rotation
from signposts import BLUE, GREEN, PLACES, RED, camera_at, is_upright_from_the_front, pixels_of, projected, spot

import splatworks
from splatworks.formats.glb import write_glb
from splatworks.formats.gsv.writer import append_gsv
from splatworks.formats.mesh_ply import write_mesh_ply
from splatworks.geometry.mesh import TexturedMesh
from splatworks.kernels.devices import CPU
from splatworks.training.recipe import Recipe

CYAN = GREEN + BLUE
MARKUP = "{1+1} <img src=x onerror=document.title=1> *b* 雪"


def moved(scale, shift):
    """Into a frame whose axes are all askew."""
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = scale * Rotation.from_rotvec([1.9, -0.6, 1.1]).as_matrix(), shift
    return matrix


def through(camera, *balls):
    """A check that each (colour, place) is where this camera sees it."""

    def check(picture):
        for rgb, place in balls:
            assert np.abs(spot(picture, rgb) - projected(picture, camera, place)).max() < 6

    return check


def test_a_run_in_any_frame_opens_upright_and_its_colours_follow_the_camera(tmp_path, serve, visit):
    cameras = [camera_at(0), camera_at(-50), camera_at(50), camera_at(155)]
    run = signposts.write_run(
        tmp_path, cameras, moved(900, (4e6, -5e6, 300)), ["0.png", "1.png", "2.png", f"3{MARKUP}"]
    )
    tab = visit(serve(run.rename(tmp_path.with_name(tmp_path.name + MARKUP))))
    first = cameras[0]  # the nearest to how they look on average
    tab.shows(through(first, (RED, PLACES[0]), (GREEN, PLACES[1]), (BLUE, PLACES[2])))

    tab.number("Look through").fill("2")
    tab.tick("Cameras")
    opposite = cameras[3].center + 0.05 * cameras[3].cam_from_world[2, :3]

    def has_frustum(picture):
        x, y = projected(picture, cameras[1], opposite).astype(int)
        assert pixels_of(picture[y - 10 : y + 10, x - 10 : x + 10], BLUE).any()

    x, y = projected(tab.shows(has_frustum), cameras[1], opposite)
    tab.page.mouse.click(x, y)
    tab.reads(f"3{MARKUP}")
    tab.shows(through(cameras[3], (CYAN, PLACES[0]), (GREEN, PLACES[1])))

    def has_depth(picture):
        near, far = (picture[*projected(picture, cameras[3], PLACES[i]).astype(int)[::-1]].sum() for i in (2, 1))
        assert 720 > near > far + 200 and not pixels_of(picture, GREEN).any()

    tab.tick("Cameras")
    tab.choose("Show", "Depth")
    tab.shows(has_depth)
    tab.choose("Show", "Exact colour")
    tab.shows(through(cameras[3], (CYAN, PLACES[0]), (GREEN, PLACES[1])))

    tab.reads(tmp_path.name + MARKUP)
    assert not tab.page.locator("img[src=x]").count()
    assert all(url.startswith((tab.url, f"blob:{tab.url}", "data:")) for url in tab.requests)
    assert not tab.page.evaluate("blocked")


def test_a_scan_shows_mesh_object_and_background_in_one_frame(tmp_path, serve, visit):
    matrix, mesh = moved(0.01, (0.3, 0.2, -0.1)), signposts.signpost_mesh()
    mesh = replace(mesh, vertices=mesh.vertices @ matrix[:3, :3].T + matrix[:3, 3])
    signposts.write_run(tmp_path, [camera_at(0), camera_at(120), camera_at(240)], matrix)
    uv = np.column_stack([(np.arange(3) + 0.5) / 3, np.full(3, 0.5)]).repeat(24, 0).reshape(-1, 3, 2)
    texture = np.uint8(200 * np.eye(3).repeat(32, 0))[None].repeat(32, 0)
    write_glb(tmp_path / "mesh.glb", TexturedMesh(mesh, uv, texture), -matrix[:3, 1])
    write_mesh_ply(tmp_path / "mesh.ply", mesh)
    room = signposts.signpost().mapped(lambda tensor: tensor[:12])
    room = replace(room, means=room.means + room.means.new_tensor([0, 0.7, 1]), sh=-room.sh)
    splatworks.write_ply(tmp_path / "background.ply", splatworks.transform_splats(room, matrix))
    (tmp_path / "masks").mkdir()
    signposts.write_report(tmp_path, "scan")

    viewer = serve(tmp_path)
    tab = visit(viewer)
    tab.shows(is_upright_from_the_front)

    def is_clay(picture):
        clay = picture[*projected(picture, camera_at(0), PLACES).astype(int).T[::-1]]
        assert clay.max() < 245 and np.ptp(clay, axis=1).max() < 40

    tab.number("Look through").fill("1")
    tab.choose("Subject", "Bare mesh")
    tab.shows(is_clay)
    tab.choose("Subject", "Object and background")
    tab.shows(through(camera_at(0), (CYAN, (0, 0, 1)), *zip(np.eye(3), PLACES, strict=True)))

    def is_mesh_alone(picture):
        is_upright_from_the_front(picture)
        assert not pixels_of(picture, CYAN).any()

    write_mesh_ply(tmp_path / "alone.PLY", signposts.signpost_mesh())
    viewer.show(tmp_path / "alone.PLY")
    tab.shows(is_mesh_alone)

    def is_upside_down(picture):
        assert spot(picture, RED)[1] > spot(picture, GREEN)[1] > spot(picture, BLUE)[1]

    tab.choose("Up", "+y")
    tab.shows(is_upside_down)


def test_a_job_is_seen_training_and_its_stream_plays_while_it_grows(tmp_path, visit):
    def redden(i, rgba):
        rgba[..., :3] = 255, 0, 0
        return rgba

    trainer = trainer_for(CPU, write_capture(tmp_path / "capture", floor=False, retouch=redden), Recipe(60, 300))
    run, packets, camera = tmp_path / "run", signposts.stream_packets(9, first=5), camera_at(0)

    def sunk(frames):
        return through(camera, (RED, PLACES[0]), (GREEN, PLACES[1] + (0, 0.1 * frames, 0)))

    def is_red(picture):
        assert pixels_of(picture, RED).mean() > 0.03

    with splatworks.watch(run, port=0, browser=False) as viewer:
        tab = visit(viewer)
        tab.reads("Preparing")
        trainer.run()
        tab.shows(is_red)

        signposts.write_cameras(run, [camera])
        splatworks.write_gsv(run / "video.gsv", packets[:5], fps=8)
        tab.reads("4 frames at 8 a second so far")
        tab.number("Look through").fill("1")
        tab.shows(sunk(0))
        tab.press("Play")
        tab.shows(sunk(3))  # and there it waits
        append_gsv(run / "video.gsv", packets[5:-1], (run / "video.gsv").stat().st_size)
        tab.shows(sunk(8))
        tab.press("Pause")
        tab.number("Frame").fill("10")
        tab.shows(sunk(5))

        def is_overlaid(picture):
            x, y = projected(picture, camera, PLACES[1] + (0, 0.5, 0)).astype(int)
            red, green, blue = picture[y + 8, x + 8]
            assert red > green + 50 > blue + 100  # orange
            assert np.ptp(picture[*projected(picture, camera, PLACES[0]).astype(int)[::-1]]) < 5

        tab.tick("Motion overlay")
        tab.shows(is_overlaid)
        tab.close()


def test_a_steady_video_plays_beside_its_scene_and_paths(tmp_path, serve, visit):
    signposts.write_steady_run(tmp_path / "steady.mp4", first=20)
    tab = visit(serve(tmp_path / "steady.mp4"))

    def has_scene_and_paths(picture):
        assert all(spot(picture, rgb).any() for rgb in np.eye(3))

    tab.shows(has_scene_and_paths)
    tab.choose("Follow", "steady")
    tab.number("Frame").fill("23")
    tab.shows(through(camera_at(np.linspace(-10, 35, 8)[3]), (GREEN, PLACES[1])))
    tab.number("Frame").fill("24")
    tab.reads("This stretch has no scene.")
    played = tab.page.locator("video").evaluate("""async video => {
        video.muted = true;
        await video.play();
        await new Promise(done => video.ontimeupdate = () => video.currentTime > 0 && done());
        const canvas = new OffscreenCanvas(1, 1).getContext("2d");
        canvas.drawImage(video, 0, 0, 1, 1);
        return [video.duration, ...canvas.getImageData(0, 0, 1, 1).data];
    }""")
    assert played == pytest.approx([2, 255, 0, 255, 255], abs=40) and played[0] == pytest.approx(2, abs=0.3)


def test_a_late_report_from_the_page_does_not_spoil_a_move(tmp_path, serve, visit, monkeypatch):
    cameras = [camera_at(0), camera_at(-20), camera_at(20)]
    tab = visit(serve(signposts.write_run(tmp_path, cameras)))
    tab.shows(through(cameras[0], (GREEN, PLACES[1])))
    position = viser.CameraHandle.position

    def move_then_hear_of_the_old_pose(handle, place):
        old = replace(handle._state)
        position.fset(handle, place)
        handle._state = old

    monkeypatch.setattr(viser.CameraHandle, "position", position.setter(move_then_hear_of_the_old_pose))
    tab.number("Look through").fill("2")
    tab.shows(through(cameras[1], (GREEN, PLACES[1])))


def test_a_mesh_cannot_make_the_page_fetch_from_elsewhere(tmp_path, serve, visit):
    """Elsewhere is a second viewer, on another port."""
    mesh, file = signposts.signpost_mesh(), tmp_path / "mesh.glb"
    write_glb(file, TexturedMesh(mesh, np.zeros((24, 3, 2)), np.zeros((8, 8, 3), np.uint8)), np.array([0, -1, 0]))
    elsewhere, data = serve(file).url, file.read_bytes()
    end = 20 + struct.unpack_from("<I", data, 12)[0]
    text = data[20:end].replace(b'"bufferView":4,', f'"uri":"{elsewhere}texture.jpg",'.encode())
    text += b" " * (-len(text) % 4)
    file.write_bytes(
        struct.pack("<4sIII4s", b"glTF", 2, 20 + len(text) + len(data) - end, len(text), b"JSON") + text + data[end:]
    )

    tab = visit(serve(file))
    tab.page.wait_for_function("window.blocked.length")
    assert tab.page.evaluate("window.blocked")[0].startswith(elsewhere[:-1])
