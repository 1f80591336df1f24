"""Narrow random checkpoints like the large backbones for a CPU, and real shapes for a GPU.

The narrow ones have the real expert counts, head sizes, windows and patterns of layers. Their
widths and head counts are a quarter of Qwen3-Coder-Next's and an eighth of MiMo-V2-Flash's.
"""

import json
import math
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import safetensors.numpy

from jax_pruner.backbones import Backbone, read_config
from jax_pruner.backbones.tensors import tensor_shapes

VOCABULARY = 8192
_COMMON = {"vocab_size": VOCABULARY, "hidden_size": 512, "max_position_embeddings": 262_144}
CONFIGS: dict[str, dict[str, Any]] = {
    "qwen3_next": {
        "layer_types": [*["linear_attention"] * 3, "full_attention"],
        "num_attention_heads": 4,
        "num_key_value_heads": 1,
        "head_dim": 256,
        "linear_num_key_heads": 4,
        "linear_num_value_heads": 8,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "linear_conv_kernel_dim": 4,
        "num_experts": 512,
        "num_experts_per_tok": 10,
        "moe_intermediate_size": 128,
        "shared_expert_intermediate_size": 128,
    },
    "mimo_v2_flash": {
        "layer_types": ["full_attention", *["sliding_attention"] * 4, "full_attention"],
        "num_attention_heads": 8,
        "num_key_value_heads": 1,
        "head_dim": 192,
        "v_head_dim": 128,
        "sliding_window": 129,
        "intermediate_size": 2048,
        "n_routed_experts": 256,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 256,
    },
}

_QWEN = {"vocab_size": 151_936, "max_position_embeddings": 40_960, "rope_theta": 1e6}
_NEXT, _MIMO = CONFIGS.values()
# The published widths, for a GPU. The large models keep only a few layers, of every kind.
REAL_CONFIGS: dict[str, dict[str, Any]] = {
    "SmolLM2-135M": {
        "model_type": "llama",
        "vocab_size": 49_152,
        "max_position_embeddings": 8192,
        "num_hidden_layers": 30,
        "hidden_size": 576,
        "intermediate_size": 1536,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
    },
    "Qwen3-0.6B": {
        **_QWEN,
        "model_type": "qwen3",
        "num_hidden_layers": 28,
        "hidden_size": 1024,
        "intermediate_size": 3072,
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
        "head_dim": 128,
    },
    "Qwen3-Coder-30B-A3B": {
        **_QWEN,
        "model_type": "qwen3_moe",
        "num_hidden_layers": 4,
        "hidden_size": 2048,
        "num_attention_heads": 32,
        "num_key_value_heads": 4,
        "head_dim": 128,
        "num_experts": 128,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 768,
        "norm_topk_prob": True,
    },
    "Qwen3-Coder-Next": {
        **_QWEN,
        **_NEXT,
        "model_type": "qwen3_next",
        "num_hidden_layers": 4,
        "hidden_size": 2048,
        "num_attention_heads": 16,
        "num_key_value_heads": 2,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 32,
        "moe_intermediate_size": 512,
        "shared_expert_intermediate_size": 512,
    },
    "MiMo-V2-Flash": {
        **_MIMO,
        "model_type": "mimo_v2_flash",
        "vocab_size": 152_576,
        "max_position_embeddings": 262_144,
        "num_hidden_layers": 3,
        "layer_types": ["full_attention", "sliding_attention", "full_attention"],
        "hidden_size": 4096,
        "intermediate_size": 16_384,
        "num_attention_heads": 64,
        "num_key_value_heads": 4,
        "moe_intermediate_size": 2048,
    },
}


def save_random(folder: Path, family: str, global_layers: bool = True) -> None:
    """Without `global_layers`, layers of the family's other kind take their place."""
    kinds = CONFIGS[family]["layer_types"]
    kinds = kinds if global_layers else [kinds[1]] * len(kinds)
    config = _COMMON | CONFIGS[family]
    config |= {"model_type": family, "layer_types": kinds, "num_hidden_layers": len(kinds)}
    rng = np.random.default_rng(0)
    pool = rng.standard_normal(2**23, np.float32)  # Drawing every weight anew is slow.

    def draw(name: str, shape: tuple[int, ...]) -> np.ndarray:
        noise = pool[rng.integers(len(pool) // 2) :][: math.prod(shape)].reshape(shape)
        if len(shape) == 1:
            return ("norm" in name) + 0.02 * noise
        return noise if "embed_tokens" in name else noise * shape[-1] ** -0.5

    shapes = tensor_shapes(Backbone(read_config(config), "bfloat16", len(kinds)))
    tensors = {f"model.{n}": draw(n, s).astype(ml_dtypes.bfloat16) for n, s in shapes.items()}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
