"""The one exception that users are meant to see, and a refusal that every format shares."""


class PrunerError(ValueError):
    """Bad input or settings. The message is one line that names the cause."""


def check_version(source: object, found: object, latest: int) -> None:
    """A stored format is read from version 1 up to this release's own."""
    if found not in range(1, latest + 1):
        raise PrunerError(
            f"{source} has format version {found!r}, and this release reads up to {latest}: "
            "upgrade jax-pruner"
        )
