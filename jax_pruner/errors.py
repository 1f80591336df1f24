"""The one exception that users are meant to see."""


class PrunerError(ValueError):
    """Bad input or settings. The message is one line that names the cause."""
