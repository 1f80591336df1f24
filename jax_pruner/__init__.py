"""Prune coding agents' tool output with a small head on a frozen language model."""

import importlib
from typing import TYPE_CHECKING, Any

from jax_pruner.errors import PrunerError

if TYPE_CHECKING:
    from jax_pruner.backbones import load_backbone
    from jax_pruner.pruning.policy import Policy
    from jax_pruner.pruning.pruner import Pruner
    from jax_pruner.pruning.states import StatePruner

__all__ = ["Policy", "Pruner", "PrunerError", "StatePruner", "load_backbone"]

# Resolved on first use, so that `--help` and the text-only modules never import JAX.
_HOMES = {
    "Policy": "pruning.policy",
    "Pruner": "pruning.pruner",
    "StatePruner": "pruning.states",
    "load_backbone": "backbones",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
