"""Small videos made to order, and independent ways to read them back."""

from fractions import Fraction

import av
import cv2
import numpy as np

from splatworks.formats.footage import check_output, join_parts, open_footage, write_part

RATE = 48_000
_TEXTURE = cv2.resize(np.random.default_rng(0).integers(0, 256, (12, 200, 3), np.uint8), (1600, 96))


def picture(index, size=(64, 48)):
    return np.ascontiguousarray(_TEXTURE[: size[1], 3 * index : 3 * index + size[0]])


def make(
    path, count=24, *, codec="libx264", options=None, layout="yuv420p", size=(64, 48), base=Fraction(1, 25), ticks=None,
    flash=None, sounds=(), prepare=None, tamper=None, muxer=None, **settings,
):  # fmt: skip
    """A sliding texture with B-frames and short groups. Each sound is (codec, layout), and clicks at frame `flash`.

    `ticks` has one more entry than there are frames. `prepare` sees the file and the video stream before anything is
    written, and `tamper` the list of video packets.
    """
    ticks = list(range(count + 1) if ticks is None else ticks)
    usual = {
        "libx264": {"x264-params": "keyint=6:bframes=2:b-adapt=0:scenecut=0"},
        "libx265": {"x265-params": "log-level=none"},
    }
    with av.open(str(path), "w", options=muxer or {}) as file:
        stream = file.add_stream(codec, 1 / (base * (ticks[1] - ticks[0])), options or usual.get(codec, {}))
        context = stream.codec_context
        context.width, context.height, context.pix_fmt, context.time_base = *size, layout, base
        for name, value in settings.items():
            setattr(context, name, value)
        tracks = [file.add_stream(name, RATE, layout=channels) for name, channels in sounds]
        extra = prepare(file, stream) if prepare else None
        file.start_encoding()
        packets = []
        for index, tick in enumerate(ticks[:-1]):
            rgb = np.full_like(picture(0, size), 255) if index == flash else picture(index, size)
            frame = av.VideoFrame.from_ndarray(rgb, "rgb24")
            frame.pts, frame.time_base = tick, base
            packets += stream.encode(frame)
        packets += stream.encode()
        for packet in packets:
            packet.duration = ticks[ticks.index(packet.pts) + 1] - packet.pts
        if tamper:
            tamper(packets)
        for track in tracks:
            channels = track.codec_context.channels
            samples = (
                np.sin(np.arange(int(ticks[-1] * base * RATE))[:, None] * 0.02 * np.arange(1, channels + 1)) * 2000
            )
            samples[int(ticks[flash or 0] * base * RATE) :][:24] = 30_000
            frame = av.AudioFrame.from_ndarray(
                samples.astype(np.int16).reshape(1, -1), "s16", track.codec_context.layout.name
            )
            for piece in _pieces(frame):
                packets += track.encode(piece)
            packets += track.encode()
        packets += extra if isinstance(extra, list) else []
        file.mux(sorted(packets, key=lambda packet: float(packet.dts * packet.time_base)))
    return path


def _pieces(frame):
    frame.rate, frame.pts, frame.time_base = RATE, 0, Fraction(1, RATE)
    resampler = av.AudioResampler("s16", frame.layout, RATE, frame_size=1000)
    return resampler.resample(frame) + resampler.resample(None)


def pass_through(source, output, start=0, stop=None, window=7, **options):
    """Write the frames unchanged, in several parts. Returns the notes."""
    footage = open_footage(source, start, stop)
    check_output(footage, output)
    parts = {first: output.with_name(f"{first}.part") for first in range(0, len(footage), window)}
    for first, part in parts.items():
        write_part(footage, output, part, first, footage.frames(first, first + window), **options)
    return join_parts(footage, list(parts.values()), output)


def exact(rational):
    return Fraction(rational.numerator, rational.denominator)


def decoded(path):
    with av.open(str(path)) as file:
        return list(file.decode(video=0))


def luma(frame):
    plane = frame.planes[0]
    dtype = np.uint8 if frame.format.components[0].bits == 8 else np.uint16
    return np.frombuffer(plane, dtype).reshape(plane.height, -1)[:, : plane.width]


def times(path):
    """When each frame starts and the last one ends, as exact seconds."""
    frames = decoded(path)
    return [
        tick * exact(frames[0].time_base) for tick in [*(f.pts for f in frames), frames[-1].pts + frames[-1].duration]
    ]


def sound_packets(path, track=0):
    with av.open(str(path)) as file:
        return [bytes(packet) for packet in file.demux(audio=track) if packet.size]


def sound(path, track=0):
    """The second at which a track starts to be heard, and its samples (N, channels) in -1..1."""
    with av.open(str(path)) as file:
        frames = list(file.decode(audio=track))
    rows = [f.to_ndarray().T if f.format.is_planar else f.to_ndarray().reshape(f.samples, -1) for f in frames]
    samples = np.concatenate(rows)
    return frames[0].time, samples / (np.iinfo(samples.dtype).max + 1 if samples.dtype.kind == "i" else 1)


def click_after_flash(path, track=0):
    """Seconds by which the click follows the start of the white frame."""
    start, samples = sound(path, track)
    flash = max(decoded(path), key=lambda frame: luma(frame).mean())
    return start + np.argmax(samples[:, 0] > 0.5) / RATE - flash.time
