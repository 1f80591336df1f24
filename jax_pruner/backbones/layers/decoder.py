"""A pre-norm decoder layer: attention or a delta net, then a dense MLP or experts."""

from typing import Any

from flax import nnx
from jaxtyping import Array, Float

from jax_pruner.backbones.chunks import Chunk
from jax_pruner.backbones.compiling import tiled_on_cpu
from jax_pruner.backbones.config import (
    AttentionConfig,
    BackboneConfig,
    ExpertsConfig,
    LayerConfig,
    Precision,
)
from jax_pruner.backbones.layers.attention import Attention
from jax_pruner.backbones.layers.delta_net import GatedDeltaNet
from jax_pruner.backbones.layers.experts import MixtureOfExperts
from jax_pruner.backbones.layers.mlp import GatedMLP
from jax_pruner.backbones.layers.norm import RMSNorm


class DecoderLayer(nnx.Module):
    def __init__(self, kind: LayerConfig, config: BackboneConfig, precision: Precision) -> None:
        width, norm = config.width, config.norm
        self.input_layernorm = RMSNorm(width, norm)
        self.post_attention_layernorm = RMSNorm(width, norm)
        if isinstance(kind.mixer, AttentionConfig):
            self.self_attn = Attention(kind.mixer, width, norm, precision)
        else:
            self.linear_attn = GatedDeltaNet(kind.mixer, width, norm, precision)
        self.mlp: MixtureOfExperts | GatedMLP
        if isinstance(kind.mlp, ExpertsConfig):
            self.mlp = MixtureOfExperts(kind.mlp, width, precision, config.fp8_experts)
        else:
            self.mlp = GatedMLP(width, kind.mlp.width, precision, kind.mlp.bias)

    @property
    def mixer(self) -> Attention | GatedDeltaNet:
        return self.self_attn if hasattr(self, "self_attn") else self.linear_attn

    def __call__(
        self, x: Float[Array, "B T D"], chunk: Chunk, cache: Any
    ) -> tuple[Float[Array, "B T D"], Any]:
        mixed, cache = self.mixer(self.input_layernorm(x), chunk, cache)
        return self.feed_forward(x + mixed, chunk), cache

    @tiled_on_cpu
    def feed_forward(self, x: Float[Array, "B T D"], chunk: Chunk) -> Float[Array, "B T D"]:
        return x + self.mlp(self.post_attention_layernorm(x), chunk)
