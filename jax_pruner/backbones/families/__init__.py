"""Turns a Hugging Face config.json into an architecture, with one short reader per family."""

from collections.abc import Mapping
from typing import Any

from jax_pruner.backbones import fp8
from jax_pruner.backbones.config import AttentionConfig, BackboneConfig, ExpertsConfig
from jax_pruner.backbones.families import llama, mimo, qwen, qwen3_next
from jax_pruner.backbones.families.config_file import ConfigFile
from jax_pruner.errors import PrunerError

# Each model_type has a prefix for its class names in transformers, and a reader.
FAMILIES = {
    "llama": ("Llama", llama.read),
    "qwen2": ("Qwen2", qwen.read_qwen2),
    "qwen3": ("Qwen3", qwen.read_qwen3),
    "qwen3_moe": ("Qwen3Moe", qwen.read_qwen3_moe),
    "qwen3_next": ("Qwen3Next", qwen3_next.read),
    "mimo_v2_flash": ("MiMoV2Flash", mimo.read),
}


def read_config(config: Mapping[str, Any]) -> BackboneConfig:
    """Raises an error that names any setting whose mathematics is not implemented."""
    settings = ConfigFile(config)
    family = settings.get("model_type", str)
    if family not in FAMILIES:
        known = ", ".join(FAMILIES)
        raise PrunerError(f"model_type {family!r} is not supported; these are: {known}")
    prefix, read = FAMILIES[family]
    for name in settings.get("architectures", list, []):
        if not str(name).startswith((f"{prefix}For", f"{prefix}Model")):
            raise PrunerError(f"architecture {name!r} is not supported for model_type {family!r}")
    settings.allow("hidden_act", "silu", "swish")
    settings.allow("is_causal", True)
    settings.allow("rope_interleaved", False)
    settings.allow("per_layer_config", {})

    norm, layers = read(settings)
    width = settings.size("hidden_size")
    experts = [layer.mlp for layer in layers if isinstance(layer.mlp, ExpertsConfig)]
    for layer in layers:
        if layer.mixer.heads % layer.mixer.key_heads:
            raise PrunerError(
                f"config.json: {layer.mixer.heads} heads cannot share "
                f"{layer.mixer.key_heads} key heads evenly"
            )
    if any(mlp.active > mlp.count for mlp in experts):
        raise PrunerError("config.json: num_experts_per_tok is more than the number of experts")
    mixers = [layer.mixer for layer in layers if isinstance(layer.mixer, AttentionConfig)]
    stated = settings.size("max_position_embeddings")
    whole_blocks = all(mlp.width % fp8.BLOCK == width % fp8.BLOCK == 0 for mlp in experts)
    return BackboneConfig(
        model_type=family,
        vocab_size=settings.size("vocab_size"),
        width=width,
        max_positions=max([stated, *(mixer.rotary.stretched_context for mixer in mixers)]),
        norm=norm,
        layers=tuple(layers),
        fp8_experts=_is_fp8(settings) and bool(experts) and whole_blocks,
    )


def _is_fp8(settings: ConfigFile) -> bool:
    if "quantization_config" not in settings:
        return False
    scheme = settings.section("quantization_config")
    scheme.allow("quant_method", "fp8", required=True)
    scheme.allow("weight_block_size", [fp8.BLOCK, fp8.BLOCK], required=True)
    scheme.allow("fmt", "e4m3")
    return True
