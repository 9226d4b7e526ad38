"""The reports of a stream. Every score, size and picture comes from the saved file."""

from typing import Any

import numpy as np

from splatworks.capture.rig import camera_name
from splatworks.capture.types import Photo, Picture
from splatworks.formats.gsv import Stream
from splatworks.formats.gsv.packets import LEAD_BYTES
from splatworks.jobs.stream.inputs import PosedRig
from splatworks.jobs.stream.splicing import Timing
from splatworks.kernels.backend import Backend
from splatworks.report import Figure, Plot, write_report
from splatworks.runs.costs import Stopwatch
from splatworks.runs.folder import RunFolder
from splatworks.runs.reporting import camera_plot, comparison, held_out_summary, photos_to_show, report_of
from splatworks.runs.scenes import photograph, to_bytes
from splatworks.runs.stream_scoring import score_stream
from splatworks.runs.streams import FrameScene


def score_and_report(
    run: RunFolder,
    sections: dict[str, Any],
    posed: PosedRig,
    backend: Backend,
    clock: Stopwatch,
    stage_seconds: dict[str, float],
    timing: Timing,
) -> None:
    """Score the held-out cameras, or with none a few of the others, and write both reports.

    `stage_seconds` are the whole run's so far, which a cluster's worker does not have on its own `clock`.
    """
    stream, train, held_out = Stream(run.video), posed.train, posed.held_out
    clock.seconds |= stage_seconds
    numbers, shown = stream.numbers, photos_to_show(train, held_out)
    role, figures = "held out" if held_out else "trained on", []
    moments = {photo: numbers[(len(numbers) * (i + 1) - 1) // len(shown)] for i, photo in enumerate(shown)}

    def keep_figure(scene: FrameScene, photo: Photo, picture: Picture, rendered: np.ndarray) -> None:
        if moments.get(photo) == scene.frame.number:
            panels = comparison(picture, rendered)
            for show in "motion", "confidence":
                panels[show.capitalize()] = to_bytes(photograph(FrameScene(scene.frame, backend, show), photo))
            figures.append(Figure(f"{camera_name(photo)} ({role}), frame {scene.frame.number}", panels))

    with clock.stage("scoring"):
        scores = score_stream(stream, numbers, posed.rig, held_out or shown, backend, keep_figure)
    sizes = np.array([stream.entry(number).length + LEAD_BYTES for number in numbers])
    seconds = [timing.frames.get(number, np.nan) for number in numbers]
    summary = held_out_summary(scores) | {"moving_pixels_psnr": scores.moving_psnr} if held_out else {}
    summary |= {"frames": len(numbers), "first_model_bytes": stream.entries[0].end, "mean_frame_bytes": sizes.mean()}
    summary["mean_frame_seconds"] = timing.passed / len(timing.frames) if timing.frames else None
    report = report_of("stream", summary, sections, clock) | {"sizes": {run.video.name: run.video.stat().st_size}}
    report["held_out"] = scores if held_out else None
    report["frames"] = [
        {"frame": number, "kind": stream.entry(number).kind.name.lower(), "bytes": size, "seconds": spent}
        for number, size, spent in zip(numbers, sizes, seconds, strict=True)
    ]
    names = {"All pixels": "psnr", "Colour fitted": "fitted_psnr", "Moving pixels": "moving_psnr"}
    scored = [frame.frame for frame in scores.frames]
    quality = {
        label: (scored, np.array([getattr(f, name) for f in scores.frames], float)) for label, name in names.items()
    }
    plots = [
        Plot(f"Quality of cameras {role}", "Frame", "PSNR (dB)", quality),
        Plot("Size, without the first-frame model", "Frame", "kB", {"Size": (list(numbers), sizes / 1000)}),
        Plot("Encoding time", "Frame", "Seconds", {"Time": (list(numbers), seconds)}),
        camera_plot(train, held_out),
    ]
    write_report(run.path, report, title=run.path.resolve().name, figures=figures, plots=plots)
