"""What the GPU kernels have in common."""

import jax.numpy as jnp
from jax.experimental import pallas as pl
from jaxtyping import Array


def pad_to_tile(x: Array, axis: int = -1) -> Array:
    """Triton's products need sides that are powers of two, and at least 16."""
    widths = [(0, 0)] * x.ndim
    widths[axis] = (0, max(16, pl.next_power_of_2(x.shape[axis])) - x.shape[axis])
    return jnp.pad(x, widths)
