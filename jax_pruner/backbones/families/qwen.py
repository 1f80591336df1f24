"""Qwen2 (biased queries, keys and values), Qwen3 (normed queries and keys) and Qwen3-MoE."""

from dataclasses import replace

from jax_pruner.backbones.config import AttentionConfig, ExpertsConfig, LayerConfig, MLPConfig
from jax_pruner.backbones.families.config_file import Architecture, ConfigFile


def read_qwen2(settings: ConfigFile) -> Architecture:
    return _dense(settings, settings.attention(qkv_bias=True, output_bias=False))


def read_qwen3(settings: ConfigFile) -> Architecture:
    return _dense(settings, settings.attention(usual_size=128, qk_norm=True))


def read_qwen3_moe(settings: ConfigFile) -> Architecture:
    attention = settings.attention(qk_norm=True, window=_window(settings))
    mlps = sparse_mlps(settings, usually_normalised=False)
    return settings.norm(), [LayerConfig(attention, mlp) for mlp in mlps]


def sparse_mlps(
    settings: ConfigFile, usually_normalised: bool, shared_width: int | None = None
) -> list[MLPConfig | ExpertsConfig]:
    """Gives experts to every `decoder_sparse_step`th layer that is not in `mlp_only_layers`."""
    experts = ExpertsConfig(
        count=settings.size("num_experts", settings.values.get("num_local_experts")),
        active=settings.size("num_experts_per_tok"),
        width=settings.size("moe_intermediate_size"),
        scoring="softmax",
        normalise=settings.get("norm_topk_prob", bool, usually_normalised),
        shared_width=shared_width,
    )
    step, dense = settings.size("decoder_sparse_step", 1), settings.get("mlp_only_layers", list, [])
    return [
        MLPConfig(settings.size("intermediate_size")) if n in dense or (n + 1) % step else experts
        for n in settings.layers
    ]


def _dense(settings: ConfigFile, attention: AttentionConfig) -> Architecture:
    mixers = {"full_attention": attention}
    usual = ["full_attention"] * len(settings.layers)
    if window := _window(settings):
        mixers["sliding_attention"] = replace(attention, window=window)
        first = settings.get("max_window_layers", int, 28)
        usual[first:] = ["sliding_attention"] * len(usual[first:])
    kinds = settings.per_layer("layer_types", list(mixers), usual)
    mlp = MLPConfig(settings.size("intermediate_size"))
    return settings.norm(), [LayerConfig(mixers[kind], mlp) for kind in kinds]


def _window(settings: ConfigFile) -> int | None:
    slides = settings.get("use_sliding_window", bool, False)
    return settings.size("sliding_window") if slides else None
