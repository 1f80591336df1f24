"""Measures the mean and spread of a head's inputs, on the same sample of outputs on every host."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Float

from jax_pruner.head.line_head import LineHead
from jax_pruner.head.saving import Head
from jax_pruner.training.corpus import Split

_OUTPUTS = 256
# A hint that is all but constant in the sample may vary in use, and must not then be magnified.
_LEAST_HINT_DEVIATION = 0.05


def standardise(head: Head, split: Split) -> None:
    if head.mean is None or head.deviation is None:
        return
    sample, shape = range(0, len(split), -(-len(split) // _OUTPUTS)), head.mean.shape
    states = (split[index].states.reshape(-1, *shape) for index in sample)
    head.mean[...], head.deviation[...] = _moments(states, shape)
    if isinstance(head, LineHead):
        mean, deviation = _moments((split[index].hints for index in sample), head.hint_mean.shape)
        head.hint_mean[...] = mean
        head.hint_deviation[...] = np.maximum(deviation, _LEAST_HINT_DEVIATION)


def _moments(
    arrays: Iterable[Float[np.ndarray, "T *D"]], shape: tuple[int, ...]
) -> tuple[Float[np.ndarray, "*D"], Float[np.ndarray, "*D"]]:
    count, sums = 0, np.zeros((2, *shape))
    for array in arrays:
        if np.isfinite(x := array.astype(np.float32)).all():
            count += len(x)
            sums += [power.sum(axis=0, dtype=np.float64) for power in (x, x**2)]
    mean, square = sums / max(count, 1)
    return mean, np.sqrt(np.maximum(square - mean**2, 1e-6))
