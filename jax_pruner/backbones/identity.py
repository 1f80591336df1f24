"""What marks a backbone as the same one, even in a copy that is quantised or cut. No JAX."""

import hashlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

_CUT_FROM = "cut_from_layers"
_PER_LAYER = ("layer_types", "mlp_layer_types", "hybrid_layer_pattern", "moe_layer_freq")


def fingerprint(read: Callable[[str], np.ndarray]) -> str:
    """Tells fine-tunes apart by their first norms, which quantising or cutting leaves alone."""
    names = ("layers.0.input_layernorm.weight", "layers.0.post_attention_layernorm.weight")
    values = np.concatenate([read(name) for name in names]).astype("<f4")
    return hashlib.sha256(values.tobytes()).hexdigest()[:16]


def cut_config(config: Mapping[str, Any], depth: int) -> dict[str, Any]:
    """The config.json of a model's first `depth` layers."""
    if depth == config["num_hidden_layers"]:
        return dict(config)
    lists = {key: config[key][:depth] for key in _PER_LAYER if isinstance(config.get(key), list)}
    return {**config, **lists, "num_hidden_layers": depth, _CUT_FROM: original_depth(config)}


def original_depth(config: Mapping[str, Any]) -> Any:
    return config.get(_CUT_FROM, config.get("num_hidden_layers"))
