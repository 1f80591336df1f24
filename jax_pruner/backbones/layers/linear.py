"""A frozen projection in float32, bfloat16 or int8."""

from flax import nnx
from jaxtyping import Array, Float

from jax_pruner.backbones.config import Precision
from jax_pruner.backbones.kernels.numerics import operand, product
from jax_pruner.backbones.sharding import parameter, sum_over


class Linear(nnx.Module):
    """Takes and returns float32; only the product runs at `precision`.

    At int8, weights have a scale per output and activations a scale per token, so a token's
    result never depends on the others in its batch. `splits` names the logical axis of the
    outputs, and `joins` that of the inputs, whose devices then add up their parts.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        precision: Precision,
        bias: bool = False,
        *,
        splits: str | None = None,
        joins: str | None = None,
    ) -> None:
        self.weight = parameter((outputs, inputs), splits, joins, dtype=precision)
        self.scale = parameter((outputs,), splits) if precision == "int8" else None
        self.bias = parameter((outputs,), splits) if bias else None
        self.joins = joins

    def __call__(self, x: Float[Array, "... I"]) -> Float[Array, "... O"]:
        weight = self.weight[...]
        inputs = operand(x, weight.dtype, self.joins)
        y = inputs.restore(sum_over(product("...I,OI->...O", inputs.values, weight), self.joins))
        if self.scale is not None:
            y *= self.scale[...]
        return y if self.bias is None else y + self.bias[...]


def float_type(precision: Precision) -> Precision:
    """Returns the type of the token table, queries, keys and values, which are never int8."""
    return "float32" if precision == "float32" else "bfloat16"
