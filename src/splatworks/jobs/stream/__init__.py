"""Free-viewpoint video from several fixed cameras, by MoRGS."""

from splatworks.jobs.stream.encoding import encode_stream
from splatworks.jobs.stream.job import Streamed, stream

__all__ = ["Streamed", "encode_stream", "stream"]
