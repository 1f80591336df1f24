"""All that converting needs to know about each kind of head."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jax_pruner.heads import chat_head
from jax_pruner.heads.chat_head import ChatHead
from jax_pruner.heads.hints.chat import ChatHints
from jax_pruner.heads.line_head import DISTANCES, HINTS, MEMBERS, WIDTH, LineHead
from jax_pruner.heads.manifest import Architecture
from jax_pruner.heads.token_head import LENGTH_EDGES, TokenHead

_SAMPLES = 252


class Kind(NamedTuple):
    takes: str  # For people.
    sized_by: str  # A tensor whose last axis is the backbone's width.
    options: Callable[[Architecture], dict[str, Any]]  # Of its PyTorch module, besides that width.
    # Spread as the head's training set was, going by its tensors.
    sample_inputs: Callable[[Mapping[str, np.ndarray]], tuple[np.ndarray, np.ndarray]]
    logits: Callable[..., Float[Array, "N"]]  # What that module must give for such inputs.


def _token_options(architecture: Architecture) -> dict[str, Any]:
    edges = list(LENGTH_EDGES) if architecture.length_embedding else []
    return {"length_edges": edges, "standardise": architecture.standardise}


def _token_inputs(tensors: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    zeros = np.zeros_like(tensors["norm.weight"])
    counts = [count for edge in LENGTH_EDGES for count in (edge, edge + 1)]
    states = _spread(tensors.get("mean", zeros), tensors.get("deviation", zeros + 1))
    return states, np.resize(counts, _SAMPLES).astype(np.int32)


def _line_options(architecture: Architecture) -> dict[str, Any]:
    return {"hints": HINTS, "members": MEMBERS, "head_width": WIDTH, "distances": list(DISTANCES)}


def _line_inputs(tensors: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    pooled = _spread(tensors["mean"], tensors["deviation"])
    return pooled, _spread(tensors["hint_mean"], tensors["hint_deviation"])


def _line_logits(
    head: LineHead, pooled: Float[Array, "N 2 D"], hints: Float[Array, "N C"]
) -> Float[Array, "N"]:
    return head(pooled, hints, jnp.zeros(len(pooled), int)).mean(axis=0)


def _chat_options(architecture: Architecture) -> dict[str, Any]:
    hints = ChatHints
    counts = {"hints": hints.COUNT, "past_hints": hints.PAST_COUNT, "form_hints": hints.FORM_COUNT}
    sizes = {"members": architecture.members, "head_width": architecture.width}
    return counts | sizes | {"distances": list(chat_head.DISTANCES), "doubt": chat_head.DOUBT}


def _chat_logits(
    head: ChatHead, pooled: Float[Array, "N 2 D"], hints: Float[Array, "N C"]
) -> Float[Array, "N"]:
    return head(head.project(pooled), hints, chat_head.Layout.of(jnp.zeros(len(hints), int), 1))


def _spread(mean: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    noise = np.random.default_rng(0).standard_normal((_SAMPLES, *mean.shape), np.float32)
    return mean + deviation * noise


KINDS = {
    "token": Kind(
        "states [T, D], and line counts [T]",
        "norm.weight",
        _token_options,
        _token_inputs,
        TokenHead.__call__,
    ),
    "line": Kind(
        f"each line's mean and last state [N, 2, D], and its hints [N, {HINTS}]",
        "mean",
        _line_options,
        _line_inputs,
        _line_logits,
    ),
    "chat": Kind(
        f"each line's mean and last state [N, 2, D], and its hints [N, {ChatHints.COUNT}]",
        "mean",
        _chat_options,
        _line_inputs,
        _chat_logits,
    ),
}
