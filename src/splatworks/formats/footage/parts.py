"""Encoding a stretch of new pictures as a part that can later be joined to others without encoding it again.

A part is an MP4 file whose frames are merely counted; they get their time stamps when the parts are joined.
"""

import struct
from collections.abc import Iterable
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import cast

import av

from splatworks.errors import SplatworksError
from splatworks.formats.footage.planes import Coding, Planes
from splatworks.formats.footage.source import Footage
from splatworks.formats.footage.tracks import check_sound
from splatworks.formats.video import ENCODER_OPTIONS, ENCODER_THREADS, check_video_name, create_video, encoder_for

_KEY_SECONDS = 2  # between key frames, so that editors scrub quickly
_LEAST_HEVC_SIDE = 16


def check_output(footage: Footage, output: Path) -> None:
    """Refuse a name whose kind of file cannot be written, or cannot hold this footage."""
    check_video_name(output)
    _check_pictures(footage, output)
    check_sound(footage.path, output)


def _check_pictures(footage: Footage, output: Path) -> None:
    encoder = encoder_for(output, footage.bits)
    if footage.coding.layout not in {layout.name for layout in av.Codec(encoder, "w").video_formats or ()}:
        raise SplatworksError(
            f"Cannot write {output}: it would lose the {footage.bits} bits of {footage.path}. "
            "End the name in .mp4, .mov or .mkv."
        )
    if encoder == "libx265" and min(footage.width, footage.height) < _LEAST_HEVC_SIDE:
        raise SplatworksError(
            f"Cannot write {output}: {footage.bits}-bit video needs {_LEAST_HEVC_SIDE} pixels on a side. "
            "Give a larger video."
        )


def coding_for(footage: Footage, output: Path) -> Coding:
    """The footage's coding, at a size that the encoder takes: H.264 and HEVC need whole chroma samples."""
    coding = footage.coding
    if encoder_for(output, footage.bits) == "libvpx-vp9":
        return coding
    rows, columns = coding.shapes[1]
    return replace(coding, width=columns * coding.chroma_step[0], height=rows * coding.chroma_step[1])


def write_part(
    footage: Footage, output: Path, part: Path, start: int, frames: Iterable[Planes], *, quality: str = "standard"
) -> None:
    """Atomically encode the frames from `start` on into `part`, with the codec for the final file `output`.

    `quality` is draft, standard or best, and must be the same for all parts.
    """
    _check_pictures(footage, output)
    encoder, coding = encoder_for(output, footage.bits), coding_for(footage, output)
    rate = min(max(footage.rate, Fraction(1)), Fraction(1000))
    with create_video(part, "mp4", movflags="0") as file:
        file.metadata["comment"] = str(start)
        stream = cast(av.VideoStream, file.add_stream(encoder, rate, _options(footage, encoder, quality)))
        context = stream.codec_context
        context.width, context.height, context.pix_fmt = coding.width, coding.height, coding.layout
        context.sample_aspect_ratio = footage.aspect
        context.thread_type, context.thread_count = "FRAME", 3 if encoder == "libx265" else ENCODER_THREADS
        # Without B-frames, frames are stored in the order shown, and any time stamps fit them.
        context.gop_size, context.max_b_frames = round(_KEY_SECONDS * rate), 0
        coding.tag(context)
        if encoder == "libx265":
            context.codec_tag = "hvc1"
        count = 0
        for count, planes in enumerate(frames, 1):
            if [(plane.shape, plane.dtype) for plane in planes] != [(s, coding.dtype) for s in footage.coding.shapes]:
                raise ValueError(f"Planes must be {coding.dtype} of shapes {footage.coding.shapes}.")
            frame = coding.frame(planes)
            frame.pts = count - 1
            file.mux(stream.encode(frame))
        if not 0 <= start < start + count <= len(footage):
            raise ValueError(f"Frames {start}:{start + count} are no part of {len(footage)} frames.")
        file.mux(stream.encode())


def _options(footage: Footage, encoder: str, quality: str) -> dict[str, str]:
    options = dict(ENCODER_OPTIONS[encoder][quality])
    if encoder == "libx264":
        options["x264-params"] = "stitchable=1"  # the same headers whatever the content
    elif encoder == "libx265":
        options["x265-params"] = ":".join(["log-level=none", "info=0", "open-gop=0", "bframes=0", *_hdr10(footage)])
    return options


def _hdr10(footage: Footage) -> list[str]:
    """The mastering display and the light levels, in x265's words."""
    settings = []
    if display := footage.light_levels.get("MASTERING_DISPLAY_METADATA"):
        *rationals, has_primaries, has_luminance = struct.unpack_from("22i", display)
        if has_primaries and has_luminance and all(rationals[1::2]):
            values = [top / bottom for top, bottom in zip(rationals[::2], rationals[1::2], strict=True)]
            red, green, blue, white = (f"({round(5e4 * values[i])},{round(5e4 * values[i + 1])})" for i in (0, 2, 4, 6))
            darkest, brightest = (round(1e4 * nits) for nits in values[8:])
            settings.append(f"master-display=G{green}B{blue}R{red}WP{white}L({brightest},{darkest})")
    if levels := footage.light_levels.get("CONTENT_LIGHT_LEVEL"):
        settings.append("max-cll={},{}".format(*struct.unpack_from("2I", levels)))
    else:
        settings.append("cll=0")
    return settings
