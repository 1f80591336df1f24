"""Finds the messages and tool outputs in a file, and writes new text back in their place."""

from jax_pruner.trajectories.formats import read_trajectory
from jax_pruner.trajectories.model import Call, Message, Trajectory

__all__ = ["Call", "Message", "Trajectory", "read_trajectory"]
