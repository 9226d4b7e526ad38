"""Compact scenes as .sags files, which docs/sags-format.md specifies."""

from splatworks.formats.sags.container import describe_sags, read_sags, write_sags

__all__ = ["describe_sags", "read_sags", "write_sags"]
