"""MiMo-V2-Flash: sliding attention with sinks between global layers, and sigmoid routing.

The Hub's config and transformers' name most settings differently. Both are read.
"""

from jax_pruner.backbones.config import (
    AttentionConfig,
    ExpertsConfig,
    LayerConfig,
    MLPConfig,
    NormConfig,
)
from jax_pruner.backbones.families.config_file import Architecture, ConfigFile
from jax_pruner.errors import PrunerError


def read(settings: ConfigFile) -> Architecture:
    settings.allow("scoring_func", "sigmoid")
    settings.allow("topk_method", "noaux_tc")
    settings.allow("n_group", 1)
    settings.allow("topk_group", 1)
    settings.allow("n_shared_experts", 0)
    settings.allow("rope_scaling", {})
    mixers = _attention(settings, slides=False), _attention(settings, slides=True)
    experts = ExpertsConfig(
        count=settings.size("n_routed_experts"),
        active=settings.size("num_experts_per_tok"),
        width=settings.size("moe_intermediate_size"),
        scoring="sigmoid",
        normalise=settings.get("norm_topk_prob", bool, True),
        scale=settings.get("routed_scaling_factor", float, 1.0),
    )
    dense = MLPConfig(settings.size("intermediate_size"))
    sliding = _flags(
        settings,
        ("hybrid_layer_pattern", "layer_types"),
        ["full_attention", "sliding_attention"],
        usual=[int(n > 0 and (n + 1) % 6 > 0) for n in settings.layers],
    )
    sparse = _flags(
        settings,
        ("moe_layer_freq", "mlp_layer_types"),
        ["dense", "sparse"],
        usual=[int(n > 0) for n in settings.layers],
    )
    epsilon = settings.get("layernorm_epsilon", float, settings.get("rms_norm_eps", float, 1e-5))
    return NormConfig(epsilon), [
        LayerConfig(mixers[bool(slides)], experts if routes else dense)
        for slides, routes in zip(sliding, sparse, strict=True)
    ]


def _attention(settings: ConfigFile, slides: bool) -> AttentionConfig:
    def size(key: str, growth: int = 1) -> int:
        whole = settings.size(key)
        return settings.size(f"swa_{key}", growth * whole) if slides else whole

    ropes = settings.section("rope_parameters")
    if ropes.values.keys() - {"full_attention", "sliding_attention"}:
        settings.refuse("rope_parameters")
    if slides:
        rope, theta = ropes.section("sliding_attention"), settings.get("swa_rope_theta", float, 1e4)
        sinks = settings.get("add_swa_attention_sink_bias", bool, True)
    else:
        rope, theta = ropes.section("full_attention"), settings.get("rope_theta", float, 5e6)
        sinks = settings.get("add_full_attention_sink_bias", bool, False)
    return AttentionConfig(
        heads=size("num_attention_heads"),
        key_heads=size("num_key_value_heads", growth=2),
        key_size=size("head_dim"),
        value_size=size("v_head_dim"),
        rotary=settings.rotary(size("head_dim"), rope, theta, share=0.334),
        window=_window(settings) if slides else None,
        sinks=sinks,
        qkv_bias=settings.get("attention_bias", bool, False),
        # As in transformers, a null turns the scale off, while leaving it out does not.
        value_scale=settings.get(
            "attention_value_scale",
            float,
            1.0 if "attention_value_scale" in settings.nulls else 0.707,
        ),
    )


def _window(settings: ConfigFile) -> int:
    """The Hub's size omits the query's own key, as it does in SGLang, which the paper used."""
    if "sliding_window_size" in settings:
        return settings.size("sliding_window_size") + 1
    return settings.size("sliding_window", 129)


def _flags(
    settings: ConfigFile, keys: tuple[str, str], names: list[str], usual: list[int]
) -> list[int]:
    """Returns 0 or 1 for each layer, from the Hub's flags or from transformers' names."""
    hub_key, key = keys
    flags = settings.per_layer(hub_key, [0, 1], usual)
    named = settings.per_layer(key, names, [names[int(flag)] for flag in flags])
    found = [names.index(name) for name in named]
    if hub_key in settings and found != flags:
        raise PrunerError(f"config.json: {hub_key} and {key} contradict each other")
    return found
