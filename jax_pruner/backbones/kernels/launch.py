"""Calls a Triton kernel from JAX. Only the GPU's kernels import this."""

from typing import Any

import jax.numpy as jnp
import jax_triton
from jax.interpreters import partial_eval
from jaxtyping import Array

# jax-triton 0.4.1 has a rule for dead code whose signature JAX 0.12.2 no longer accepts. The rule
# only keeps calls whose results are unused, so JAX's default serves as well.
partial_eval.dce_rules.pop(jax_triton.triton_lib.triton_kernel_call_p, None)


def launch(kernel: Any, *inputs: Array | int, **settings: Any) -> Any:
    """Asks for fused multiply-adds, which are not the default in every release of Triton."""
    options = {"enable_fp_fusion": True}
    return jax_triton.triton_call(*inputs, kernel=kernel, backend_options=options, **settings)


def pad_to_tile(x: Array, axis: int = -1) -> Array:
    """Pads an axis with zeros, since Triton's products need a power of two of at least 16."""
    widths = [(0, 0)] * x.ndim
    widths[axis] = (0, max(16, 1 << (x.shape[axis] - 1).bit_length()) - x.shape[axis])
    return jnp.pad(x, widths)
