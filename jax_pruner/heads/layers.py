"""What every kind of head is built from."""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray


class Statistic(nnx.Variable):
    """Measured on the training set once, and not trained."""


def moments(
    arrays: Iterable[Float[np.ndarray, "R *D"]], shape: tuple[int, ...]
) -> tuple[Float[np.ndarray, "*D"], Float[np.ndarray, "*D"]]:
    """The mean and deviation over all rows. An array that is not finite is left out."""
    count, sums = 0, np.zeros((2, *shape))
    for array in arrays:
        if np.isfinite(x := array.astype(np.float32).reshape(len(array), *shape)).all():
            count += len(x)
            sums += [power.sum(axis=0, dtype=np.float64) for power in (x, x**2)]
    mean, square = sums / max(count, 1)
    return mean, np.sqrt(np.maximum(square - mean**2, 1e-6))


def run_means(x: Float[Array, "T D"], ids: Int[Array, "T"]) -> Float[Array, "T D"]:
    """Gives each row the mean of the rows that share its id. Ids are below T; -1 is ignored."""
    sums, sizes = (jax.ops.segment_sum(v, ids, len(x))[ids] for v in (x, jnp.ones((len(x), 1))))
    return sums / jnp.maximum(sizes, 1)


def linear(inputs: int, outputs: int, rngs: nnx.Rngs) -> nnx.Linear:
    # PyTorch's initial range, with which the paper's learning rate was chosen.
    uniform = nnx.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
    return nnx.Linear(inputs, outputs, kernel_init=uniform, rngs=rngs)


def layer_norm(width: int, rngs: nnx.Rngs) -> nnx.LayerNorm:
    return nnx.LayerNorm(width, epsilon=1e-5, use_fast_variance=False, rngs=rngs)


def gelu(x: Float[Array, "... D"]) -> Float[Array, "... D"]:
    return jax.nn.gelu(x, approximate=False)


class Dropout:
    """Draws a new mask at each call. Without a key, or at rate 0, it does nothing."""

    def __init__(self, rate: float = 0.0, key: PRNGKeyArray | None = None) -> None:
        self._rate, self._key = rate, key if rate else None

    def __call__(self, x: Float[Array, "*S"], rate: float | None = None) -> Float[Array, "*S"]:
        if self._key is None:
            return x
        self._key, key = jax.random.split(self._key)
        kept = 1 - (rate or self._rate)
        return jnp.where(jax.random.bernoulli(key, kept, x.shape), x / kept, 0)

    def fork(self, number: Int[Array, ""]) -> "Dropout":
        """One whose masks are independent of those of any other number."""
        key = None if self._key is None else jax.random.fold_in(self._key, number)
        return Dropout(self._rate, key)


NO_DROPOUT = Dropout()
