"""What both kinds of head are built from."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray


class Statistic(nnx.Variable):
    """Measured on the training set once, and not trained."""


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
