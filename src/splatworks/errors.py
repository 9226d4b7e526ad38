"""The error that users see."""


class SplatworksError(Exception):
    """A problem the user can fix. The message names the file, the cause and the remedy."""
