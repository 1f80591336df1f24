"""Estimates a backbone's memory on each device of a mesh, and its speed by a roofline."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np
from flax import nnx

from jax_pruner.backbones.accelerators import Chip
from jax_pruner.backbones.chunks import chunk_size, round_up
from jax_pruner.backbones.config import AttentionConfig, ExpertsConfig, LayerConfig
from jax_pruner.backbones.kernels.delta_rule import BLOCK_SIZES
from jax_pruner.backbones.kernels.experts import ROUND_ROWS
from jax_pruner.backbones.layers.linear import float_type
from jax_pruner.backbones.model import Backbone
from jax_pruner.backbones.sharding import axes_of, shard_count, weights_of

MeshShape = Mapping[str, int]


class Memory(NamedTuple):
    weights: int  # Exact.
    cache: int  # Exact, for one row.
    activations: int  # An estimate: the compiler decides what is live at once.


class Costs:
    """The costs of a batch that has one row of `length` tokens for each of the mesh's row slots."""

    def __init__(self, backbone: Backbone, length: int, platform: str) -> None:
        self.backbone, self.chunk = backbone, chunk_size(length, platform)
        self.length = round_up(length, self.chunk)
        self.layers = backbone.config.layers[: backbone.depth]
        self._platform = platform
        self._weights = weights_of(backbone)
        sparse = [layer.mlp for layer in self.layers if isinstance(layer.mlp, ExpertsConfig)]
        self._active_share = max((mlp.active / mlp.count for mlp in sparse), default=0.0)
        caches = jax.eval_shape(lambda: backbone.layers.empty_caches(1, self.length))
        self._cache = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(caches))

    def divides(self, mesh: MeshShape) -> bool:
        """Returns whether a mesh splits every weight evenly, without splitting a head."""
        cuts: list[tuple[int, str | None]] = [(x.mixer.key_heads, "heads") for x in self.layers]
        for weight in self._weights.values():
            cuts += zip(weight.shape, axes_of(weight), strict=True)
        return all(size % shard_count(axis, mesh) == 0 for size, axis in cuts)

    def memory(self, mesh: MeshShape) -> Memory:
        weights = sum(_local_size(w, mesh) * w.dtype.itemsize for w in self._weights.values())
        # Count the result before and after its norm, the residual stream, and the widest layer.
        floats = (2 * self.length + 4 * self.chunk) * self.backbone.config.width
        floats += max(self._working_floats(layer, mesh) for layer in set(self.layers))
        return Memory(weights, self._cache // shard_count("heads", mesh), 4 * floats)

    def tokens_per_second(self, mesh: MeshShape, chip: Chip) -> float:
        """Returns the whole mesh's speed if all work ran at the chip's peak rate or bandwidth."""
        precision, width = self.backbone.precision, self.backbone.config.width
        speed, float_speed = chip.speed(precision), chip.speed(float_type(precision))
        seconds = 0.0
        for path, weight in self._weights.items():
            if path.startswith("layers."):
                size, tokens = _local_size(weight, mesh), float(self.chunk)
                if ".experts." in path:
                    tokens *= mesh["expert"] * self._active_share
                is_matrix = path.endswith(".weight") and len(weight.shape) > 2
                computing = is_matrix * 2 * size * tokens / speed
                seconds += max(computing, size * weight.dtype.itemsize / chip.bandwidth)
        for layer in self.layers:
            mixing = self._mixing_seconds(layer, chip, float_speed) / shard_count("heads", mesh)
            seconds += self.chunk * (mixing + self._sent_bytes(layer, mesh) * width / chip.link)
        return shard_count("rows", mesh) * self.chunk / seconds

    def _mixing_seconds(self, layer: LayerConfig, chip: Chip, float_speed: float) -> float:
        """Returns the time of attention or the delta rule for an average token of a full row."""
        mixer = layer.mixer
        key, value = mixer.key_size, mixer.value_size
        if isinstance(mixer, AttentionConfig):
            keys = min(self.length / 2, mixer.window or math.inf)
            return 2 * mixer.heads * keys * (key + value) / float_speed
        block = BLOCK_SIZES[self._platform]
        inverting = 2 * (math.log2(block) - 1) * block**2
        products = 3 * key * value + 2 * block * (key + value) + inverting
        return 2 * mixer.heads * products / chip.speed("float32")

    def _sent_bytes(self, layer: LayerConfig, mesh: MeshShape) -> float:
        """Counts two all-reduces and a round trip to the experts, per token and unit of width."""
        sent = 2 * 4 * 2 * (1 - 1 / mesh["tensor"])
        if isinstance(layer.mlp, ExpertsConfig):
            sent += (mesh["expert"] - 1) * (np.dtype(self.backbone.precision).itemsize + 4)
        return sent

    def _working_floats(self, layer: LayerConfig, mesh: MeshShape) -> int:
        mixer, mlp, width = layer.mixer, layer.mlp, self.backbone.config.width
        sizes = mixer.key_size + mixer.value_size
        mixing = 4 * self.chunk * mixer.heads * sizes
        if isinstance(mixer, AttentionConfig) and not mixer.window:  # Its cache is copied.
            itemsize = np.dtype(float_type(self.backbone.precision)).itemsize
            mixing += self.length * mixer.key_heads * sizes * itemsize // 2
        if isinstance(mlp, ExpertsConfig):
            tokens = mesh["expert"] * self.chunk
            feeding = 2 * tokens * width
            if self._platform == "gpu":  # It keeps a row for every choice.
                feeding += tokens * mlp.active * (width + mlp.width)
            else:
                feeding += ROUND_ROWS * (3 * width + 3 * mlp.width)
        else:
            feeding = 3 * self.chunk * mlp.width // shard_count("inner", mesh)
        return max(mixing // shard_count("heads", mesh), feeding)


def _local_size(weight: nnx.Param, mesh: MeshShape) -> int:
    return math.prod(weight.shape) // math.prod(shard_count(axis, mesh) for axis in weight.axes)
