"""Builds a backbone from its checkpoint, refusing anything that does not fit exactly."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, get_args

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from jax_pruner.backbones.checkpoint import Checkpoint
from jax_pruner.backbones.config import BackboneConfig, Precision
from jax_pruner.backbones.layers.linear import quantise
from jax_pruner.backbones.model import Backbone
from jax_pruner.errors import PrunerError
from jax_pruner.hub import ModelFiles

_UNUSED = re.compile(r"lm_head\.weight|.*rotary_emb\.inv_freq")


def load_backbone(
    name_or_folder: str | Path,
    precision: Precision = "float32",
    *,
    layer: int | None = None,
    revision: str | None = None,
) -> Backbone:
    """Loads a Hugging Face model up to `layer` (by default, all of it)."""
    if precision not in get_args(Precision):
        raise PrunerError(f"precision {precision!r} is not one of {', '.join(get_args(Precision))}")
    files = ModelFiles.open(name_or_folder, revision)
    config = BackboneConfig.from_hugging_face(files.json("config.json"))
    depth = config.num_layers if layer is None else layer
    if not 1 <= depth <= config.num_layers:
        raise PrunerError(
            f"layer {layer} is out of range: {files.name} has 1 to {config.num_layers}"
        )

    checkpoint = Checkpoint(files)
    graph, abstract = nnx.split(nnx.eval_shape(lambda: Backbone(config, precision, depth)))
    wanted = {path: variable.get_value() for path, variable in nnx.to_flat_state(abstract)}
    _check_names(files.name, checkpoint.names, wanted, config.num_layers, depth)
    weights = dict(_read_weights(checkpoint, wanted, depth))
    nnx.replace_by_pure_dict(abstract, nnx.traversals.unflatten_mapping(weights))
    return nnx.merge(graph, abstract)


def _tensor_names(path: tuple[Any, ...], depth: int) -> list[str]:
    """The checkpoint tensors behind one parameter: one for each layer of a stacked one."""
    if path[-1] == "scale":  # Made by quantising.
        return []
    if path[0] == "layers":
        return [".".join(["layers", str(layer), *path[1:]]) for layer in range(depth)]
    return ["embed_tokens.weight" if path == ("embed_tokens",) else ".".join(path)]


def _check_names(
    model: str, found: Collection[str], paths: Collection[Any], num_layers: int, depth: int
) -> None:
    needed = {name for path in paths for name in _tensor_names(path, depth)}
    known = {name for path in paths for name in _tensor_names(path, num_layers)} | {"norm.weight"}
    missing = needed.difference(found)
    extra = {name for name in found if name not in known and not _UNUSED.fullmatch(name)}
    for problem, names in (("lacks", missing), ("has unexpected", extra)):
        if names:
            more = f" and {len(names) - 3} more" if len(names) > 3 else ""
            raise PrunerError(f"{model} {problem} tensors: {', '.join(sorted(names)[:3])}{more}")


def _read_weights(
    checkpoint: Checkpoint, wanted: dict[Any, jax.ShapeDtypeStruct], depth: int
) -> Iterator[tuple[Any, jax.Array]]:
    for path, like in wanted.items():
        if not (names := _tensor_names(path, depth)):
            continue
        if path[0] == "layers":
            tensor = np.stack([checkpoint.read(name, like.shape[1:]) for name in names])
        else:
            tensor = checkpoint.read(names[0], like.shape)
        if like.dtype == jnp.int8:
            yield from zip((path, (*path[:-1], "scale")), jax.jit(quantise)(tensor), strict=True)
        else:
            yield path, jax.device_put(tensor.astype(like.dtype, copy=False))
