"""From what the device gives per token, to one value per line. No JAX."""

import numpy as np
from jaxtyping import Float, Int


def logits_by_line(
    line_count: int,
    token_lines: Int[np.ndarray, "T"],
    token_logits: Float[np.ndarray, "T"],
    voted_logits: Float[np.ndarray, "T"],
) -> Float[np.ndarray, "N"]:
    """A line that owns no token takes the logit of the token that covers it.

    If any token's logit is not finite, no line's can be trusted, and all are NaN.
    """
    if not np.isfinite(token_logits).all():
        return np.full(line_count, np.nan, np.float32)
    last = line_ends(line_count, token_lines)
    owns_it = token_lines[last] == np.arange(line_count)
    return np.where(owns_it, voted_logits[last], token_logits[last])


def line_ends(line_count: int, token_lines: Int[np.ndarray, "T"]) -> Int[np.ndarray, "N"]:
    """Each line's last token or, if it owns none, the token that covers it."""
    return np.searchsorted(token_lines, np.arange(line_count), side="right") - 1


def pool_lines(
    line_count: int, token_lines: Int[np.ndarray, "T"], states: Float[np.ndarray, "T D"]
) -> Float[np.ndarray, "N 2 D"]:
    """Each line's mean state and last state. One that owns no token repeats the line before."""
    owners, starts, sizes = np.unique(token_lines, return_index=True, return_counts=True)
    means = np.add.reduceat(states.astype(np.float32), starts) / sizes[:, None].astype(np.float32)
    return np.stack([means, states[starts + sizes - 1]], axis=1)[line_ends(line_count, owners)]


def probabilities(logits: Float[np.ndarray, "N"]) -> Float[np.ndarray, "N"]:
    return 0.5 + 0.5 * np.tanh(logits.astype(np.float64) / 2)
