"""Opening a video file within the stated limits, and decoding its main track past any damage."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from splatworks.errors import SplatworksError

if TYPE_CHECKING:
    import av
    from av.filter import Graph

MOST_SIDE = 16_384
MOST_PIXELS = 140_000_000
MOST_FRAMES = 2_000_000

# FFmpeg picks a reader by content, and some (playlists, scripts, picture sequences) open whatever the content names.
_SELF_CONTAINED = "mov,matroska,avi,mpegts,mpeg,mpegvideo,m4v,h264,hevc,ivf,flv,asf,mxf,ogg,nut,dv,gif,yuv4mpegpipe"
_PIXEL_GUARD = {"max_pixels": str((MOST_SIDE + 128) ** 2)}  # no decoder allocates more, whatever the header says


def open_container(path: Path) -> "av.container.InputContainer":
    """Open this one local file, and nothing that it refers to."""
    import av

    if path.exists() and not path.is_file():
        raise SplatworksError(f"{path} is not a file. Give a video file.")
    only_this = {"protocol_whitelist": "file", "format_whitelist": _SELF_CONTAINED}
    try:
        return av.open(f"file:{path.resolve()}", "r", options=_PIXEL_GUARD, container_options=only_this)
    except (av.FFmpegError, OSError) as error:
        cause = "it is a playlist or another kind of file" if isinstance(error, av.ArgumentError) else error.strerror
        raise SplatworksError(
            f"{path} cannot be read as a video: {cause}. Check that it plays, and copy it again if not."
        ) from error


@contextmanager
def open_video(path: Path) -> Iterator["Track"]:
    """The main video track of a file."""
    with open_container(path) as container:
        yield Track(path, container)


def no_frames(path: Path) -> SplatworksError:
    """The error for a video of which nothing can be shown."""
    return SplatworksError(f"{path} has no frame that decodes. Check that it plays, and copy it again if not.")


def fraction(rational: Any) -> Fraction:
    """One of FFmpeg's rationals, or 0 if it is unset."""
    return Fraction(rational.numerator, rational.denominator) if rational else Fraction(0)


def packets_of(container: "av.container.InputContainer", stream: "av.stream.Stream") -> Iterator["av.Packet[Any]"]:
    """One track's packets from the current position on, without reading the other tracks."""
    from av.stream import Discard

    for other in container.streams:
        other.discard = Discard.default if other.index == stream.index else Discard.all
    return (packet for packet in container.demux(stream) if packet.size)


def filtered(graph: "Graph", frame: "av.VideoFrame | av.AudioFrame | None") -> Iterator[Any]:
    """The frames that a filter graph has ready once it has taken this one. None asks for the rest."""
    import av

    with suppress(av.BlockingIOError, av.EOFError):
        graph.push(frame)
        while True:
            yield graph.pull()


class Track:
    """The main video track of an open file. `damaged` turns true once something could not be read."""

    def __init__(self, path: Path, container: "av.container.InputContainer") -> None:
        import av

        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream):
            raise SplatworksError(f"{path} has no video track. Give a video file.")
        if stream.codec_context is None:
            raise no_frames(path)
        self.path, self.container, self.stream, self.damaged = path, container, stream, False
        self.time_base = fraction(stream.time_base)
        self.rate = fraction(stream.guessed_rate) or fraction(stream.average_rate) or Fraction(30)
        self.pixel_aspect = fraction(stream.sample_aspect_ratio) or Fraction(1)
        self.expected_frames = stream.frames or (container.duration or 0) / av.time_base * float(self.rate)
        self._check_size(stream.codec_context.width, stream.codec_context.height)
        self._check_length(stream.frames)
        stream.codec_context.thread_type = "AUTO"
        stream.codec_context.options = dict(_PIXEL_GUARD)

    def packets(self) -> Iterator["av.Packet[Any]"]:
        """The packets from the current position to the end, or to where the file breaks off."""
        import av

        try:
            for count, packet in enumerate(packets_of(self.container, self.stream), 1):
                self._check_length(count)
                yield packet
        except (av.FFmpegError, OSError):
            self.damaged = True

    def decode(self, packets: Iterable["av.Packet[Any]"]) -> Iterator["av.VideoFrame"]:
        """The frames of these packets in the decoder's order, less those that are damaged."""
        import av

        for packet in chain(packets, [None]):
            try:
                frames = self.stream.codec_context.decode(packet)
            except av.FFmpegError:
                self.damaged = True
                continue
            for frame in frames:
                self._check_size(frame.width, frame.height)
                yield frame

    def _check_size(self, width: int, height: int) -> None:
        if max(width, height) > MOST_SIDE or width * height > MOST_PIXELS:
            raise SplatworksError(
                f"{self.path} has frames of {width} x {height} pixels; the limit is {MOST_SIDE} on a side "
                f"and {MOST_PIXELS // 10**6} megapixels. Scale it down first."
            )

    def _check_length(self, frames: int) -> None:
        if frames > MOST_FRAMES:
            raise SplatworksError(f"{self.path} has more than {MOST_FRAMES:,} frames. Cut it into shorter videos.")
