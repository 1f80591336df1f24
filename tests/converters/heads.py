"""Random heads, in our format and as the paper's code saves them."""

import json

import numpy as np
import safetensors.numpy
import torch
from flax import nnx

from jax_pruner.encoding.windows import Window
from jax_pruner.heads.manifest import Architecture, Manifest, StateSpec
from jax_pruner.heads.saving import identify, new_head
from jax_pruner.hub import ModelFiles
from tests import helpers

WIDTH = 32


def save_random_head(folder, backbone, layer, rule, **architecture):
    """No tensor is at its neutral value, or symmetric. Windows are short, so outputs span many."""
    identity, rng = identify(ModelFiles.open(backbone), 3), np.random.default_rng(0)
    window = Window(rule, max_tokens=256, task_tokens=32, call_tokens=32, overlap_tokens=32)
    layers = {layer: identity.normalisation(layer)}
    manifest = Manifest(
        reads=StateSpec(backbone=identity, layers=layers, precision="float32", window=window),
        architecture=Architecture(**{"kind": "token"} | architecture),
        scores={"auc": 0.5},
    )

    def draw(name, shape):
        if name.endswith(("deviation", "scale")):
            return rng.uniform(0.7, 1.4, shape)
        return rng.normal(0, 1.5 * shape[-2] ** -0.5 if name.endswith("kernel") else 0.2, shape)

    outline = nnx.eval_shape(lambda: new_head(manifest.architecture, manifest.reads.width))
    shapes = {
        ".".join(map(str, path)): x.shape for path, x in nnx.to_flat_state(nnx.state(outline))
    }
    tensors = {name: draw(name, shape).astype(np.float32) for name, shape in shapes.items()}
    manifest.write(folder / "head.json")
    safetensors.numpy.save_file(tensors, folder / "head.safetensors")
    return folder


def paper_state(width=WIDTH):
    shapes = {"0": (width,), "1": (width, width), "4": (width, width), "7": (1, width)}
    generator = torch.Generator().manual_seed(0)
    state = {"size_embedding.weight": torch.randn(8, width, generator=generator)}
    for number, shape in shapes.items():
        for leaf, size in (("weight", shape), ("bias", shape[:1])):
            noise = torch.randn(size, generator=generator)
            state[f"compression_head.{number}.{leaf}"] = noise / 4
    return state


def save_paper_head(folder, state=None, **changes):
    """A change to None takes that key out of the config."""
    config = {
        "format": "swe-pruner-pro",
        "compression_head_type": "ffn",
        "dropout": 0.4,
        "hidden_dim": WIDTH,
        "use_size_emb": True,
        "n_size_buckets": 8,
        "lr": 3e-5,
    }
    folder.mkdir(exist_ok=True)
    config = {key: value for key, value in (config | changes).items() if value is not None}
    (folder / "model_config.json").write_text(json.dumps(config))
    torch.save(paper_state() if state is None else state, folder / "best_model.pt")
    return folder


def convert(*arguments):
    result = helpers.run("convert", *arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def refusal(*arguments):
    """The message of a command that must fail in one line."""
    result = helpers.run("convert", *arguments)
    assert result.returncode == 2, result.stdout
    (line,) = result.stderr.splitlines()
    assert line.startswith("error: ")
    return line


def edit_json(path, change):
    values = json.loads(path.read_text())
    change(values)
    path.write_text(json.dumps(values))


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])


def files_in(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
