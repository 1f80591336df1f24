"""Every device's kernels against the plain versions.

On a CPU, the Pallas and Triton kernels are interpreted. On a GPU, its own kernels really run.
"""

import functools
import importlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import pallas as pl
from jax.experimental.pallas.ops.tpu.splash_attention import splash_attention_kernel as splash

from jax_pruner.backbones import fp8
from jax_pruner.backbones.kernels import experts
from jax_pruner.backbones.kernels.attention import Visibility, attend
from jax_pruner.backbones.kernels.delta_rule import Gates, delta_rule
from jax_pruner.backbones.kernels.numerics import operand, quantise, widen_fp8
from tests.backbones import reference

gmm = importlib.import_module("jax.experimental.pallas.ops.tpu.megablox.gmm")
INTERPRET = {"interpret": True}


@pytest.fixture(params=["cpu", "tpu", "gpu"])
def platform(request, monkeypatch):
    if request.param == jax.default_backend():
        return request.param
    if jax.default_backend() != "cpu":
        pytest.skip("kernels of other devices are interpreted on a CPU")
    if request.param == "gpu":
        pytest.importorskip("tests.backbones.without_gpu").interpret(monkeypatch)
        # The interpreter is slow for each tile, so attention takes the largest ones that it uses.
        attention = importlib.import_module("jax_pruner.backbones.kernels.attention.gpu")
        monkeypatch.setattr(attention, "_tiling", lambda *_: attention.Tiling(128, 128, 8, 2))
    call = pl.pallas_call
    for pallas in (pl, gmm.pl, splash.pl):  # JAX's own kernels may reach Pallas by another module.
        monkeypatch.setattr(pallas, "pallas_call", lambda *a, **k: call(*a, **k | INTERPRET))
    return request.param


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


@pytest.mark.parametrize(
    ("window", "has_sinks", "key_count", "offsets"),
    [(None, False, 384, [0, 0]), (129, True, 512, [128, 128]), (None, True, 2048, [1601, 7])],
    ids=["packed", "sliding", "cached"],
)
def test_attention(platform, window, has_sinks, key_count, offsets):
    rng = np.random.default_rng(0)
    q = normal(rng, 2, 384, 4, 192) * 192**-0.5
    k, v = normal(rng, 2, 2, key_count, 192), normal(rng, 2, 2, key_count, 128)
    sinks = normal(rng, 4) + 2 if has_sinks else None
    carried = [offsets[0] + np.arange(384), min(5, offsets[1]) + np.arange(140)]
    positions = np.stack([carried[0], np.r_[carried[1], 0, 0, np.arange(242)]])
    visible = Visibility(jnp.array(offsets), jnp.array(positions), window)
    found = jax.jit(lambda *x: attend(*x, visible, sinks, platform))(q, k, v)
    np.testing.assert_allclose(found, reference.attention(q, k, v, visible, sinks), atol=1e-5)


def test_delta_rule(platform):
    """The second row's keys are all alike and fully written, which overflows a power series."""
    rng = np.random.default_rng(0)
    q, k, v = normal(rng, 2, 2, 256, 24), normal(rng, 2, 2, 256, 24), normal(rng, 2, 4, 256, 40)
    k[1] = 1 + 0.01 * k[1]
    q, k = (x / np.linalg.norm(x, axis=-1, keepdims=True) for x in (q, k))
    log_decay = -rng.random((2, 4, 256), np.float32) * np.float32([[0.001], [0.03], [1], [5]])
    beta = np.stack([rng.random((4, 256), np.float32), np.ones((4, 256), np.float32)])
    age = np.float32([np.r_[1:71, 0, 0:57, 0:100, 0:28], np.r_[1:257]])[:, None].repeat(4, axis=1)
    inputs = (q, k, v, Gates(log_decay, beta, age), normal(rng, 2, 4, 24, 40))
    found = jax.jit(functools.partial(delta_rule, platform=platform))(*inputs)
    for ours, expected in zip(found, reference.delta_rule(*inputs), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-4)


def stored(weight, storage, rng):
    """Matrices as a device holds them, and the values that they stand for."""
    if storage == "int8":
        values, scale = quantise(weight, np.abs(weight).max(axis=-1, keepdims=True))
        return experts.Matrices(values, scale.swapaxes(2, 3)), values * scale
    if storage == "fp8":
        scale = 0.5 + rng.random((*weight.shape[:3], weight.shape[3] // 128), np.float32)
        values = weight.astype(fp8.DTYPE)
        real = values.astype(np.float32) * scale.repeat(128, axis=-1)
        return experts.Matrices(values.view(np.uint8), scale.swapaxes(2, 3)), real
    return experts.Matrices(weight, None), weight


@pytest.mark.parametrize("storage", ["float32", "fp8", "int8"])
def test_experts_drop_no_token_however_skewed(platform, storage, monkeypatch):
    monkeypatch.setattr("jax_pruner.backbones.kernels.experts.tpu.ROUND_ROWS", 256)
    rng = np.random.default_rng(0)
    shapes = [(2, 6, 128, 256), (2, 6, 128, 256), (2, 6, 256, 128)]
    matrices, real = zip(*(stored(normal(rng, *s) / 16, storage, rng) for s in shapes), strict=True)
    x, weights = normal(rng, 300, 256), rng.random((300, 2), np.float32)
    # Expert 4 gets every token, 0 and 5 get none, and -1 and 6 belong to other devices.
    others = rng.choice([-1, 1, 2, 3, 6], 300, p=[0.1, 0.02, 0.2, 0.5, 0.18])
    choices = np.stack([np.full(300, 4), others], axis=1)

    @jax.jit
    def run(x, matrices, layer):
        inputs = operand(x, "int8" if storage == "int8" else "float32")
        stack = experts.ExpertWeights(*matrices, layer)
        return experts.mix_experts(inputs, jnp.array(choices), jnp.array(weights), stack, platform)

    for layer in (0, 1):
        expected = reference.experts(x, choices, weights, *(stack[layer] for stack in real))
        found = run(x, matrices, layer)
        np.testing.assert_allclose(found, expected, atol=0.08 if storage == "int8" else 2e-5)


def test_fp8_bits_decode_exactly():
    bits = np.arange(256, dtype=np.uint8)
    values = bits.view(fp8.DTYPE).astype(np.float32)
    numbers = ~np.isnan(values)
    np.testing.assert_array_equal(jax.jit(widen_fp8)(bits)[numbers], values[numbers])
