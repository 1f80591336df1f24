"""Fits a trajectory into a number of tokens, dropping its least valuable lines first."""

import bisect
import functools
import itertools
from collections.abc import Mapping

import numpy as np
from jaxtyping import Bool, Float, Int

from jax_pruner.encoding.encoder import Encoder
from jax_pruner.pruning.policy import Policy, PrunedOutput
from jax_pruner.trajectories.model import Trajectory
from jax_pruner.trajectories.rewriting import as_sent

_GUESSES = 4  # After so many exact counts, plain bisection takes over.
_CLOSE_ENOUGH = 0.01  # Of the budget.


def prompt_tokens(trajectory: Trajectory, texts: Mapping[int, str], encoder: Encoder) -> int:
    """The whole conversation's tokens under the chat template, with new text for some outputs."""
    messages = as_sent(trajectory.messages, texts)
    return encoder.template.count(messages, trajectory.tools) if messages else 0


def fit(
    trajectory: Trajectory,
    values: Mapping[int, Float[np.ndarray, "N"]],
    tokens: Mapping[int, Int[np.ndarray, "N"]],
    policy: Policy,
    encoder: Encoder,
) -> tuple[dict[int, PrunedOutput], int]:
    """The outputs, and the prompt's tokens: over the budget only if no more lines may be dropped.

    Lines are ranked across outputs, and bisection finds how many must go. It runs on per-line token
    counts, which are cheap, and each answer is checked by rendering and tokenising the whole.
    """
    assert policy.budget is not None
    budget, tokenizer = policy.budget, encoder.tokenizer
    texts = {index: trajectory.messages[index].text for index in values}
    ranked = np.concatenate([*values.values(), []])
    ranks = np.argsort(np.argsort(ranked, kind="stable"))
    ends = np.cumsum([len(lines) for lines in values.values()], dtype=int)
    by_output = dict(zip(values, np.split(ranks, ends), strict=False))
    least, most = int((ranked < policy.threshold).sum()), int(np.isfinite(ranked).sum())

    def cut(count: int) -> dict[int, PrunedOutput]:
        unwanted: dict[int, Bool[np.ndarray, "N"]] = {i: r < count for i, r in by_output.items()}
        return {i: policy.cut(texts[i], unwanted[i], tokens[i], tokenizer) for i in values}

    def saved(count: int) -> int:
        return sum(output.tokens_before - output.tokens_after for output in cut(count).values())

    @functools.cache
    def total(count: int) -> int:
        return prompt_tokens(trajectory, {i: o.text for i, o in cut(count).items()}, encoder)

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
