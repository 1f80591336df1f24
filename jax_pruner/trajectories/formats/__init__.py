"""One reader per format, chosen by what a document holds."""

from typing import Any

from jax_pruner.errors import PrunerError
from jax_pruner.trajectories.formats import chat, steps
from jax_pruner.trajectories.model import Trajectory

_FORMATS = (steps, chat)


def read_trajectory(document: Any) -> Trajectory:
    for reader in _FORMATS:
        if reader.recognises(document):
            return reader.read(document)
    raise PrunerError("not a trajectory: expected a list of chat messages, or one under 'messages'")
