"""What the reading stage hands to the deciding stage, and how tokens become lines. No JAX."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int


class LineFeatures(NamedTuple):
    """All that a head needs in order to score one output's lines."""

    values: Float[np.ndarray, "N *F"]  # What the head read at each line's last token.
    # A token belongs to the line that it starts in, so a blank line may own none. It then has
    # the values of the line before.
    owns_token: Bool[np.ndarray, "N"]
    hints: Float[np.ndarray, "N C"]


def last_tokens(line_count: int, token_lines: Int[np.ndarray, "T"]) -> Int[np.ndarray, "N"]:
    """Each line's last token or, if it owns none, the token that covers it."""
    return (np.searchsorted(token_lines, np.arange(line_count), side="right") - 1).clip(0)


def pool_lines(
    line_count: int, token_lines: Int[np.ndarray, "T"], states: Float[np.ndarray, "T D"]
) -> Float[np.ndarray, "N 2 D"]:
    """Each line's mean state and last state. One that owns no token repeats the line before."""
    owners, starts, sizes = np.unique(token_lines, return_index=True, return_counts=True)
    means = np.add.reduceat(states.astype(np.float32), starts) / sizes[:, None].astype(np.float32)
    return np.stack([means, states[starts + sizes - 1]], axis=1)[last_tokens(line_count, owners)]


def voted_logits(lines: LineFeatures) -> Float[np.ndarray, "N"]:
    """A token head's decision. Its values are each line's vote, and its last token's logit.

    A line that owns no token has no vote, and takes the logit of the token that covers it.
    """
    return np.where(lines.owns_token, lines.values[:, 0], lines.values[:, 1])


def line_features(
    line_count: int,
    token_lines: Int[np.ndarray, "T"],
    values: Float[np.ndarray, "T *F"],
    hints: Float[np.ndarray, "N C"],
    lines: slice = slice(None),
) -> LineFeatures:
    """The features of some of an output's `lines`, from values at some of its tokens."""
    last = last_tokens(line_count, token_lines)[lines]
    return LineFeatures(
        values[last], token_lines[last] == np.arange(line_count)[lines], hints[lines]
    )


def probabilities(logits: Float[np.ndarray, "*N"]) -> Float[np.ndarray, "*N"]:
    """If any logit is not finite, none can be trusted, and all the results are NaN."""
    if not np.isfinite(logits).all():
        return np.full(logits.shape, np.nan)
    return 0.5 + 0.5 * np.tanh(logits.astype(np.float64) / 2)
