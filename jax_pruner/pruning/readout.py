"""From what the prefill gave for a trajectory's outputs, to their line scores."""

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from jax_pruner.encoding.gathering import OutputTokens
from jax_pruner.encoding.hints import HINTS
from jax_pruner.head.line_head import MEMBERS, WIDTH, LineHead
from jax_pruner.head.saving import Head
from jax_pruner.head.scores import line_ends, logits_by_line, probabilities

# Each scored output's line scores, from 0 to 1, by its index among the messages.
Scores = dict[int, Float[np.ndarray, "N"]]

_FEWEST_LINES = 2048  # Lines are padded to this times a power of 4, so that few shapes compile.
FEWEST_LINES_ALONE = 128  # The same, for an output that is scored by itself.


def fields_for(head: Head) -> tuple[str, ...]:
    """The fields of `Prefilled` that `line_scores` needs."""
    return ("line_features",) if isinstance(head, LineHead) else ("token_logits", "voted_logits")


def line_scores(
    head: Head, outputs: dict[int, OutputTokens], fewest_lines: int = _FEWEST_LINES
) -> Scores:
    if isinstance(head, LineHead) and outputs:
        logits = _across_lines(head, list(outputs.values()), fewest_lines)
    else:
        logits = [logits_by_line(o.line_count, o.lines, *o.values) for o in outputs.values()]
    return dict(zip(outputs, map(probabilities, logits), strict=True))


def compile_for_lines(head: Head, most: int) -> None:
    """Compiles what `line_scores` runs for an output alone, of up to so many lines."""
    size = FEWEST_LINES_ALONE
    while isinstance(head, LineHead) and size < 4 * most:
        shapes = [((size, MEMBERS, WIDTH), np.float32), ((size, HINTS), np.float32), ((size,), int)]
        _score.lower(head, *(np.zeros(*shape) for shape in shapes)).compile()
        size *= 4


def _across_lines(
    head: LineHead, outputs: list[OutputTokens], size: int
) -> list[Float[np.ndarray, "N"]]:
    counts = [output.line_count for output in outputs]
    while size < sum(counts):
        size *= 4
    padding = (0, size - sum(counts))
    features = np.concatenate([o.values[0][line_ends(o.line_count, o.lines)] for o in outputs])
    hints = np.concatenate([output.hints for output in outputs])
    ids = np.pad(np.repeat(np.arange(len(outputs)), counts), padding, constant_values=-1)
    features, hints = (np.pad(x, [padding] + [(0, 0)] * (x.ndim - 1)) for x in (features, hints))
    logits = _score(head, features, hints, ids)
    return np.split(np.asarray(logits), np.cumsum(counts))[:-1]


@jax.jit
def _score(
    head: LineHead,
    features: Float[Array, "N M H"],
    hints: Float[Array, "N C"],
    output_ids: Int[Array, "N"],
) -> Float[Array, "N"]:
    return head.score(features, hints, output_ids)
