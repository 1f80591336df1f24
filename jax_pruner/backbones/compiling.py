"""What the CPU's compiler has to be told."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax.extend.core import get_opaque_trace_state

Tree = TypeVar("Tree")

# XLA stops at 256 bits unless asked. Processors with narrower vectors ignore this.
_CPU_OPTIONS = {"xla_cpu_prefer_vector_width": 512}


def tuned_jit(function: Callable[..., Any], static: str | tuple[str, ...] = ()) -> Any:
    """`jax.jit`, with options for the CPU. JAX takes those only on the outermost call."""
    plain = jax.jit(function, static_argnames=static)
    tuned = jax.jit(function, static_argnames=static, compiler_options=_CPU_OPTIONS)

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        is_tuned = jax.default_backend() == "cpu" and _is_outermost()
        return (tuned if is_tuned else plain)(*arguments, **keywords)

    return call


def _is_outermost() -> bool:
    state = get_opaque_trace_state()
    with jax.core.eval_context():
        return state == get_opaque_trace_state()


def unfused(x: Tree, platform: str) -> Tree:
    """On a CPU, a loop that both computes an array and cuts it up is not vectorised."""
    return jax.lax.optimization_barrier(x) if platform == "cpu" else x
