"""Frozen language models that only prefill.

Dimension letters, in signatures and einsums alike:
B rows, T tokens, S keys, N tokens of all rows, D model width, H query heads, K key heads,
G heads per key head, E key size, V value size, I and O a projection's inputs and outputs,
X experts, A experts active per token, L layers.
"""

from jax_pruner.backbones.config import BackboneConfig, Precision
from jax_pruner.backbones.families import read_config
from jax_pruner.backbones.loading import load_backbone
from jax_pruner.backbones.model import Backbone, Past

__all__ = ["Backbone", "BackboneConfig", "Past", "Precision", "load_backbone", "read_config"]
