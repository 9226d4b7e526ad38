"""Carrying a video's sound and subtitles into a new file, cut to a stretch of time."""

import io
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, islice
from pathlib import Path
from typing import Any, cast

import av
from av.container import OutputContainer
from av.filter import Graph
from av.stream import Stream

from splatworks.errors import SplatworksError
from splatworks.formats.footage.restarts import Restart, with_shifts
from splatworks.formats.video import container_for
from splatworks.formats.video_track import filtered, fraction, open_container, packets_of

Packets = Iterator[av.Packet[Any]]

_WARM_UP = Fraction(2, 25)  # seconds of sound, besides two packets, that a decoder needs before a cut
_LAYOUTS = {1: "mono", 2: "stereo", 3: "3.0", 4: "quad", 5: "5.0", 6: "5.1", 7: "6.1", 8: "7.1"}
_ALAC_LAYOUTS = ("mono", "stereo", "5.1")
_LABELS = ("language", "title", "name", "handler_name", "creation_time")
_BITS_PER_CHANNEL = 96_000  # a second, when sound has to be encoded again


@dataclass(frozen=True)
class Span:
    """The seconds of the source's clock at which the new file's clock starts, and at which it is cut off, if it is."""

    zero: Fraction
    end: Fraction | None
    restarts: tuple[Restart, ...] = ()


def copy_labels(source: Stream, target: Stream) -> None:
    """Language, name and role. Other tags, such as statistics, would no longer be true."""
    target.metadata.update({key: value for key, value in source.metadata.items() if key.lower() in _LABELS})
    target.disposition = source.disposition


def check_sound(path: Path, output: Path) -> None:
    """Refuse an output that can hold some sound track neither as it is nor converted."""
    with open_container(path) as source:
        for stream in source.streams.audio:
            try:
                with av.open(io.BytesIO(), "w", container_for(output)) as trial:
                    trial.mux(list(islice(carry(path, stream, trial, Span(Fraction(0), None))[0], 1)))
            except (av.FFmpegError, ValueError) as error:
                raise SplatworksError(
                    f"Cannot write {output}: it cannot hold sound track {stream.index} of {path}. "
                    "End the name in .mov or .mkv."
                ) from error


def carry(path: Path, source: Stream, file: OutputContainer, span: Span) -> tuple[Packets, str | None]:
    """Add a sound or subtitle track of `path` to `file`. Returns its packets, and what the user should know."""
    name = f"{'Sound' if source.type == 'audio' else 'Subtitle'} track {source.index}"
    if source.codec_context is None:
        return iter(()), f"{name} is left out: its codec is unknown."
    codec, container = source.codec_context.codec.canonical_name, file.format.name
    packets = _cut(path, source.index, span)
    if (first := next(packets, None)) is None:
        return iter(()), None
    packets = chain([first], packets)
    for name_channels in (False, True):
        if _fits(source, first, container, name_channels):
            target = _add_copy(file, source, name_channels)
            if isinstance(target, av.AudioStream) and container in ("matroska", "webm"):
                # Matroska has no negative times; what is decoded but not heard is declared as the codec's delay.
                target.codec_context.initial_padding = max(0, round(-_seconds(first) * target.codec_context.rate))
            is_novel = container == "mp4" and codec.startswith("pcm") and codec != "pcm_s16be"
            warning = f"{name} is copied as PCM, which older software misreads in MP4. A .mov file suits it better."
            return _addressed(packets, target), warning if is_novel else None
    if not isinstance(source, av.AudioStream):
        return iter(()), f"{name} is left out: this kind of file cannot hold {codec}. A file like the source can."
    target = _add_encoder(file, source)
    note = f"{name} was converted from {codec} to {target.codec_context.codec.canonical_name}"
    return _transcoded(packets, source, target, span), f"{note}, as this kind of file cannot hold it as it is."


def _seconds(packet: av.Packet[Any]) -> Fraction:
    return (packet.pts or 0) * fraction(packet.time_base)


def _cut(path: Path, index: int, span: Span) -> Packets:
    """A track's packets on the new clock. Compressed sound starts early, at times that players decode but skip."""
    with open_container(path) as container, suppress(av.FFmpegError):  # a file that breaks off gives what it has
        stream = container.streams[index]
        own, sample_bytes = fraction(stream.time_base), _pcm_bytes(stream)
        # Sound is counted in samples, as the file's own clock may be as coarse as a packet.
        rate = stream.codec_context.rate if isinstance(stream, av.AudioStream) else 0
        base = Fraction(1, rate) if rate else own
        zero = round(span.zero / base)
        end = None if span.end is None else round(span.end / base) - zero
        latest, following, joined, offset = None, 0, Fraction(0), 0
        for packet, shift in with_shifts(packets_of(container, stream), span.restarts):
            stated = packet.dts if packet.pts is None else packet.pts
            length = packet.size // sample_bytes if sample_bytes else round((packet.duration or 0) * own / base)
            if shift != joined and stated is not None:
                # Players run sound packets together, so an overlap at a join would delay all that follows.
                offset = round(shift / base)
                overlap = following - round(stated * own / base) - offset if rate and following else 0
                if 2 * overlap > length:
                    continue
                joined, offset = shift, offset + (overlap if -2 * overlap <= length else 0)
            stamp = following if stated is None else round(stated * own / base) + offset
            start = stamp - zero
            following = stamp + length
            if end is not None and start >= end:
                return
            if (packet.is_discard and start >= 0) or (packet.is_corrupt and not sample_bytes):  # edited out, or broken
                continue
            is_compressed = stream.type == "audio" and not sample_bytes
            if start < 0 and start + length + (2 * length + _WARM_UP / base if is_compressed else 0) <= 0:
                continue
            head = 0 if is_compressed else max(0, -start)
            tail = 0 if end is None else max(0, start + length - end)
            if sample_bytes and (head or tail or packet.size % sample_bytes):
                if head + tail >= length:
                    continue
                packet = av.Packet(bytes(packet)[head * sample_bytes : (length - tail) * sample_bytes])
                packet.is_keyframe = True
            latest = start + head if latest is None else max(start + head, latest + 1)  # as muxers demand
            packet.pts = packet.dts = latest
            packet.time_base, packet.duration = base, length - head - tail
            yield packet


def _pcm_bytes(stream: Stream) -> int:
    """Bytes per sample over all channels, for sound that can be cut anywhere. Otherwise 0."""
    if not isinstance(stream, av.AudioStream) or not (name := stream.codec_context.name).startswith("pcm_"):
        return 0
    bits = "8" if name.endswith("law") else name[5:].removesuffix("le").removesuffix("be")
    return int(bits) // 8 * stream.codec_context.channels if bits.isdigit() else 0


def _add_copy(file: OutputContainer, source: Stream, name_channels: bool) -> Stream:
    target = file.add_stream_from_template(source, opaque=True)
    copy_labels(source, target)
    if isinstance(target, av.AudioStream):
        target.time_base = Fraction(1, target.codec_context.rate)
        if name_channels:  # MP4 wants to know which channel is which
            target.codec_context.layout = _usual_layout(target)
    return target


def _fits(source: Stream, packet: av.Packet[Any], container: str, name_channels: bool) -> bool:
    """Whether the container takes the track as it is. Only trying tells: it also depends on rate and channels."""
    assert source.codec_context is not None
    if source.codec_context.name == "vorbis" and container in ("mp4", "mov"):  # FFmpeg would, but nothing else reads it
        return False
    try:
        with av.open(io.BytesIO(), "w", container) as trial:
            sample = av.Packet(bytes(packet))
            sample.stream, sample.time_base = _add_copy(trial, source, name_channels), packet.time_base
            sample.pts, sample.dts, sample.duration, sample.is_keyframe = 0, 0, packet.duration, True
            trial.mux(sample)
    except (av.FFmpegError, ValueError):
        return False
    return True


def _addressed(packets: Packets, target: Stream) -> Packets:
    for packet in packets:
        packet.stream = target
        yield packet


def _usual_layout(stream: av.AudioStream) -> str:
    return _LAYOUTS.get(stream.codec_context.channels, stream.codec_context.layout.name)


def _add_encoder(file: OutputContainer, source: av.AudioStream) -> av.AudioStream:
    """Opus for WebM. Elsewhere lossless sound stays lossless, and the rest becomes AAC."""
    sound = source.codec_context
    is_lossless = sound.codec.lossless and not sound.codec.lossy
    lossless = "alac" if file.format.name == "mp4" and _usual_layout(source) in _ALAC_LAYOUTS else "pcm_s24le"
    encoder = "libopus" if file.format.name == "webm" else lossless if is_lossless else "aac"
    rates = av.Codec(encoder, "w").audio_rates
    target = cast(av.AudioStream, file.add_stream(encoder, sound.rate if not rates or sound.rate in rates else 48_000))
    target.codec_context.layout = _usual_layout(source)
    target.codec_context.bit_rate = _BITS_PER_CHANNEL * sound.channels
    if encoder == "alac":
        target.codec_context.format = "s32p"  # 24 bits
    copy_labels(source, target)
    return target


def _transcoded(packets: Packets, source: av.AudioStream, target: av.AudioStream, span: Span) -> Packets:
    encoder, graph = target.codec_context, None
    for frame in chain(_decoded(packets, source), [None]):
        if graph is None:
            if frame is None:
                return
            assert encoder.format is not None
            graph = Graph()
            trim = "start=0" + ("" if span.end is None else f":end={float(span.end - span.zero):.6f}")
            graph.link_nodes(
                graph.add_abuffer(None, frame.rate, frame.format.name, frame.layout.name, time_base=frame.time_base),
                graph.add("atrim", trim),
                graph.add("channelmap", f"channel_layout={encoder.layout.name}"),  # renames, and never mixes
                graph.add("aresample", f"{encoder.rate}:async=1"),  # fills gaps, so that sound stays in step
                graph.add("aformat", f"sample_fmts={encoder.format.name}"),
                graph.add("abuffersink"),
            ).configure()
        for ready in filtered(graph, frame):
            yield from target.encode(ready)
    yield from target.encode()


def _decoded(packets: Packets, source: av.AudioStream) -> Iterator[av.AudioFrame]:
    rate = source.codec_context.rate
    source.codec_context.pkt_timebase = Fraction(1, rate)
    for packet in chain(packets, [None]):
        with suppress(av.InvalidDataError):
            for frame in source.codec_context.decode(packet):
                frame.time_base = Fraction(1, rate)
                yield frame
