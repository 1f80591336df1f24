"""What a whole run costs: an agent sends its history again with every request."""

from collections.abc import Mapping, Sequence

import numpy as np

from jax_pruner.trajectories import Trajectory

# Against the price of an uncached token, as with Anthropic's five-minute cache.
CACHE_READ, CACHE_WRITE = 0.1, 1.25


def prompt_totals(
    trajectory: Trajectory,
    tokens: Sequence[int],
    saved: Mapping[int, int],
    keep_last: int = 0,
    on_arrival: bool = False,
) -> tuple[float, float]:
    """The tokens of all requests, and their price with prompt caching, in uncached tokens.

    An output loses `saved[index]` tokens once `keep_last` newer ones exist and, unless it is pruned
    `on_arrival`, one request has held it whole. A request reads the cache up to its first change.
    """
    turns = [i for i, message in enumerate(trajectory.messages) if message.role == "assistant"]
    outputs = [index for index, output in trajectory.outputs.items() if not output.part]
    offsets = np.cumsum([0, *tokens])
    savings, first_change, so_far = np.zeros(len(turns) + 2), np.full(len(turns) + 2, np.inf), 0
    for index, fewer in sorted(saved.items()):
        newer = int(np.searchsorted(outputs, index, "right")) - 1 + keep_last
        if fewer and newer < len(outputs):
            arrives, is_old = np.searchsorted(turns, [index, outputs[newer]])
            turn = max(arrives + (not on_arrival), is_old)
            first_change[turn] = min(first_change[turn], offsets[index] - so_far)
            savings[turn] += fewer
            so_far += fewer
    sizes = offsets[turns] - np.cumsum(savings)[:-2]
    cached = np.minimum(np.append(0, sizes)[:-1], first_change[:-2])
    return float(sizes.sum()), float((CACHE_READ * cached + CACHE_WRITE * (sizes - cached)).sum())
