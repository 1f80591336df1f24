import hypothesis
import pytest
from hypothesis import strategies

from jax_pruner import PrunerError
from jax_pruner.backbones import read_config
from jax_pruner.backbones.config import ExpertsConfig
from jax_pruner.backbones.layers.stack import _passes
from tests.backbones.real import FP8, MIMO_V2_FLASH, QWEN3_CODER_NEXT

LLAMA = {
    "model_type": "llama",
    "vocab_size": 256,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 4096,
}


@pytest.mark.parametrize(
    ("base", "change", "named"),
    [
        (LLAMA, {"model_type": "gemma"}, "gemma"),
        (LLAMA, {"architectures": ["MistralForCausalLM"]}, "MistralForCausalLM"),
        (LLAMA, {"hidden_act": "gelu"}, "hidden_act"),
        (LLAMA, {"hidden_size": None}, "hidden_size"),
        (LLAMA, {"num_attention_heads": "4"}, "num_attention_heads"),
        (LLAMA, {"num_key_value_heads": 3}, "3 key heads"),
        (LLAMA, {"num_hidden_layers": 10**9}, "num_hidden_layers"),
        (LLAMA, {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        (LLAMA, {"rope_scaling": {"rope_type": "longrope"}}, "longrope"),
        (LLAMA, {"rope_scaling": {"type": "yarn", "factor": 4, "mscale": 1}}, "mscale"),
        (LLAMA, {"rope_scaling": {"type": "linear"}}, "factor"),
        (LLAMA, {"layer_types": ["full_attention", "chunked_attention"]}, "chunked_attention"),
        (LLAMA, {"quantization_config": {"quant_method": "awq"}}, "awq"),
        (LLAMA, {"quantization_config": FP8 | {"weight_block_size": None}}, "weight_block_size"),
        (QWEN3_CODER_NEXT, {"layer_types": ["full_attention"]}, "1 entries for 48 layers"),
        (QWEN3_CODER_NEXT, {"num_experts": 8}, "num_experts_per_tok"),
        (MIMO_V2_FLASH, {"n_group": 8}, "n_group"),
        (MIMO_V2_FLASH, {"n_shared_experts": 1}, "n_shared_experts"),
        (MIMO_V2_FLASH, {"scoring_func": "softmax"}, "scoring_func"),
        (MIMO_V2_FLASH, {"layer_types": ["full_attention"] * 48}, "hybrid_layer_pattern"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(base, change, named):
    with pytest.raises(PrunerError, match=named):
        read_config(base | change)


@hypothesis.given(strategies.data())
def test_any_value_is_read_or_refused_but_never_crashes(data):
    base = data.draw(strategies.sampled_from([LLAMA, QWEN3_CODER_NEXT, MIMO_V2_FLASH]))
    key = data.draw(strategies.sampled_from([*base, "rope_parameters", "layer_types"]))
    odd = [None, True, 0, -1, 3, 0.5, "x", [], [[]], {}, {"factor": "x"}, {"type": []}]
    try:
        config = read_config(base | {key: data.draw(strategies.sampled_from(odd))})
    except PrunerError as error:
        assert "\n" not in str(error)
    else:
        assert config.num_layers > 0


def test_the_hubs_names_for_mimo_are_read_and_not_defaulted():
    hub = {
        "num_hidden_layers": 3,
        "hybrid_layer_pattern": [1, 0, 1],
        "moe_layer_freq": [1, 1, 0],
        "layernorm_epsilon": 1e-3,
        "sliding_window_size": 40,
        "rope_theta": 777,
        "swa_rope_theta": 55,
        "partial_rotary_factor": 0.5,
    }
    theirs = {
        "num_hidden_layers": 3,
        "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
        "mlp_layer_types": ["sparse", "sparse", "dense"],
        "rms_norm_eps": 1e-3,
        "sliding_window": 41,
        "rope_parameters": {
            "full_attention": {"rope_theta": 777, "partial_rotary_factor": 0.5},
            "sliding_attention": {"rope_theta": 55, "partial_rotary_factor": 0.5},
        },
    }
    shared = {key: value for key, value in MIMO_V2_FLASH.items() if key not in hub}
    config = read_config(shared | hub)
    assert config == read_config(shared | theirs)
    assert [layer.mixer.window for layer in config.layers] == [41, None, 41]
    assert [isinstance(layer.mlp, ExpertsConfig) for layer in config.layers] == [True, True, False]

    swapped = {
        "swa_num_key_value_heads": 2,
        "swa_head_dim": 64,
        "add_full_attention_sink_bias": True,
    }
    sliding, whole, _ = (layer.mixer for layer in read_config(shared | hub | swapped).layers)
    assert (sliding.key_heads, sliding.key_size, whole.key_heads, whole.sinks) == (2, 64, 4, True)


@pytest.mark.parametrize(
    ("rope", "context"),
    [
        ({"type": "linear", "factor": 4}, 16_384),
        ({"type": "yarn", "factor": 4, "original_max_position_embeddings": 2048}, 8192),
        ({"type": "yarn", "factor": 2, "original_max_position_embeddings": 1024}, 4096),
        ({"type": "dynamic", "factor": 4}, 4096),
    ],
)
def test_scaling_extends_the_context(rope, context):
    assert read_config(LLAMA | {"rope_scaling": rope}).max_positions == context


@hypothesis.given(strategies.lists(strategies.integers(0, 3), min_size=1, max_size=30))
def test_layers_of_any_pattern_run_in_order(pattern):
    numbers = [[n for n, own in enumerate(pattern) if own == kind] for kind in set(pattern)]
    runs = [(kind, run) for one in _passes(numbers) for kind, run in enumerate(one)]
    order = [number for kind, (start, stop) in runs for number in numbers[kind][start:stop]]
    assert order == list(range(len(pattern)))
