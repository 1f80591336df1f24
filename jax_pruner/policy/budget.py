"""Fits a trajectory into a number of tokens, dropping its least valuable lines first."""

import bisect
import functools
import itertools
from collections.abc import Callable, Mapping

import numpy as np
from jaxtyping import Bool, Float

from jax_pruner.policy.policy import Policy
from jax_pruner.policy.results import PrunedOutput

_GUESSES = 4  # After so many exact counts, plain bisection takes over.
_CLOSE_ENOUGH = 0.01  # Of the budget.


def fit(
    values: Mapping[int, Float[np.ndarray, "N"]],
    policy: Policy,
    cut_output: Callable[[int, Bool[np.ndarray, "N"]], PrunedOutput],
    count_prompt: Callable[[Mapping[int, str]], int],
) -> tuple[dict[int, PrunedOutput], int]:
    """The outputs, and the prompt's tokens: over the budget only if no more lines may be dropped.

    Lines are ranked across outputs, and bisection finds how many must go. It runs on per-line token
    counts, which are cheap, and each answer is checked by rendering and tokenising the whole.
    """
    assert policy.budget is not None
    budget = policy.budget
    ranked = np.concatenate([*values.values(), []])
    ranks = np.argsort(np.argsort(ranked, kind="stable"))
    ends = np.cumsum([len(lines) for lines in values.values()], dtype=int)
    by_output = dict(zip(values, np.split(ranks, ends), strict=False))
    least, most = int((ranked < policy.threshold).sum()), int(np.isfinite(ranked).sum())

    def cut(count: int) -> dict[int, PrunedOutput]:
        return {index: cut_output(index, ranks < count) for index, ranks in by_output.items()}

    def saved(count: int) -> int:
        return sum(output.tokens_before - output.tokens_after for output in cut(count).values())

    @functools.cache
    def total(count: int) -> int:
        return count_prompt({index: output.text for index, output in cut(count).items()})

    too_few, enough, count = least - 1, most, least
    for attempt in itertools.count(1):
        excess = total(count) - budget
        too_few, enough = (count, enough) if excess > 0 else (too_few, count)
        if enough - too_few <= 1 or 0 <= -excess <= _CLOSE_ENOUGH * budget:
            break
        if attempt < _GUESSES:
            count = bisect.bisect_left(
                range(enough - 1), saved(count) + excess, too_few + 1, key=saved
            )
        else:
            count = (too_few + enough) // 2
    return cut(enough), total(enough)
