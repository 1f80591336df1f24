"""Tiny random checkpoints of every family, saved by transformers, and its states to match."""

import json

import numpy as np
import safetensors.torch
import torch
import transformers

_COMMON = {
    "vocab_size": 256,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 8192,
}
_EXPERTS = {"moe_intermediate_size": 32, "num_experts_per_tok": 3}
FAMILIES = {
    "llama": {"attention_bias": True, "mlp_bias": True},
    "qwen2": {"use_sliding_window": True, "sliding_window": 150, "max_window_layers": 2},
    "qwen3": {"head_dim": 32, "tie_word_embeddings": True},
    "qwen3_moe": _EXPERTS | {"num_experts": 8, "mlp_only_layers": [1]},
    "qwen3_next": _EXPERTS
    | {
        "num_hidden_layers": 4,
        "layer_types": ["linear_attention", "full_attention", *["linear_attention"] * 2],
        "num_experts": 16,
        "shared_expert_intermediate_size": 48,
        "head_dim": 32,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "linear_key_head_dim": 16,
        "linear_value_head_dim": 24,
    },
    "mimo_v2_flash": _EXPERTS
    | {
        "num_hidden_layers": 4,
        "layer_types": ["full_attention", "sliding_attention"] * 2,
        "num_attention_heads": 8,
        "n_routed_experts": 16,
        "head_dim": 24,
        "v_head_dim": 16,
        "routed_scaling_factor": 1.5,
    },
}


def save_tiny(folder, family, *, seed=0, dtype=torch.float32, shard_size="1GB", **settings):
    """Saves a checkpoint in which no norm, bias or sink is at its neutral value.

    `settings` override the config, in transformers' spelling. Returns the model.
    """
    config = transformers.AutoConfig.for_model(family, **_COMMON | FAMILIES[family] | settings)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    generator = torch.Generator().manual_seed(seed)
    for name, tensor in model.state_dict().items():
        noise = torch.randn(tensor.shape, generator=generator)
        if name.endswith("A_log"):  # From a memory of hundreds of tokens to one of hardly any.
            tensor.copy_(torch.linspace(-6, 2, len(tensor)))
        elif "norm" in name:
            tensor.add_(0.2 * noise)
        elif name.endswith(("sinks", "dt_bias", "embed_tokens.weight")):
            tensor.copy_(noise)
        else:
            tensor.copy_(noise * (0.1 if tensor.ndim == 1 else tensor.shape[-1] ** -0.5))
    model = model.to(dtype).eval()
    model.save_pretrained(folder, max_shard_size=shard_size)
    return model


def hidden_states(model, token_ids):
    """[layers + 1, B, T, D]: entry n follows layer n, and the last has had the final norm."""
    with torch.no_grad():
        output = model.model(torch.as_tensor(token_ids), output_hidden_states=True, use_cache=False)
    return torch.stack(output.hidden_states).float().numpy()


def edit_config(folder, drop=(), **changes):
    path = folder / "config.json"
    config = {key: value for key, value in json.loads(path.read_text()).items() if key not in drop}
    path.write_text(json.dumps(config | changes))


def random_tokens(rows, length, seed=0):
    return np.random.default_rng(seed).integers(_COMMON["vocab_size"], size=(rows, length))


def relative_error(found, expected):
    """That of the worst token."""
    found, expected = np.asarray(found, np.float64), np.asarray(expected, np.float64)
    assert found.shape == expected.shape
    return (np.linalg.norm(found - expected, axis=-1) / np.linalg.norm(expected, axis=-1)).max()


def cosines(found, expected):
    norms = np.linalg.norm(found, axis=-1) * np.linalg.norm(expected, axis=-1)
    return (np.asarray(found) * expected).sum(axis=-1) / norms


def edit_tensors(folder, edit):
    """Calls `edit` on the dictionary of torch tensors in a checkpoint of one file."""
    path = folder / "model.safetensors"
    tensors = {name: x.clone() for name, x in safetensors.torch.load_file(path).items()}
    edit(tensors)
    safetensors.torch.save_file(tensors, path)
