"""Fills a backbone from its checkpoint, refusing anything that does not fit exactly.

A host reads only its own devices' shares of each weight, and sends them in slabs of bounded size.
"""

import functools
import math
from collections import defaultdict
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import Mesh, NamedSharding, Sharding

from jax_pruner.backbones import fp8
from jax_pruner.backbones.checkpoint import Checkpoint, Part
from jax_pruner.backbones.config import BackboneConfig, Precision
from jax_pruner.backbones.families import read_config
from jax_pruner.backbones.kernels import kernel_platform
from jax_pruner.backbones.kernels.numerics import quantise
from jax_pruner.backbones.model import Backbone
from jax_pruner.backbones.placement import check_mesh, choose_mesh
from jax_pruner.backbones.sharding import axes_of, partition
from jax_pruner.backbones.tensors import Source, check_names, sources
from jax_pruner.errors import PrunerError
from jax_pruner.hub import ModelFiles
from jax_pruner.progress import progress_bar

_SLAB_BYTES = 256 * 1024 * 1024  # A slab always holds at least one layer of a parameter.
_READERS = 8


def load_backbone(
    name_or_folder: str | Path,
    precision: Precision = "float32",
    *,
    layer: int | None = None,
    revision: str | None = None,
    mesh: Mesh | None = None,
) -> Backbone:
    """Loads a Hugging Face model up to `layer` (by default, all of it).

    Without a `mesh`, it goes on this host's devices if it fits there, and otherwise on those of
    all hosts. One that cannot fit is refused before any weights are fetched.
    """
    files = ModelFiles.open(name_or_folder, revision)
    outline = describe(files, precision, layer)
    placed = choose_mesh(files.name, outline) if mesh is None else check_mesh(mesh, outline)
    checkpoint = Checkpoint(files)
    check_names(files.name, checkpoint.names, outline)
    config = _as_stored(outline.config, checkpoint)
    if mesh is None and config != outline.config:
        placed = choose_mesh(files.name, Backbone(config, precision, outline.depth))

    platform = kernel_platform(placed.local_devices[0])
    spread = placed if placed.size > 1 else None
    backbone = Backbone(config, precision, outline.depth, spread, platform)
    _fill(backbone, checkpoint, placed)
    return backbone


def describe(files: ModelFiles, precision: Precision, layer: int | None = None) -> Backbone:
    """Builds a backbone without weights, from the config alone."""
    if precision not in get_args(Precision):
        raise PrunerError(f"precision {precision!r} is not one of {', '.join(get_args(Precision))}")
    config = read_config(files.json("config.json"))
    depth = config.num_layers if layer is None else layer
    if not 1 <= depth <= config.num_layers:
        raise PrunerError(
            f"layer {layer} is out of range: {files.name} has 1 to {config.num_layers}"
        )
    return Backbone(config, precision, depth)


def _as_stored(config: BackboneConfig, checkpoint: Checkpoint) -> BackboneConfig:
    """If a checkpoint leaves some experts out of FP8, all of them are widened."""
    names = checkpoint.names
    weights = (name for name in names if ".experts." in name and name.endswith(".weight"))
    used = (name for name in weights if name.startswith("layers."))
    is_fp8 = config.fp8_experts and all(name + fp8.SCALE_SUFFIX in names for name in used)
    return replace(config, fp8_experts=is_fp8)


def _fill(backbone: Backbone, checkpoint: Checkpoint, mesh: Mesh) -> None:
    def sharding(weight: nnx.Param) -> Sharding:
        return NamedSharding(mesh, partition(*axes_of(weight)))

    parameters = sources(backbone)
    bar = progress_bar("load", sum(source.names.size for source in parameters), "tensor")
    with ThreadPoolExecutor(_READERS) as pool, bar:
        for source in parameters:
            targets = [weight for weight in (source.weight, source.scale) if weight is not None]
            shards = _read_shards(checkpoint, source, sharding(source.weight), pool)
            for weight, arrays in zip(targets, zip(*shards, strict=True), strict=True):
                join = jax.make_array_from_single_device_arrays
                whole = join(weight.shape, sharding(weight), arrays) if mesh.size > 1 else arrays[0]
                weight.set_value(whole)
            bar.update(source.names.size)


def _read_shards(
    checkpoint: Checkpoint, source: Source, sharding: Sharding, pool: Executor
) -> list[list[jax.Array]]:
    """Reads each local device's share of a weight, and of its scale if it has one."""
    shape = source.weight.shape
    holders = defaultdict(list)  # A share that several devices hold is read once.
    for device, index in sharding.addressable_devices_indices_map(shape).items():
        bounds = tuple(part.indices(size) for part, size in zip(index or (), shape, strict=True))
        holders[bounds].append(device)

    shards: dict[Any, list[jax.Array]] = {}
    for bounds, devices in holders.items():
        index = tuple(slice(*bound) for bound in bounds)
        stacked = source.names.ndim
        names = source.names[index[:stacked]] if stacked else source.names
        part = index[stacked:]
        share = sharding.shard_shape(shape)
        step = max(1, _SLAB_BYTES // (math.prod(share[1:]) * source.weight.dtype.itemsize))
        if not stacked or step >= len(names):
            slab = _read_slab(checkpoint, source, names, part, pool)
            shards |= {device: jax.device_put(slab, device) for device in devices}
            continue
        for start in range(0, len(names), step):
            slab = _read_slab(checkpoint, source, names[start : start + step], part, pool)
            for device in devices:
                if start == 0:
                    like = [((len(names), *x.shape[1:]), x.dtype) for x in slab]
                    shards[device] = [jnp.zeros(*x, device=device) for x in like]
                # Waiting for the last write keeps slabs from queueing up on the host.
                shards[device] = _write(jax.block_until_ready(shards[device]), slab, start)
    return list(shards.values())


@functools.partial(jax.jit, donate_argnums=0)
def _write(stacks: list[jax.Array], slab: list[np.ndarray], start: int) -> list[jax.Array]:
    write = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=start, axis=0)
    return jax.tree.map(write, stacks, slab)


def _read_slab(
    checkpoint: Checkpoint, source: Source, names: np.ndarray, part: Part, pool: Executor
) -> list[np.ndarray]:
    sizes = tuple(bounds.stop - bounds.start for bounds in part)
    slab = [np.empty((*names.shape, *sizes), source.weight.dtype)]
    if source.scale is not None:
        blocks = source.scale.shape[names.ndim : -1]
        slab.append(np.empty((*names.shape, *blocks, sizes[0]), np.float32))

    def fill(at: tuple[int, ...]) -> None:
        values = _read_tensor(checkpoint, source, names[at], part)
        for stack, tensor in zip(slab, values, strict=True):
            stack[at] = tensor

    list(pool.map(fill, np.ndindex(names.shape)))
    return slab


def _read_tensor(checkpoint: Checkpoint, source: Source, name: str, part: Part) -> list[np.ndarray]:
    shape, dtype = source.shape, source.weight.dtype
    if dtype == np.uint8:
        tensor = checkpoint.read(name, shape, part)
        if tensor.dtype != fp8.DTYPE:
            raise PrunerError(f"{checkpoint.name}: {name} has a scale but is {tensor.dtype}")
        return [tensor.view(np.uint8), fp8.row_scales(checkpoint, name, shape).T]
    if dtype != np.int8:
        return [fp8.read_floats(checkpoint, name, shape, part, source.mixer)]
    # A scale spans its whole row even where devices split it, so a mesh changes no rounding.
    rows = fp8.read_floats(checkpoint, name, shape, (part[0], slice(None)), source.mixer)
    rows = rows.astype(np.float32, copy=False)
    values, scale = quantise(rows[:, part[1]], np.abs(rows).max(axis=-1, keepdims=True))
    return [values, scale[:, 0]]
