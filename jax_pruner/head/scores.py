"""One score per line, from what the device gives per token. No JAX."""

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
    lines = np.arange(line_count)
    last = np.searchsorted(token_lines, lines, side="right") - 1
    return np.where(token_lines[last] == lines, voted_logits[last], token_logits[last])


def probabilities(logits: Float[np.ndarray, "N"]) -> Float[np.ndarray, "N"]:
    return 0.5 + 0.5 * np.tanh(logits.astype(np.float64) / 2)
