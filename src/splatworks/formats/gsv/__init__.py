"""The .gsv file: a moving scene that can be read while it is written. docs/gsv-format.md specifies it."""

from splatworks.formats.gsv.packets import Packet
from splatworks.formats.gsv.reader import Stream, StreamFrame, describe_gsv, open_stream
from splatworks.formats.gsv.writer import write_gsv

__all__ = ["Packet", "Stream", "StreamFrame", "describe_gsv", "open_stream", "write_gsv"]
