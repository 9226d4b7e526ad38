"""The figures of docs/performance.md: python benchmarks/stream.py CAPTURE --holdout NAMES [--only NAME ...].

`encode` comes first, on an idle machine; `figures`, `scratch` and `ablations` use its run. `motion` and `long` make
their own captures.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import stream_studio
import torch
from commands import hardware, splatworks
from stream_studio import CIRCLING

from splatworks import Splats, StreamDesign, encode_stream, open_stream, write_gsv
from splatworks.capture.datasets import split
from splatworks.capture.differences import over_white
from splatworks.capture.lenses import views_of
from splatworks.capture.rig import calibration, camera_name, open_rig
from splatworks.formats.gsv import StreamFrame
from splatworks.formats.gsv.packets import Kind
from splatworks.geometry.moving import CONFIDENCE, FirstModel
from splatworks.jobs.stream.encoding import Encoding
from splatworks.jobs.stream.presets import Options, Setup
from splatworks.kernels.devices import CPU
from splatworks.runs.folder import RunFolder
from splatworks.runs.scenes import WHITE, photograph
from splatworks.runs.stream_scoring import moving_pixels, psnr_over, score_stream
from splatworks.runs.streams import FrameScene

ABLATIONS = {
    "everything": {},
    "no flow": {"flow": False},
    "no offset": {"offset": False},
    "no confidence": {"confidence": False},
    "no light": {"light": False},
    "flow masks alone": {"consistent_masks": False},
    **{f"{count} key cameras": {"key_cameras": count} for count in (2, 8)},
    **{f"mask interval {frames}": {"mask_interval": frames} for frames in (1, 10)},
    **{f"flow threshold {pixels}": {"flow_threshold": pixels} for pixels in (0.1, 1.5)},
}


class Given(Encoding):
    """Uses a `model` that is trained already."""

    def train(self, pictures, checkpoint):
        rows = self.model.rows.copy()
        rows[:, CONFIDENCE] = 0
        return replace(self.model, rows=rows)


def frame_of(model: FirstModel) -> StreamFrame:
    splats = Splats.from_rows(torch.from_numpy(model.values()), model.origin)
    return StreamFrame(0, splats, np.zeros((0, 3)), np.zeros(0), np.ones(len(splats), np.float32), model.near)


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.run = options, RunFolder(options.runs / options.capture.name)
        self.rig = open_rig(options.capture)
        self.capture = calibration(self.rig)
        self.training, self.held_out = split(self.capture, options.holdout)
        self.views = [view for photo in self.training for view in views_of(photo)]

    def frames(self, photos, numbers):
        return [pictures for _, pictures in self.rig.take(list(map(camera_name, photos)), numbers).frames()]

    def encoding(self, kind=Encoding, **options):
        setup = Setup.of(Options(device="cpu", **options), [view.camera for view in self.views])
        return kind(setup, self.capture, self.views)

    def written(self, name, packets):
        write_gsv(self.options.runs / f"{name}.gsv", packets, fps=self.rig.fps, overwrite=True)
        return open_stream(self.options.runs / f"{name}.gsv")

    def encode(self) -> None:
        options = self.options
        done = splatworks("stream", options.capture, "-o", self.run.path, "--holdout", options.holdout, "--overwrite")
        print(f"Whole process: {done.seconds:.0f} s, {done.peak_megabytes:.0f} MB in its largest process")
        print(done.result["report"]["summary"], done.result["report"]["seconds"])

    def figures(self) -> None:
        report, stream = self.run.read_report(), open_stream(self.run.video)
        frames, joins = report["held_out"]["frames"], [e.frame for e in stream.entries[2:] if e.kind == Kind.SEEK_POINT]
        psnr = np.array([frame["psnr"] for frame in frames])
        print(f"First ten {psnr[:10].mean():.2f} dB, last ten {psnr[-10:].mean():.2f}, least {psnr.min():.2f}")
        print(f"Flicker {report['held_out']['flicker']:.4f}; largest step of PSNR {np.abs(np.diff(psnr)).max():.2f} dB")
        for join in joins:
            hidden = [stream.state(number).hidden for number in (join - 1, join)]
            print(
                f"Join at {join}: {psnr[join] - psnr[join - 1]:+.2f} dB, flicker {frames[join]['flicker']:.3f}, "
                f"{(hidden[0] != hidden[1]).sum()} of {(~hidden[0]).sum()} static splats come or go"
            )
        for kind in "seek_point", "change":
            own = [(frame["bytes"], frame["seconds"]) for frame in report["frames"] if frame["kind"] == kind]
            print("{}: {:.0f} bytes, {:.2f} s in its own process".format(kind, *np.mean(own, axis=0)))
        camera = views_of(self.held_out[0])[0].camera
        for name, use in (
            ("Decoding", lambda _: None),
            ("With drawing", lambda f: FrameScene(f, CPU).draw(camera, WHITE)),
        ):
            started = time.perf_counter()
            for frame in open_stream(self.run.video).frames():
                use(frame)
            print(f"{name}: {len(frames) / (time.perf_counter() - started):.0f} frames a second, opening included")

    def scratch(self) -> None:
        """Against the first frame's training on that frame, which sees no other frame."""
        for number in self.options.scratch:
            encoding = self.encoding()
            model = encoding.train(encoding.cut(self.frames(self.training, range(number, number + 1))[0]), None)
            before, now = (map(over_white, each) for each in self.frames(self.held_out, range(number - 1, number + 1)))
            scenes = FrameScene(open_stream(self.run.video).frame(number), CPU), FrameScene(frame_of(model), CPU)
            rows = []
            for photo, earlier, picture in zip(self.held_out, before, now, strict=True):
                moves = moving_pixels(earlier, picture)
                drawn = [np.ascontiguousarray(photograph(scene, photo)) for scene in scenes]
                rows.append([psnr_over(each, picture, pixels) for pixels in (moves, moves | True) for each in drawn])
            text = "moving pixels {:.2f} dB, from scratch {:.2f}; all pixels {:.2f}, from scratch {:.2f}"
            print(f"Frame {number}:", text.format(*np.mean(rows, axis=0)), flush=True)

    def ablations(self) -> None:
        numbers = range(self.options.frames)
        frames, model = self.frames(self.training, numbers), open_stream(self.run.video).model
        for name in self.options.ablations:
            encoding = self.encoding(Given, design=StreamDesign(**ABLATIONS[name]))
            encoding.model, seconds = model, []
            packets = (seconds.append(time.process_time()) or packet for packet in encoding.packets(frames, 0))
            stream = self.written(name, packets)
            scores = score_stream(stream, numbers, self.rig, self.held_out, CPU)
            size = np.mean([stream.entry(number).length for number in numbers[1:]]) / 1000
            print(
                f"| {name} | {scores.psnr:.2f} | {scores.moving_psnr:.2f} | {scores.flicker:.3f} | {size:.1f} | "
                f"{np.diff(seconds[1:-1]).mean():.1f} |", flush=True,
            )  # fmt: skip

    def motion(self) -> None:
        cameras, numbers = stream_studio.cameras(12, 180, (240, 160)), range(15)
        frames = [[stream_studio.picture(camera, [CIRCLING], number) for camera in cameras] for number in numbers]
        for name in list(ABLATIONS)[:3]:
            design = StreamDesign(**ABLATIONS[name])
            stream = self.written("motion", encode_stream(frames, cameras, design=design, steps=800, max_splats=15_000))
            found = [
                stream_studio.motion_errors(CIRCLING, f.number, f.splats.means[-f.live :].numpy(), f.motion)
                for f in stream.frames(numbers[1:])
            ]
            errors, travels = (1000 * np.concatenate(each) for each in zip(*found, strict=True))
            print(f"{name}: error {np.median(errors):.1f} mm median, {errors.mean():.1f} mean, of {travels.mean():.1f}")

    def long(self) -> None:
        folder, cameras = self.options.runs / "long", stream_studio.cameras(8, 120, (96, 64))
        stream_studio.write_capture(folder / "capture", cameras, [CIRCLING], 1500)
        for count in 150, 1500:
            options = "--quality", "draft", "--frames", f":{count}", "--overwrite"
            done = splatworks("stream", folder / "capture", "-o", folder / "run", *options)
            frames = np.array([(frame["seconds"], frame["bytes"]) for frame in done.result["report"]["frames"]])
            seconds, sizes = frames.reshape(-1, 150, 2).mean(1).T
            print(
                f"{count} frames: {done.peak_megabytes:.0f} MB; by 150 frames {seconds.round(3)} s, {sizes.round()} B"
            )


def main() -> None:
    # Whole commands come first, since a child's peak memory starts from its parent's.
    names = "encode", "long", "figures", "scratch", "ablations", "motion"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("capture", type=Path)
    parser.add_argument("--holdout", required=True)
    parser.add_argument("--runs", type=Path, default=Path("runs"))
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--scratch", nargs="+", type=int, default=[29, 74, 149], help="frames to train from scratch")
    parser.add_argument("--ablations", nargs="+", choices=ABLATIONS, default=list(ABLATIONS))
    parser.add_argument("--frames", type=int, default=11, help="of each ablation")
    options = parser.parse_args()
    print(hardware())
    for name in sorted(options.only, key=names.index):
        getattr(Bench(options), name)()


if __name__ == "__main__":
    main()
