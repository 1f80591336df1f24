"""The decoder stack, run as far as the last layer that is read."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, ArrayLike, Float, Int

from jax_pruner.backbones.config import BackboneConfig, Precision
from jax_pruner.backbones.kernels.attention import BLOCK
from jax_pruner.backbones.kernels.tokenwise import tokenwise
from jax_pruner.backbones.layers.attention import Attention
from jax_pruner.backbones.layers.mlp import GatedMLP
from jax_pruner.backbones.layers.norm import RMSNorm, unit_rms
from jax_pruner.backbones.layers.rotary import Angles


class DecoderLayer(nnx.Module):
    def __init__(self, config: BackboneConfig, precision: Precision) -> None:
        self.input_layernorm = RMSNorm(config.width, config.norm_epsilon)
        self.self_attn = Attention(config, precision)
        self.post_attention_layernorm = RMSNorm(config.width, config.norm_epsilon)
        self.mlp = GatedMLP(config.width, config.mlp_width, precision, config.mlp_bias)

    def __call__(
        self, x: Float[Array, "B T D"], positions: Int[Array, "B T"], angles: Angles
    ) -> Float[Array, "B T D"]:
        x += self.self_attn(self.input_layernorm(x), positions, angles)
        return tokenwise(lambda x: x + self.mlp(self.post_attention_layernorm(x)), x)


class Backbone(nnx.Module):
    """The first `depth` layers of a model. Layers count from 1, as in `hidden_states[n]`."""

    def __init__(self, config: BackboneConfig, precision: Precision, depth: int) -> None:
        self.config, self.precision, self.depth = config, precision, depth
        table_type = jnp.float32 if precision == "float32" else jnp.bfloat16
        self.embed_tokens = nnx.Param(jnp.zeros((config.vocab_size, config.width), table_type))
        # Weights are stacked on a leading axis, so one compiled body serves every layer.
        self.layers = nnx.vmap(lambda: DecoderLayer(config, precision), axis_size=depth)()
        is_whole = depth == config.num_layers
        self.norm = RMSNorm(config.width, config.norm_epsilon) if is_whole else None

    @jax.jit
    def __call__(
        self, token_ids: Int[ArrayLike, "B T"], segment_ids: Int[ArrayLike, "B T"] | None = None
    ) -> Float[Array, "B T D"]:
        """The states after layer `depth`, through the final norm if that is the model's last.

        Tokens attend within their run of equal `segment_ids`; 0 marks padding.
        """
        (x,) = self._residuals(token_ids, segment_ids, [self.depth])
        return self.norm(x) if self.norm else x

    def read(
        self,
        token_ids: Int[ArrayLike, "B T"],
        segment_ids: Int[ArrayLike, "B T"],
        layers: Sequence[int],
    ) -> Float[Array, "L B T D"]:
        """What heads are given: the last layer through the final norm, others at unit RMS.

        `layers` ascend and end at `depth`.
        """
        residuals = self._residuals(token_ids, segment_ids, layers)
        states = unit_rms(residuals, self.config.norm_epsilon)
        return states.at[-1].set(self.norm(residuals[-1])) if self.norm else states

    def _residuals(
        self,
        token_ids: Int[ArrayLike, "B T"],
        segment_ids: Int[ArrayLike, "B T"] | None,
        layers: Sequence[int],
    ) -> Float[Array, "L B T D"]:
        token_ids = jnp.asarray(token_ids)
        segment_ids = jnp.ones_like(token_ids) if segment_ids is None else jnp.asarray(segment_ids)
        length = token_ids.shape[1]
        to_block_edge = ((0, 0), (0, -length % BLOCK))
        positions = segment_positions(jnp.pad(segment_ids, to_block_edge))
        angles = self.config.rotary.angles(positions)
        x = self.embed_tokens[jnp.pad(token_ids, to_block_edge)].astype(jnp.float32)

        def step(
            carry: tuple[Array, Array], item: tuple[DecoderLayer, Array]
        ) -> tuple[tuple[Array, Array], None]:
            (x, earlier), (layer, slot) = carry, item
            x = layer(x, positions, angles)
            # Each layer overwrites the slot of the next one that is read; the last has no slot.
            return (x, earlier.at[slot].set(x, mode="drop") if len(earlier) else earlier), None

        slots = np.searchsorted(layers, np.arange(1, self.depth + 1))
        earlier = jnp.zeros((len(layers) - 1, *x.shape))
        (x, earlier), _ = jax.lax.scan(step, (x, earlier), (self.layers, slots))
        return jnp.concatenate([earlier, x[None]])[:, :, :length]


def segment_positions(segment_ids: Int[Array, "B T"]) -> Int[Array, "B T"]:
    """Each token's distance from the start of its segment. Padding is always at 0."""
    index = jnp.arange(segment_ids.shape[1])
    starts = (segment_ids != jnp.roll(segment_ids, 1, axis=1)) | (segment_ids == 0)
    return index - jax.lax.cummax(jnp.where(starts, index, 0), axis=1)
