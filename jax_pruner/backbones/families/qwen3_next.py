"""Qwen3-Next and Qwen3-Coder-Next: gated delta nets between gated attention, and experts."""

from jax_pruner.backbones.config import AttentionConfig, DeltaNetConfig, LayerConfig
from jax_pruner.backbones.families.config_file import Architecture, ConfigFile
from jax_pruner.backbones.families.qwen import sparse_mlps


def read(settings: ConfigFile) -> Architecture:
    settings.allow("use_sliding_window", False)
    mixers: dict[str, AttentionConfig | DeltaNetConfig] = {
        "full_attention": settings.attention(
            usual_size=256, rotated_share=0.25, qk_norm=True, gated=True
        ),
        "linear_attention": DeltaNetConfig(
            heads=settings.size("linear_num_value_heads"),
            key_heads=settings.size("linear_num_key_heads"),
            key_size=settings.size("linear_key_head_dim"),
            value_size=settings.size("linear_value_head_dim"),
            taps=settings.size("linear_conv_kernel_dim"),
        ),
    }
    every = settings.size("full_attention_interval", 4)
    usual = ["linear_attention" if (n + 1) % every else "full_attention" for n in settings.layers]
    kinds = settings.per_layer("layer_types", list(mixers), usual)
    shared_width = settings.size("shared_expert_intermediate_size")
    mlps = sparse_mlps(settings, usually_normalised=True, shared_width=shared_width)
    layers = [LayerConfig(mixers[kind], mlp) for kind, mlp in zip(kinds, mlps, strict=True)]
    return settings.norm(offset=1.0), layers
