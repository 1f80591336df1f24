"""Two stand-ins for `triton_call` on a CPU: one interprets a kernel, and one only compiles it."""

import functools

import jax
import jax.numpy as jnp
import jax_triton
import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.interpreter import InterpretedFunction, _patch_lang

_TYPES = {"float32": "fp32", "bfloat16": "bf16", "int32": "i32", "int8": "i8", "uint8": "u8"}


def _shapes(out_type):
    return jax.tree.map(lambda like: jax.ShapeDtypeStruct(like.shape, like.dtype), out_type)


def interpret(monkeypatch):
    """Outputs start as NaN, so that reading what no program wrote is noticed."""

    def call(
        *inputs, kernel, out_type, grid, backend_options, num_warps=4, num_stages=3, **constants
    ):
        def run(*arrays):
            tensors = (torch.tensor(np.asarray(array)) for array in arrays)
            arguments = [x if isinstance(x, int) else next(tensors) for x in inputs]
            outputs = jax.tree.map(lambda x: np.full(x.shape, np.nan, x.dtype), _shapes(out_type))
            arguments += map(torch.from_numpy, jax.tree.leaves(outputs))
            InterpretedFunction(kernel.fn)[grid](*arguments, **constants)
            return outputs

        arrays = [x for x in inputs if not isinstance(x, int)]
        return jax.pure_callback(run, _shapes(out_type), *arrays)

    rewritten = functools.cache(lambda function: InterpretedFunction(function).rewrite())

    def call_helper(function, *arguments, **keywords):
        patches = _patch_lang(function.fn)
        try:
            return rewritten(function.fn)(*arguments, **keywords)
        finally:
            patches.restore()

    monkeypatch.setattr(jax_triton, "triton_call", call)
    monkeypatch.setattr(triton.JITFunction, "__call__", call_helper)


def compile_only(monkeypatch, capability):
    """Returns a list that collects each kernel, compiled for such a GPU, as it is traced."""
    compiled = []

    def call(
        *inputs, kernel, out_type, grid, backend_options, num_warps=4, num_stages=3, **constants
    ):
        arguments = [*inputs, *jax.tree.leaves(out_type)]
        types = ["i32" if isinstance(x, int) else f"*{_TYPES[x.dtype.name]}" for x in arguments]
        aligned = {(n,): [["tt.divisibility", 16]] for n, x in enumerate(types) if "*" in x}
        signature = dict(zip(kernel.arg_names, types + ["constexpr"] * len(constants), strict=True))
        source = triton.compiler.ASTSource(kernel, signature, constants, aligned)
        options = backend_options | {"num_warps": num_warps, "num_stages": num_stages}
        compiled.append(triton.compile(source, GPUTarget("cuda", capability, 32), options))
        return jax.tree.map(lambda like: jnp.zeros(like.shape, like.dtype), out_type)

    monkeypatch.setattr(jax_triton, "triton_call", call)
    return compiled
