"""The head directory of SWE-Pruner Pro's own code, which its SGLang server loads."""

import json
import pickle
import warnings
from pathlib import Path
from typing import Any

from jax_pruner import storage
from jax_pruner.encoding.windows import Window
from jax_pruner.errors import PrunerError
from jax_pruner.heads.manifest import Architecture, BackboneIdentity, Manifest, StateSpec
from jax_pruner.heads.token_head import LENGTH_EDGES

from .. import layout
from . import common

NAME, FILE, CONFIG = "swe-pruner-pro", "best_model.pt", "model_config.json"
MAX_TOKENS = 16_384

_MODULES = {
    "length_embedding": "size_embedding",
    "norm": "compression_head.0",
    "first": "compression_head.1",
    "second": "compression_head.4",
    "logit": "compression_head.7",
}
_FIXED = {"compression_head_type": "ffn", "n_size_buckets": len(LENGTH_EDGES) + 1}


def objections(manifest: Manifest) -> list[str]:
    """Why that server, which checks nothing, would run this head wrongly."""
    if (kind := manifest.architecture.kind) != "token":
        return [f"it is a {kind} head, and the server has only the token head's layers"]
    reads, found = manifest.reads, []
    if (layer := max(reads.layers)) != (last := reads.backbone.num_layers):
        found.append(f"it reads layer {layer}, and the server feeds the last, {last}")
    if manifest.architecture.standardise:
        found.append("it standardises its input, and the server cannot")
    if reads.window.rule != "history":
        found.append(f"it reads {reads.window.rule} windows, and the server feeds the history")
    return found


def write(folder: Path, tensors: layout.Tensors, manifest: Manifest, dtype: str) -> None:
    import torch

    state = common.as_torch(tensors, dtype)
    torch.save({_stored_name(name): tensor for name, tensor in state.items()}, folder / FILE)
    config = {
        "format": NAME,
        **_FIXED,
        "hidden_dim": manifest.reads.backbone.width,
        "dropout": 0.4,  # The server builds the layer, and never turns it on.
        "use_size_emb": manifest.architecture.length_embedding,
        common.MANIFEST_KEY: manifest.to_json(),
    }
    storage.write_json(folder / CONFIG, config)


def load(folder: Path) -> Any:
    """Builds the head as that server does, with nothing of ours, but loads it strictly."""
    import torch
    from torch import nn

    config = json.loads((folder / CONFIG).read_bytes())
    width, layers = config["hidden_dim"], list[nn.Module]()
    for _ in range(2):
        layers += [nn.Linear(width, width), nn.GELU(), nn.Dropout(config["dropout"])]
    model = nn.ModuleDict(
        {"compression_head": nn.Sequential(nn.LayerNorm(width), *layers, nn.Linear(width, 1))}
    )
    if config["use_size_emb"]:
        model["size_embedding"] = nn.Embedding(config["n_size_buckets"], width)
    model.load_state_dict(torch.load(folder / FILE, weights_only=True))
    model.eval()

    def logits(states: torch.Tensor, line_counts: torch.Tensor) -> torch.Tensor:
        if config["use_size_emb"]:
            rows = torch.bucketize(line_counts, line_counts.new_tensor(LENGTH_EDGES))
            states = states + model["size_embedding"](rows)
        return model["compression_head"](states)[..., 0]

    return logits


def read(path: Path, config: Any) -> common.Contents:
    place = path.with_name(CONFIG)
    if not isinstance(config, dict):
        raise PrunerError(f"{place} is not a JSON object")
    sized = config.get("use_size_emb", config.get("use_size_embedding", False))
    if not isinstance(sized, int):
        raise PrunerError(f"{place}: use_size_emb is {sized!r}, not true or false")
    for key, value in _FIXED.items():
        if config.get(key, value) != value and (sized or key != "n_size_buckets"):
            raise PrunerError(f"{place}: {key} is {config[key]!r}, and only {value!r} is supported")
    architecture = Architecture(kind="token", length_embedding=bool(sized), standardise=False)
    tensors, unknown = layout.select(_read_state(path), _stored_name, architecture, str(path))
    if config.get("hidden_dim", width := tensors["norm.weight"].size) != width:
        raise PrunerError(
            f"{place}: hidden_dim is {config['hidden_dim']!r}, but {FILE} has width {width}"
        )
    manifest = None
    if common.MANIFEST_KEY in config:
        manifest = Manifest.from_json(config[common.MANIFEST_KEY], place)
        manifest = manifest.model_copy(update={"architecture": architecture})
    training = {"imported_from": NAME, "settings": config}
    return common.Contents(NAME, str(path), tensors, unknown, architecture, manifest, training)


def state_spec(backbone: BackboneIdentity, context: int) -> StateSpec:
    """What the paper's heads were trained on: the last layer, in bfloat16, after the history."""
    tokens = min(MAX_TOKENS, context)
    window = Window(
        "history",
        max_tokens=tokens,
        task_tokens=min(1024, tokens // 4),
        call_tokens=0,
        overlap_tokens=tokens // 2,
    )
    layers = {backbone.num_layers: backbone.normalisation(backbone.num_layers)}
    return StateSpec(backbone=backbone, layers=layers, precision="bfloat16", window=window)


def _stored_name(name: str) -> str:
    module, _, leaf = name.rpartition(".")
    return f"{_MODULES[module]}.{leaf}"


def _read_state(path: Path) -> layout.Tensors:
    common.require("torch", f"reading {path}")
    import torch

    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            state = torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # A broken pickle can raise nearly anything.
            if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error):
                raise PrunerError(
                    f"{path} holds Python objects besides tensors, and loading those could "
                    "run code: save its state_dict() alone"
                ) from error
            raise common.damaged(path, "PyTorch cannot read it as a file of tensors") from error
    if not isinstance(state, dict):
        raise PrunerError(f"{path} holds a {type(state).__name__}, not a state dict")
    if others := [str(name) for name, value in state.items() if not torch.is_tensor(value)]:
        raise PrunerError(f"{path} is not a flat state dict: no tensor at {layout.listed(others)}")
    return {
        str(name): (x.float() if x.is_floating_point() else x).detach().to_dense().numpy()
        for name, x in state.items()
    }
