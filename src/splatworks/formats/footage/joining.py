"""Joining encoded parts, the source's time stamps and its other tracks into the final file."""

import heapq
import re
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer, OutputContainer

from splatworks.errors import SplatworksError
from splatworks.formats.footage.parts import coding_for
from splatworks.formats.footage.source import Footage
from splatworks.formats.footage.tracks import Packets, Span, carry, copy_labels
from splatworks.formats.video import container_for, create_video, encoder_for
from splatworks.formats.video_track import Track, fraction, open_video

_MATROSKA_TICK = Fraction(1, 1000)
_LEAST_TIMESCALE = 600  # QuickTime's usual one; below it, a clock merely counts frames
_STALE_TAGS = ("major_brand", "minor_version", "compatible_brands", "encoder", "duration", "timecode")


def join_parts(footage: Footage, parts: Sequence[Path], output: Path) -> list[str]:
    """Atomically write `output` from all the parts of the footage, in order. Returns notes for the user."""
    container, notes = container_for(output), []
    is_mp4 = container in ("mp4", "mov")
    # The pictures keep the source's clock. Tracks are placed against each other on one that is fine enough for sound.
    own = footage.index.time_base.denominator
    fine = own * -(-10_000 // own)
    scale = own if own >= _LEAST_TIMESCALE else fine
    options = {"video_track_timescale": str(scale), "movie_timescale": str(fine)} if is_mp4 else {}
    with open_video(footage.path) as source, create_video(output, container, **options) as file:
        span = _span(footage, source)
        pictures = _add_pictures(file, footage, source, parts[0], output)
        tracks = [_pictures(footage, parts, pictures, span, Fraction(1, scale) if is_mp4 else _MATROSKA_TICK)]
        left_out = []
        for stream in source.container.streams:
            if stream.type in ("audio", "subtitle"):
                packets, note = carry(footage.path, stream, file, span)
                tracks.append(packets)
                notes += [note] if note else []
            elif stream.type == "attachment" and container == "matroska":
                file.add_stream_from_template(stream)
            elif stream.index != source.stream.index and not _is_rebuilt(stream, source):
                left_out.append(f"{stream.index} ({stream.type})")
        _copy_tags(source.container, file, span)
        for packet in heapq.merge(*tracks, key=lambda packet: (packet.dts or 0) * float(packet.time_base)):
            file.mux(packet)
    if left_out:
        notes.append(f"Tracks that belong to the original pictures are left out: {', '.join(left_out)}.")
    if footage.has_dynamic_hdr:
        notes.append("Dolby Vision or HDR10+ data of the source is left out; the HDR picture beneath it is kept.")
    if footage.index.restarts:
        notes.append("The source's clock starts again, as in joined recordings; the result's runs on.")
    if footage.index.interlaced:
        notes.append("The source is interlaced; the result is progressive, with the same number of frames.")
    if (coding := coding_for(footage, output)) != footage.coding:
        notes.append(f"The picture grew to {coding.width} x {coding.height}, as its codec needs even sizes.")
    return notes


def _span(footage: Footage, source: Track) -> Span:
    """A video keeps its clock, unless its start is cut off or the clock is a broadcast's, which starts anywhere."""
    start, end = (int(tick) * footage.index.time_base for tick in footage.ticks[[0, -1]])
    zero = Fraction(0)
    if footage.first or start < 0:
        zero = start
    elif source.container.format.name in ("mpegts", "mpeg"):
        starts = (s.start_time * fraction(s.time_base) for s in source.container.streams.audio if s.start_time)
        zero = min([start, *starts])
    return Span(zero, end if footage.first + len(footage) < len(footage.index) else None, footage.index.restarts)


def _add_pictures(file: OutputContainer, footage: Footage, source: Track, part: Path, output: Path) -> av.VideoStream:
    with open_video(part) as template:
        if template.stream.codec_context.codec.id != av.Codec(encoder_for(output, footage.bits), "w").id:
            raise _mismatch(part)
        stream = file.add_stream_from_template(template.stream, opaque=True)
    context = stream.codec_context
    if context.name == "hevc" and file.format.name != "matroska":
        context.codec_tag = "hvc1"  # the only form that Apple's software opens
    coding_for(footage, output).tag(context)
    context.sample_aspect_ratio = footage.aspect
    stream.set_display_matrix(footage.display_matrix)
    copy_labels(source.stream, stream)
    places = [source.stream.metadata, source.container.metadata, *(s.metadata for s in source.container.streams)]
    stated = next((value for tags in places for key, value in tags.items() if key.lower() == "timecode"), "")
    if timecode := _later_timecode(stated, footage.first, round(footage.rate)):
        stream.metadata["timecode"] = timecode
    return stream


def _pictures(footage: Footage, parts: Sequence[Path], stream: av.VideoStream, span: Span, tick: Fraction) -> Packets:
    """The parts' packets with the footage's time stamps, in units of `tick`."""
    base = footage.index.time_base
    since = (footage.ticks - footage.ticks[0]) * float(base / tick)
    stamps = np.rint(since + float((int(footage.ticks[0]) * base - span.zero) / tick)).astype(np.int64)
    steps = np.arange(len(stamps))
    stamps = np.maximum.accumulate(stamps - steps) + steps  # on a coarser clock, close frames must not coincide
    count, headers = 0, set()
    for part in parts:
        with open_video(part) as track:
            headers.add((track.stream.codec_context.name, track.stream.codec_context.extradata))
            if track.container.metadata.get("comment") != str(count) or len(headers) > 1:
                raise _mismatch(part)
            for packet in track.packets():
                if count == len(footage) or packet.is_corrupt:
                    raise _mismatch(part)
                packet.stream, packet.time_base = stream, tick
                packet.pts = packet.dts = int(stamps[count])
                packet.duration = int(stamps[count + 1] - stamps[count])
                count += 1
                yield packet
    if count < len(footage):
        raise _mismatch(parts[-1])


def _mismatch(part: Path) -> SplatworksError:
    return SplatworksError(f"{part} does not fit the other parts of the video. Delete {part.parent} and run again.")


def _is_rebuilt(stream: av.stream.Stream, source: Track) -> bool:
    """Whether this is how QuickTime stores a timecode or chapters, which are written anew."""
    is_chapters = stream.name == "bin_data" and bool(source.container.chapters())
    return stream.type == "data" and ("timecode" in stream.metadata or is_chapters)


def _copy_tags(source: InputContainer, file: OutputContainer, span: Span) -> None:
    """The creation time, title and the like, and the chapters."""
    file.metadata.update({k: v for k, v in source.metadata.items() if not k.lower().startswith(_STALE_TAGS)})
    chapters = []
    for chapter in source.chapters():
        base = fraction(chapter["time_base"])
        zero = round(span.zero / base)
        end = chapter["end"] if span.end is None else min(chapter["end"], round(span.end / base))
        chapter["start"], chapter["end"] = max(0, chapter["start"] - zero), end - zero
        if chapter["start"] < chapter["end"]:
            chapters.append(chapter)
    file.set_chapters(chapters)


def _later_timecode(timecode: str, frames: int, rate: int) -> str | None:
    """A SMPTE timecode so many frames on. After a semicolon, nine minutes in ten skip their first numbers."""
    if not rate or not (match := re.fullmatch(r"(\d\d):(\d\d):(\d\d)([:;])(\d{2,3})", timecode)):
        return None
    hours, minutes, seconds, frame = (int(match[group]) for group in (1, 2, 3, 5))
    skipped = rate // 15 if match[4] == ";" else 0
    minutes += 60 * hours
    count = (60 * minutes + seconds) * rate + frame - skipped * (minutes - minutes // 10) + frames
    tens, rest = divmod(count, 600 * rate - 9 * skipped)
    count += skipped * (9 * tens + max(0, rest - skipped) // (60 * rate - skipped))
    seconds, frame = divmod(count, rate)
    return f"{seconds // 3600 % 24:02d}:{seconds // 60 % 60:02d}:{seconds % 60:02d}{match[4]}{frame:02d}"
