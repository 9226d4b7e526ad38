"""The encoder on a room with known motion: a ball that circles, one that starts late, and one that comes and goes."""

import functools
from dataclasses import replace

import numpy as np
import pytest
import stream_studio
import torch
from stream_studio import CIRCLING, Ball

from splatworks import SplatworksError, StreamDesign, encode_stream, open_stream, write_gsv
from splatworks.capture.types import Picture
from splatworks.formats.gsv.packets import Kind
from splatworks.geometry.moving import CONFIDENCE, FIELDS
from splatworks.jobs.stream import sam
from splatworks.jobs.stream.backdrop import Backdrop
from splatworks.jobs.stream.channels import Channels
from splatworks.jobs.stream.flow import choose_key_cameras, dis_flow
from splatworks.jobs.stream.studio import Studio
from splatworks.jobs.stream.windows import windows_for
from splatworks.kernels.devices import CPU
from splatworks.runs.stream_scoring import psnr_over
from splatworks.runs.streams import FrameScene

LATE = Ball(0.3, (0.2, 0.3, 1.0), lambda frame: (-0.9, -0.5 - 0.06 * max(frame - 4, 0), 0.3))
VISITOR = Ball(0.25, (0.2, 1.0, 0.2), lambda frame: (-0.1, -1.7, 0.5) if 3 <= frame < 8 else None)
BALLS, FRAMES, SEGMENT = (CIRCLING, LATE, VISITOR), 15, 13
CAMERAS = stream_studio.cameras(11, 130, (104, 72))
HELD_OUT = CAMERAS.pop(6)
OPTIONS = {"quality": "draft", "steps": 400, "max_splats": 4000, "segment": SEGMENT, "device": "cpu"}


@functools.cache
def frame_set(frame):
    return [stream_studio.picture(camera, BALLS, frame) for camera in CAMERAS]


def opened(path, packets):
    write_gsv(path, packets, fps=30)
    return open_stream(path)


@pytest.fixture(scope="module")
def encoded():
    """The packets, and for each how many frame sets had been read when it came."""
    read = []
    frames = (read.append(frame) or frame_set(frame) for frame in range(FRAMES))
    return list(zip(*((packet, len(read)) for packet in encode_stream(frames, CAMERAS, **OPTIONS)), strict=True))


@pytest.fixture(scope="module")
def stream(encoded, tmp_path_factory):
    return opened(tmp_path_factory.mktemp("encoded") / "video.gsv", encoded[0])


def disc(center, radius):
    """The held-out camera's pixels in front of a ball."""
    (x, y), depth = HELD_OUT.project(np.array(center))
    rows, columns = np.mgrid[: HELD_OUT.height, : HELD_OUT.width] + 0.5
    return np.hypot(columns - x, rows - y) < HELD_OUT.fx * radius / depth


def psnr(stream, number, pixels=None):
    drawn = np.ascontiguousarray(FrameScene(stream.frame(number), CPU).draw(HELD_OUT, (1, 1, 1)))
    pixels = np.ones(drawn.shape[:2], bool) if pixels is None else pixels
    return psnr_over(drawn, stream_studio.picture(HELD_OUT, BALLS, number), pixels)


def test_it_is_causal_after_four_frames(encoded):
    packets, read = encoded
    assert [packet.frame for packet in packets if packet.kind == Kind.SEEK_POINT] == [0, SEGMENT]
    assert list(read) == [4] * 4 + list(range(4, FRAMES + 1)) + [FRAMES]


def test_a_new_view_shows_what_moves(stream):
    for number in stream.numbers:
        assert psnr(stream, number, disc(CIRCLING.place(number), CIRCLING.radius)) > 27


def test_things_appear_start_moving_and_leave(stream):
    visited = disc(VISITOR.place(4), VISITOR.radius)
    assert psnr(stream, 3, visited) > 20 and psnr(stream, 8, visited) > 27
    for number in 12, 14:
        assert min(psnr(stream, number, disc(LATE.place(at), LATE.radius)) for at in (0, number)) > 20


def test_splats_move_as_the_ball_does(stream):
    for frame in stream.frames(range(2, SEGMENT)):
        xyz = frame.splats.means[-frame.live :].numpy()
        errors, travels = stream_studio.motion_errors(CIRCLING, frame.number, xyz, frame.motion)
        assert len(errors) > 30 and np.median(errors) < 0.35 * travels.mean()


def test_the_maps_show_the_ball_and_not_the_walls(stream):
    motion, confidence = FrameScene(stream.frame(2), CPU).maps(HELD_OUT)
    ball, places = disc(CIRCLING.place(2), 0.6 * CIRCLING.radius), np.array([CIRCLING.place(1), CIRCLING.place(2)])
    front = places[1] + CIRCLING.radius * (HELD_OUT.center - places[1]) / np.linalg.norm(HELD_OUT.center - places[1])
    truth = HELD_OUT.project(front)[0] - HELD_OUT.project(front - CIRCLING.motion(front, 2))[0]
    assert np.linalg.norm(np.median(motion[ball], axis=0) - truth) < 0.3 * np.linalg.norm(truth)
    assert np.median(confidence[ball]) > 0.8 and not confidence[:, :10].any() and not motion[:, :10].any()


def test_static_splats_keep_every_bit(stream):
    values, never = stream.model.values(), ~np.any([stream.state(n).hidden for n in stream.numbers], axis=0)
    assert never.mean() > 0.6
    for frame in stream.frames():
        static = torch.cat([tensor.reshape(len(tensor), -1) for tensor in frame.splats.tensors], 1)[: -frame.live]
        assert static.numpy()[never[~stream.state(frame.number).hidden]].tobytes() == values[never].tobytes()


def test_a_segment_owes_nothing_to_the_one_before(encoded):
    other = [frame_set(frame if frame < 4 or frame >= SEGMENT else 3) for frame in range(FRAMES)]
    packets = list(encode_stream(other, CAMERAS, **OPTIONS))
    assert packets[:5] == list(encoded[0][:5]) and packets[6] != encoded[0][6]
    assert packets[1 + SEGMENT :] == list(encoded[0][1 + SEGMENT :])


def test_a_still_scene_costs_almost_nothing_as_its_light_fades(tmp_path):
    frames = ([np.rint(picture * (1 - 0.04 * i)).astype(np.uint8) for picture in frame_set(0)] for i in range(7))
    packets = list(encode_stream(frames, CAMERAS, **OPTIONS | {"steps": 250}))
    assert max(len(packet.payload) for packet in packets[1:]) < 120
    last = opened(tmp_path / "still.gsv", packets).frame(6)
    assert last.live == 0 and np.abs(last.light - 0.76).max() < 0.02


@pytest.mark.parametrize("design", [{"confidence": False}, {"offset": False, "flow": False, "consistent_masks": False}])
def test_parts_can_be_switched_off(design, tmp_path):
    options = OPTIONS | {"steps": 50, "max_splats": 1000, "design": StreamDesign(mask_interval=1, **design)}
    stream = opened(tmp_path / "ablated.gsv", encode_stream(map(frame_set, range(2)), CAMERAS, **options))
    assert stream.state(1).hidden.all() == ("confidence" in design)
    assert stream.frame(1).motion.any() == ("offset" not in design)


def test_another_estimator_is_used_and_checked():
    shapes = []

    def broken(before, after):
        shapes.append(before.shape)
        return np.zeros((2, 2))

    with pytest.raises(SplatworksError, match="flow estimator returned shape"):
        list(encode_stream([frame_set(0)], CAMERAS, flow=broken, **OPTIONS | {"steps": 2}))
    assert shapes == [(80, 112, 3)]
    with pytest.raises(SplatworksError, match="Frame set 0 does not fit"):
        list(encode_stream([frame_set(0)[1:]], CAMERAS, **OPTIONS))


def test_flow_finds_what_differs_in_colour_alone():
    texture = np.random.default_rng(0).integers(0, 2, (6, 6)).repeat(4, 0).repeat(4, 1)[..., None]
    pictures = np.full((2, 64, 96, 3), 100, np.uint8)
    for picture, left in zip(pictures, (30, 33), strict=True):
        picture[20:44, left : left + 24] = np.where(texture, (198, 50, 100), (2, 150, 100))  # as bright as the grey
    np.testing.assert_allclose(np.median(dis_flow(*pictures)[24:40, 34:50], axis=(0, 1)), (3, 0), atol=0.3)


def backdrop_of(backend, model, cameras, hidden):
    studio = Studio(backend, cameras, [None] * len(cameras), 1, model)
    pictures = [Picture(stream_studio.picture(c, BALLS, 0).transpose(2, 0, 1).copy()) for c in cameras]
    return Backdrop(studio, model.values(), hidden, shots := studio.shots(pictures)), shots


def test_key_cameras_look_from_different_sides(stream):
    backdrop, _ = backdrop_of(CPU, stream.model, CAMERAS, stream.model.rows[:, CONFIDENCE] > 0)
    first, second = choose_key_cameras(backdrop, np.array([[0.0, -1.0, 0.0]]), 2)
    assert abs(CAMERAS[first].cam_from_world[2, :3] @ CAMERAS[second].cam_from_world[2, :3]) < 0.5


def test_layers_give_the_picture_and_gradient_of_the_whole_scene(backend, stream, monkeypatch):
    """Three splats at three depths, of which the middle one is live."""
    if backend is not CPU:  # it needs no whole tiles, and the interpreter pays for every pixel
        monkeypatch.setattr("splatworks.jobs.stream.windows._ACROSS", 2)
        monkeypatch.setattr("splatworks.jobs.stream.windows._ROWS", 1)
    camera = replace(HELD_OUT.resized(32, 16), cam_from_world=np.eye(4))
    values = np.zeros((3, FIELDS))
    values[:, :4], values[:, 7:10] = [(0.1, 0, 2, 1), (0, 0.1, 3, 1), (-0.1, 0, 4, 1)], -1.5
    values[:, 10], values[:, 11:] = 0.5, np.eye(3) - 0.5
    rows = np.column_stack([stream.model.steps.rounded(values), np.zeros(3, int)])
    model = replace(stream.model, rows=rows, tints=np.eye(3, 4, dtype=np.float32)[None])
    backdrop, shots = backdrop_of(backend, model, [camera], np.array([False, True, False]))
    studio, values = backdrop.studio, model.values()
    (window,) = windows_for(backdrop, shots.pictures, [np.ones((8, 16), bool)], values[1:2, :3])
    rgb = backend.upload(shots.pictures[0].transpose(2, 0, 1).copy())
    color = backend.upload(np.array([*np.eye(3, 4).ravel(), 1, 1, 1], np.float32))

    def screen_gradient(splats, index, loss):
        projection, blended = studio.draw(studio.pack(splats), len(splats), window.levels[1].viewport)
        return (
            backend.blend_backward(projection, blended, loss(blended.image), studio.buffers)[0, :6, index].cpu().clone()
        )

    whole = screen_gradient(
        values,
        1,
        lambda image: backend.photometric_loss(image, (rgb, None, None), color, (0.8, 0.2), studio.buffers)[1],
    )
    layered = screen_gradient(values[1:2], 0, lambda image: window.gradient(image, 1))
    assert whole.abs().max() > 1
    torch.testing.assert_close(layered, whole, rtol=1e-3, atol=1e-3)

    channels = Channels(studio, 0, studio.pack(values), 3)
    (drawn,), alpha = channels.blend(np.array([0.0, 1.0, 0.0]))
    (lifted,), weight = channels.lift(alpha)
    np.testing.assert_allclose([lifted[1], weight.sum()], [(drawn * alpha).sum(), alpha.sum()], rtol=1e-4)


def test_sam_2_completes_a_mask_from_another_camera():
    pytest.importorskip("transformers")
    try:
        segmenter = sam.Sam2(torch.device("cpu"))
    except SplatworksError as error:
        pytest.skip(str(error))
    cameras = [camera.resized(208, 144) for camera in CAMERAS[6:8]]
    pictures = [stream_studio.picture(camera, [CIRCLING], 0) for camera in cameras]
    truths = [(p != stream_studio.picture(c, [], 0)).any(2) for p, c in zip(pictures, cameras, strict=True)]
    found = segmenter(pictures, [truths[0], np.zeros_like(truths[1])])[1]
    assert (found & truths[1]).sum() > 0.8 * (found | truths[1]).sum()
