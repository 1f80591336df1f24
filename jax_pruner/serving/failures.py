"""Reports a failure without its message, which may quote a prompt or a credential."""

import logging
import traceback

from jax_pruner.errors import PrunerError

log = logging.getLogger("jax_pruner.serving")


def report(what: str, error: Exception) -> str:
    """Logs it, and gives the cause as the request's own sender may hear it."""
    kind = type(error).__name__
    if isinstance(error, PrunerError):
        log.warning("%s: the chat could not be read", what)
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)[-1:]
    log.error("%s: %s%s", what, kind, "".join(f" at {f.filename}:{f.lineno}" for f in frames))
    return kind
