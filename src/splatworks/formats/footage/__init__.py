"""A video as Y'CbCr planes, read and written window by window, with everything but the pictures left as it was."""

from splatworks.formats.footage.joining import join_parts
from splatworks.formats.footage.parts import check_output, write_part
from splatworks.formats.footage.planes import Planes
from splatworks.formats.footage.source import Footage, open_footage

__all__ = ["Footage", "Planes", "check_output", "join_parts", "open_footage", "write_part"]
