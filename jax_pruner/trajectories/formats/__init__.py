"""One reader per format, chosen by what a document holds.

Each module's `read` gives None for a document that is not in its format.
"""

from typing import Any

from jax_pruner.errors import PrunerError
from jax_pruner.trajectories import limits
from jax_pruner.trajectories.formats import (
    atif,
    chat,
    claude_code,
    codex,
    openhands,
    responses,
    sharegpt,
    steps,
    swe_agent,
)
from jax_pruner.trajectories.model import Trajectory

_FORMATS = (steps, atif, swe_agent, openhands, claude_code, codex, responses, sharegpt, chat)
_LISTS = (chat, claude_code, codex, openhands, responses, sharegpt)


def read_trajectory(document: Any) -> Trajectory:
    if limits.is_too_deep(document):
        raise PrunerError(limits.TOO_DEEP)
    for reader in _FORMATS:
        if (trajectory := reader.read(document)) is not None:
            return trajectory
    keys = ", ".join(map(repr, list(document)[:6])) if isinstance(document, dict) else ""
    raise PrunerError(
        "not a trajectory in a known format" + (keys and f": its keys are {keys:.200}")
    )


def is_trajectory(document: Any) -> bool:
    try:
        return bool(read_trajectory(document).messages)
    except PrunerError:
        return False


def is_entry(item: Any) -> bool:
    """Whether this is one message or event of a trajectory, rather than a whole one."""
    return (
        isinstance(item, dict)
        and any(reader.is_entry(item) for reader in _LISTS)
        and not is_trajectory(item)
    )


def session_opened_by(entry: dict[str, Any]) -> Any:
    """The session's id, if this entry is a log's first. It tells logs in one stream apart."""
    return claude_code.session_opened_by(entry) or codex.session_opened_by(entry)
