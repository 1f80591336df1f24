"""The part of test_mesh.py that runs in processes of its own, which have several devices."""

import json
import sys
from pathlib import Path

import jax
import numpy as np

from jax_pruner import cli, load_backbone
from jax_pruner.backbones import placement
from jax_pruner.backbones.checkpoint import Checkpoint
from jax_pruner.backbones.sharding import MESH_AXES


def prefill(folder, *jobs):
    """Each job is the JSON of [checkpoint, precision, mesh shape or null, method]."""
    inputs = np.load(Path(folder) / "inputs.npz")
    ids, segments = inputs["ids"], inputs["segments"]
    for number, (checkpoint, precision, shape, method) in enumerate(map(json.loads, jobs)):
        mesh = shape and placement.make_mesh(
            dict(zip(MESH_AXES, shape, strict=True)), jax.devices()
        )
        backbone = load_backbone(checkpoint, precision, mesh=mesh)
        assert backbone.mesh.size == 8
        if method == "extend":
            first, past = backbone.extend(ids[:, :100])
            states = np.concatenate([first, backbone.extend(ids[:, 100:], past)[0]], axis=1)
        else:
            states = backbone(ids, segments)
        np.save(Path(folder) / f"{number}.npy", states)


def command(host_memory, *arguments):
    """Runs `jax-pruner` on a host with that much memory, then prints the tensors that it read."""
    placement.host_memory = lambda: int(host_memory)
    read, names = Checkpoint.read, set()
    Checkpoint.read = lambda self, name, *rest: names.add(name) or read(self, name, *rest)
    sys.argv = ["jax-pruner", *arguments]
    try:
        cli.main()
    finally:
        print(json.dumps(sorted(names)))


if __name__ == "__main__":
    jax.config.update("jax_disable_most_optimizations", True)
    {"prefill": prefill, "command": command}[sys.argv[1]](*sys.argv[2:])
