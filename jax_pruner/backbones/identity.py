"""What marks a backbone as the same one, even in a copy that is quantised or cut. No JAX."""

import hashlib
from collections.abc import Callable, Container, Mapping
from typing import Any

import numpy as np

from jax_pruner.errors import PrunerError

_CUT_FROM = "cut_from_layers"
_PER_LAYER = ("layer_types", "mlp_layer_types", "hybrid_layer_pattern", "moe_layer_freq")
_PROJECTIONS = (
    *(f"self_attn.{name}_proj" for name in "qkvo"),
    *("linear_attn.in_proj_qkvz", "linear_attn.out_proj"),
    *(
        f"mlp.{owner}{name}_proj"
        for owner in ("", "shared_expert.")
        for name in ("gate", "up", "down")
    ),
)
_SAMPLED_ROWS = 8


def fingerprint(read: Callable[[str], np.ndarray]) -> str:
    """Tells fine-tunes apart by their first norms, which quantising or cutting leaves alone."""
    names = ("layers.0.input_layernorm.weight", "layers.0.post_attention_layernorm.weight")
    values = np.concatenate([read(name) for name in names]).astype("<f4")
    return hashlib.sha256(values.tobytes()).hexdigest()[:16]


def layer_digests(read: Callable[[str], Any], names: Container[str], depth: int) -> tuple[str, ...]:
    """A digest of some rows of each layer's projections, which a merged LoRA changes.

    `read` gives a tensor whose rows NumPy can read. Routed experts are left out.
    """
    digests = []
    for layer in range(depth):
        digest = hashlib.sha256()
        for projection in _PROJECTIONS:
            if (name := f"layers.{layer}.{projection}.weight") in names:
                digest.update(np.asarray(read(name)[:_SAMPLED_ROWS]).astype("<f4").tobytes())
        digests.append(digest.hexdigest()[:8])
    return tuple(digests)


def mismatches(wanted: Mapping[str, Any], found: Mapping[str, Any]) -> list[str]:
    """How two identities differ, apart from where the models are kept.

    Weights are compared as far as both are known. Quantising changes every projection, so those
    are compared only if both models are quantised, or neither is.
    """
    keys = ["model_type", "width", "num_layers"]
    keys += ["fingerprint"] * all(each.get("fingerprint") for each in (wanted, found))
    differences = [f"{k} is {wanted[k]!r}, not {found[k]!r}" for k in keys if wanted[k] != found[k]]
    if differences or wanted.get("quantised") != found.get("quantised"):
        return differences
    pairs = zip(wanted.get("layer_digests", ()), found.get("layer_digests", ()), strict=False)
    changed = [layer for layer, (ours, theirs) in enumerate(pairs, 1) if ours != theirs]
    return [f"layer {layer} has other weights" for layer in changed[:1]]


def refuse_mismatch(wanted: Mapping[str, Any], found: Mapping[str, Any]) -> None:
    if differences := mismatches(wanted, found):
        is_same_shape = not mismatches(wanted, {**found, "fingerprint": None, "layer_digests": ()})
        remedy = "; to use it anyway, pass --allow-other-weights (allow_other_weights=True)"
        raise PrunerError(
            f"{found['name']} is not the backbone that was trained on, {wanted['name']}, "
            f"whose {'; '.join(differences)}{remedy * is_same_shape}"
        )


def cut_config(config: Mapping[str, Any], depth: int) -> dict[str, Any]:
    """The config.json of a model's first `depth` layers."""
    if depth == config["num_hidden_layers"]:
        return dict(config)
    lists = {key: config[key][:depth] for key in _PER_LAYER if isinstance(config.get(key), list)}
    return {**config, **lists, "num_hidden_layers": depth, _CUT_FROM: original_depth(config)}


def original_depth(config: Mapping[str, Any]) -> Any:
    return config.get(_CUT_FROM, config.get("num_hidden_layers"))
