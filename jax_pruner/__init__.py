"""Prune coding agents' tool output with a small head on a frozen language model."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jax_pruner.errors import PrunerError

if TYPE_CHECKING:
    from jax_pruner.backbones import load_backbone
    from jax_pruner.policy.policy import Policy
    from jax_pruner.scoring.pretrained import Pruner, StatePruner

__all__ = ["Policy", "Pruner", "PrunerError", "StatePruner", "load_backbone"]

# In a clone, `converters/` lies beside this package. An installation has it inside.
if (_clone := Path(__file__).parents[1]).joinpath("converters", "exporting.py").exists():
    __path__.append(str(_clone))

# Resolved on first use, so that `--help` and the text-only modules never import JAX.
_HOMES = {
    "Policy": "policy.policy",
    "Pruner": "scoring.pretrained",
    "StatePruner": "scoring.pretrained",
    "load_backbone": "backbones",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
