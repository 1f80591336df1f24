"""Frozen language models that only prefill.

Dimension letters, in signatures and einsums alike:
B rows, T tokens, S keys, D model width, H query heads, K key/value heads, G query heads per
key/value head, E head size, I and O a projection's inputs and outputs, L layers read.
"""

from jax_pruner.backbones.config import BackboneConfig, Precision
from jax_pruner.backbones.loading import load_backbone
from jax_pruner.backbones.model import Backbone

__all__ = ["Backbone", "BackboneConfig", "Precision", "load_backbone"]
