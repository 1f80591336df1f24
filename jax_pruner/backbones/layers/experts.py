"""A mixture of experts: a router, the routed experts, and an optional shared expert."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from jax_pruner.backbones import fp8
from jax_pruner.backbones.chunks import Chunk
from jax_pruner.backbones.config import ExpertsConfig, Precision
from jax_pruner.backbones.kernels.experts import ExpertWeights, Matrices, mix_experts
from jax_pruner.backbones.kernels.numerics import operand, product
from jax_pruner.backbones.layers.linear import Linear
from jax_pruner.backbones.layers.mlp import GatedMLP
from jax_pruner.backbones.sharding import local_index, parameter, return_tokens, share_tokens


class Router(nnx.Module):
    """Chooses each token's experts. It uses float32, as rounding would change the choice."""

    def __init__(self, config: ExpertsConfig, width: int) -> None:
        self.config = config
        self.weight = parameter((config.count, width))
        is_biased = config.scoring == "sigmoid"
        self.e_score_correction_bias = parameter((config.count,)) if is_biased else None

    def __call__(self, x: Float[Array, "N D"]) -> tuple[Int[Array, "N A"], Float[Array, "N A"]]:
        config, logits = self.config, product("ND,XD->NX", x, self.weight[...])
        if self.e_score_correction_bias is None:
            best, choices = jax.lax.top_k(logits, config.active)
            rivals = best if config.normalise else logits  # Normalising cancels the rest.
            weights = jnp.exp(best - jax.nn.logsumexp(rivals, axis=-1, keepdims=True))
        else:  # The bias affects which experts are chosen, but not their weights.
            scores = jax.nn.sigmoid(logits)
            _, choices = jax.lax.top_k(scores + self.e_score_correction_bias[...], config.active)
            weights = jnp.take_along_axis(scores, choices, axis=-1)
        if config.normalise:
            weights /= weights.sum(axis=-1, keepdims=True) + 1e-20
        return choices, weights * config.scale


class ExpertProjection(nnx.Module):
    """FP8 weights stay FP8, unless int8 is asked for.

    They are held as bits, since XLA may widen a whole array of a type that a device lacks.
    """

    def __init__(
        self, count: int, inputs: int, outputs: int, precision: Precision, is_fp8: bool
    ) -> None:
        dtype = "uint8" if is_fp8 and precision != "int8" else precision
        blocks = 1 if precision == "int8" else is_fp8 * inputs // fp8.BLOCK
        self.weight = parameter((count, outputs, inputs), "experts", None, None, dtype=dtype)
        self.scale = parameter((count, blocks, outputs), "experts", None, None) if blocks else None

    @property
    def matrices(self) -> Matrices:
        return Matrices(self.weight[...], None if self.scale is None else self.scale[...])


class Experts(nnx.Module):
    def __init__(
        self, config: ExpertsConfig, width: int, precision: Precision, is_fp8: bool
    ) -> None:
        self.gate_proj = ExpertProjection(config.count, width, config.width, precision, is_fp8)
        self.up_proj = ExpertProjection(config.count, width, config.width, precision, is_fp8)
        self.down_proj = ExpertProjection(config.count, config.width, width, precision, is_fp8)

    def of_layer(self, layer: Int[Array, ""]) -> ExpertWeights:
        """Returns the whole stack with a layer's index, since slicing it would copy the layer."""
        projections = (self.gate_proj, self.up_proj, self.down_proj)
        gate, up, down = (projection.matrices for projection in projections)
        return ExpertWeights(gate, up, down, layer)


class MixtureOfExperts(nnx.Module):
    def __init__(
        self, config: ExpertsConfig, width: int, precision: Precision, is_fp8: bool
    ) -> None:
        self.precision = precision
        self.gate = Router(config, width)
        self.experts: Experts | ExpertWeights = Experts(config, width, precision, is_fp8)
        shared = config.shared_width
        self.shared_expert = GatedMLP(width, shared, precision) if shared else None
        self.shared_expert_gate = Linear(width, 1, "float32") if shared else None

    def __call__(self, x: Float[Array, "B T D"], chunk: Chunk) -> Float[Array, "B T D"]:
        assert isinstance(self.experts, ExpertWeights)
        tokens = x.reshape(-1, x.shape[-1])
        choices, weights = self.gate(tokens)
        choices = jnp.where(chunk.real.reshape(-1, 1), choices, -1)  # Padding costs nothing.
        inputs, choices, weights = jax.tree.map(
            share_tokens, (operand(tokens, self.precision), choices, weights)
        )
        choices -= local_index("experts") * self.experts.gate.weight.shape[1]
        y = return_tokens(mix_experts(inputs, choices, weights, self.experts, chunk.platform))
        if self.shared_expert and self.shared_expert_gate:
            y += jax.nn.sigmoid(self.shared_expert_gate(tokens)) * self.shared_expert(tokens)
        return y.reshape(x.shape)
