"""The error that users see."""

from collections.abc import Iterator
from contextlib import contextmanager


class SplatworksError(Exception):
    """A problem the user can fix. The message names the file, the cause and the remedy."""


@contextmanager
def file_errors() -> Iterator[None]:
    """Report what the file system refuses, anywhere in a job, as a SplatworksError."""
    try:
        yield
    except OSError as error:
        raise SplatworksError(
            f"{error.filename or 'A file'} cannot be used: {error.strerror or error}. "
            "Check the path, its permissions and the free space."
        ) from error
