"""Llama, and the models that borrow its architecture, such as SmolLM2."""

from jax_pruner.backbones.config import LayerConfig, MLPConfig
from jax_pruner.backbones.families.config_file import Architecture, ConfigFile


def read(settings: ConfigFile) -> Architecture:
    settings.allow("use_sliding_window", False)
    settings.per_layer("layer_types", ["full_attention"], ["full_attention"] * len(settings.layers))
    mlp = MLPConfig(settings.size("intermediate_size"), settings.get("mlp_bias", bool, False))
    return settings.norm(), [LayerConfig(settings.attention(), mlp)] * len(settings.layers)
