"""A backbone's architecture, read strictly from its Hugging Face config.json."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

from jax_pruner.backbones.layers.rotary import Rotary
from jax_pruner.errors import PrunerError

Precision = Literal["float32", "bfloat16", "int8"]

_CLASS_PREFIXES = {"llama": "Llama", "qwen2": "Qwen2", "qwen3": "Qwen3"}
# Settings that would change the mathematics, and the only values that are implemented.
_FIXED = {
    "hidden_act": ("silu", "swish"),
    "rope_interleaved": (False,),
    "use_sliding_window": (False,),
    "quantization_config": (),
}


@dataclass(frozen=True)
class BackboneConfig:
    model_type: str
    vocab_size: int
    width: int
    mlp_width: int
    num_layers: int
    num_heads: int
    num_kv_heads: int
    head_size: int
    max_positions: int
    norm_epsilon: float
    rotary: Rotary
    qkv_bias: bool
    output_bias: bool
    mlp_bias: bool
    qk_norm: bool

    @classmethod
    def from_hugging_face(cls, config: Mapping[str, Any]) -> Self:
        config = {key: value for key, value in config.items() if value is not None}
        try:
            _refuse_unsupported(config)
            family, heads = config["model_type"], config["num_attention_heads"]
            usual_size = 128 if family == "qwen3" else config["hidden_size"] // heads
            head_size = config.get("head_dim", usual_size)
            bias = family != "qwen2" and config.get("attention_bias", False)
            return cls(
                model_type=family,
                vocab_size=config["vocab_size"],
                width=config["hidden_size"],
                mlp_width=config["intermediate_size"],
                num_layers=config["num_hidden_layers"],
                num_heads=heads,
                num_kv_heads=config.get("num_key_value_heads", heads),
                head_size=head_size,
                max_positions=config["max_position_embeddings"],
                norm_epsilon=config.get("rms_norm_eps", 1e-6),
                rotary=Rotary.from_hugging_face(config, head_size),
                qkv_bias=bias or family == "qwen2",
                output_bias=bias,
                mlp_bias=family == "llama" and config.get("mlp_bias", False),
                qk_norm=family == "qwen3",
            )
        except KeyError as error:
            raise PrunerError(f"config.json lacks {error}") from error


def _refuse_unsupported(config: Mapping[str, Any]) -> None:
    family = config["model_type"]
    if family not in _CLASS_PREFIXES:
        known = ", ".join(_CLASS_PREFIXES)
        raise PrunerError(f"model_type {family!r} is not supported; these are: {known}")
    for name in config.get("architectures", ()):
        if not name.startswith(_CLASS_PREFIXES[family]):
            raise PrunerError(f"architecture {name!r} is not supported for model_type {family!r}")
    for key, values in _FIXED.items():
        if key in config and config[key] not in values:
            raise PrunerError(f"config.json: {key} = {config[key]!r} is not supported")
    if others := set(config.get("layer_types", ())) - {"full_attention"}:
        raise PrunerError(f"config.json: layer_types {sorted(others)} are not supported")
