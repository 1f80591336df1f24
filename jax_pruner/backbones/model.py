"""The backbone: token ids in, hidden states out, on one device or a mesh."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import AbstractMesh, Mesh
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jax_pruner.backbones import sharding
from jax_pruner.backbones.chunks import BLOCK, Chunk, chunk_size, round_up, segment_positions
from jax_pruner.backbones.compiling import tuned_jit
from jax_pruner.backbones.config import AttentionConfig, BackboneConfig, Precision
from jax_pruner.backbones.layers.linear import float_type
from jax_pruner.backbones.layers.norm import RMSNorm, unit_rms
from jax_pruner.backbones.layers.stack import Caches, LayerStack
from jax_pruner.errors import PrunerError


class Past(NamedTuple):
    """The caches of tokens already read: keys and values, convolution inputs, recurrent states."""

    lengths: Int[ArrayLike, "B"]
    caches: Caches


class _Tokens(NamedTuple):
    ids: Int[Array, "B T"]
    positions: Int[Array, "B T"]
    real: Bool[Array, "B T"]


class Backbone(nnx.Module):
    """The first `depth` layers of a model. Layers count from 1, as in `hidden_states[n]`.

    A new one holds only the shapes of its weights, which `load_backbone` fills. Without a `mesh`
    it runs on one device. `platform` picks the kernels.
    """

    def __init__(
        self,
        config: BackboneConfig,
        precision: Precision,
        depth: int,
        mesh: Mesh | AbstractMesh | None = None,
        platform: str = "cpu",
    ) -> None:
        self.config, self.precision, self.depth = config, precision, depth
        self.mesh, self.platform = mesh, platform
        table = (config.vocab_size, config.width)
        self.embed_tokens = sharding.parameter(table, "embedding", dtype=float_type(precision))
        self.layers = LayerStack(config, precision, depth)
        self.norm = RMSNorm(config.width, config.norm) if depth == config.num_layers else None

    @property
    def parallel_rows(self) -> int:
        """The number of rows that the mesh runs at once. Batches are padded to a multiple of it."""
        return 1 if self.mesh is None else sharding.shard_count("rows", self.mesh.shape)

    @property
    def spans_hosts(self) -> bool:
        """Whether the mesh covers several hosts, which must then all make the same calls."""
        return isinstance(self.mesh, Mesh) and self.mesh.is_multi_process

    @tuned_jit
    def __call__(
        self, token_ids: Int[ArrayLike, "B T"], segment_ids: Int[ArrayLike, "B T"] | None = None
    ) -> Float[Array, "B T D"]:
        """Returns the states after layer `depth`. The model's last layer also gets the final norm.

        Tokens attend within their run of equal `segment_ids`; 0 marks padding.
        """
        (x,), _ = self._prefill(_packed(token_ids, segment_ids), None, [self.depth])
        return self.norm(x) if self.norm else x

    def read(
        self,
        token_ids: Int[ArrayLike, "B T"],
        segment_ids: Int[ArrayLike, "B T"],
        layers: Sequence[int],
    ) -> Float[Array, "L B T D"]:
        """Returns the states that heads are given. `layers` must ascend and end at `depth`.

        The model's last layer gets the final norm, and any other is scaled to unit RMS.
        """
        if list(layers) != [*(n for n in range(1, self.depth) if n in layers), self.depth]:
            raise PrunerError(f"layers {list(layers)} must ascend and end at {self.depth}")
        return self._normalise(self._prefill(_packed(token_ids, segment_ids), None, layers)[0])

    def extend(
        self,
        token_ids: Int[ArrayLike, "B T"],
        past: Past | None = None,
        lengths: Int[ArrayLike, "B"] | None = None,
    ) -> tuple[Float[Array, "B T D"], Past]:
        """Continues each row from `past`. Returns the new tokens' states and the new past.

        The states are those of layer `depth`, as `read` gives them. A row's tokens after its
        `lengths` are padding. The old past stays valid, so it can be continued in several ways.
        """
        ids = np.asarray(token_ids)
        rows, length = ids.shape
        added = np.full(rows, length) if lengths is None else np.asarray(lengths)
        before = np.zeros(rows, int) if past is None else np.asarray(past.lengths)
        if added.shape != (rows,) or before.shape != (rows,):
            raise PrunerError(f"past and lengths must have the {rows} rows of token_ids")
        if added.min() < 0 or added.max() > length:
            raise PrunerError(f"lengths must be between 0 and {length}")
        if (before + added).max() > self.config.max_positions:
            raise PrunerError(f"the backbone's context is {self.config.max_positions:,} tokens")
        # Sizes go up in powers of two, so that a conversation compiles few shapes.
        index = np.arange(_power_of_two(length))
        real = index < added[:, None]
        ids = np.pad(ids, ((0, 0), (0, len(index) - length)))
        tokens = _Tokens(ids, (before[:, None] + index) * real, real)  # type: ignore
        capacity = _power_of_two(int(before.max()) + len(index))
        states, caches = self._extend(tokens, before, past and past.caches, capacity)
        return states[:, :length], Past(before + added, caches)

    @functools.partial(tuned_jit, static="capacity")
    def _extend(
        self, tokens: _Tokens, lengths: Array, caches: Caches | None, capacity: int
    ) -> tuple[Float[Array, "B T D"], Caches]:
        rows = round_up(len(lengths), self.parallel_rows)
        room = self.layers.empty_caches(rows, capacity)
        caches = room if caches is None else jax.tree.map(_padded_like, caches, room)
        past = Past(jnp.pad(lengths, (0, rows - len(lengths))), caches)
        states, past = self._prefill(tokens, past, [self.depth])
        return self._normalise(states)[0], past.caches

    def _normalise(self, residuals: Float[Array, "L B T D"]) -> Float[Array, "L B T D"]:
        states = unit_rms(residuals, self.config.norm.epsilon)
        return states.at[-1].set(self.norm(residuals[-1])) if self.norm else states

    def _prefill(
        self, tokens: _Tokens, past: Past | None, layers: Sequence[int]
    ) -> tuple[Float[Array, "L B T D"], Any]:
        """Pads the batch, and gives each device its share of the rows and weights."""
        rows, length = tokens.ids.shape
        size = chunk_size(length, self.platform)
        padding = ((0, -rows % self.parallel_rows), (0, -length % size))
        tokens = jax.tree.map(lambda x: jnp.pad(x, padding), tokens)
        weights, structure = jax.tree.flatten(self)

        def run(weights: list[Array], tokens: _Tokens, past: Past | None) -> tuple[Array, Any]:
            return jax.tree.unflatten(structure, weights)._in_chunks(tokens, past, layers, size)

        if self.mesh is not None:
            spec = sharding.partition
            weight_specs = [spec(*sharding.axes_of(w)) for w in sharding.weights_of(self).values()]
            past_spec = past and Past(spec("rows"), spec(None, "rows", "heads"))  # type: ignore
            run = jax.shard_map(
                run,
                mesh=self.mesh,
                in_specs=(weight_specs, spec("rows"), past_spec),
                out_specs=(spec(None, "rows"), past_spec),
                check_vma=False,  # Custom kernels do not say how their results vary by device.
            )
        states, past = run(weights, tokens, past)
        return states[:, :rows, :length], past

    def _in_chunks(
        self, tokens: _Tokens, past: Past | None, layers: Sequence[int], size: int
    ) -> tuple[Float[Array, "L B T D"], Past | None]:
        """Runs a long row chunk by chunk, so only the caches and the result grow with it."""
        rows, length = tokens.ids.shape
        start = past
        if start is None:
            uncached = [None] * len(self.layers.kinds)
            caches = uncached if length == size else self.layers.empty_caches(rows, length)
            start = Past(jnp.zeros(rows, jnp.int32), caches)
        step = functools.partial(self._one_chunk, layers)
        if length == size:
            end, states = step(start, tokens)
        else:
            chunks = jax.tree.map(lambda x: x.reshape(rows, -1, size).swapaxes(0, 1), tokens)
            end, states = jax.lax.scan(step, start, chunks)
            states = jnp.moveaxis(states, 0, 2).reshape(len(layers), rows, length, -1)
        return states, past and end

    def _one_chunk(
        self, layers: Sequence[int], past: Past, tokens: _Tokens
    ) -> tuple[Past, Float[Array, "L B T D"]]:
        ids, positions, real = tokens
        mixers = dict.fromkeys(layer.mixer for layer in self.config.layers[: self.depth])
        rotaries = [mixer.rotary for mixer in mixers if isinstance(mixer, AttentionConfig)]
        angles = {rotary: rotary.angles(positions) for rotary in rotaries}
        filled = jnp.max(real * jnp.arange(1, ids.shape[1] + 1), axis=1)
        chunk = Chunk(positions, real, jnp.asarray(past.lengths), filled, angles, self.platform)
        x = self.embed_tokens[...].at[ids].get(mode="fill")  # An unknown id gives NaN, not a guess.
        x = sharding.gather_width(x, "embedding").astype(jnp.float32)
        states, caches = self.layers(x, chunk, past.caches, layers)
        return Past(chunk.cached + filled, caches), states


def _packed(token_ids: ArrayLike, segment_ids: ArrayLike | None) -> _Tokens:
    ids = jnp.asarray(token_ids)
    segments = jnp.ones_like(ids) if segment_ids is None else jnp.asarray(segment_ids)
    return _Tokens(ids, segment_positions(segments), segments != 0)


def _padded_like(cache: Array, room: Array) -> Array:
    sizes = zip(cache.shape, room.shape, strict=True)
    return jnp.pad(cache, [(0, max(0, wanted - size)) for size, wanted in sizes])


def _power_of_two(size: int) -> int:
    return max(BLOCK, 1 << (size - 1).bit_length())
