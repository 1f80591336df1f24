"""Rewrites a backbone as Orbax checkpoints or as safetensors, one shard at a time."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import safetensors.numpy

from jax_pruner import storage
from jax_pruner.backbones import Backbone, fp8, orbax
from jax_pruner.backbones.checkpoint import INDEX, Checkpoint
from jax_pruner.backbones.identity import cut_config
from jax_pruner.backbones.loading import describe
from jax_pruner.backbones.tensors import check_names, tensor_shapes
from jax_pruner.errors import PrunerError
from jax_pruner.heads.saving import identify
from jax_pruner.hub import ModelFiles
from jax_pruner.progress import progress_bar
from jax_pruner.storage import Place

from .importing import read_head
from .staging import staged

_COMPANIONS = (
    *("tokenizer.json", "tokenizer_config.json", "chat_template.jinja", "special_tokens_map.json"),
    *("vocab.json", "merges.txt", "tokenizer.model", "generation_config.json", "LICENSE"),
)


class Converted(NamedTuple):
    layers: int
    tensors: int
    shards: int
    size: int  # In bytes.


def convert_backbone(
    source: Place,
    out: Place,
    to: str,
    *,
    layer: int | None = None,
    head: Place | None = None,
    revision: str | None = None,
    dequantise: bool = False,
    shard_megabytes: float = 1000,
    overwrite: bool = False,
) -> Converted:
    """Copies every tensor bit for bit, unless `dequantise` widens FP8 weights to bfloat16.

    Cut at `layer`, or at the one that `head` reads, a model ends in a final norm without weights
    of its own, so that any engine's last hidden state is what such a head reads.
    """
    if to not in ("orbax", "safetensors"):
        raise PrunerError(f"a backbone converts to orbax or safetensors, not {to!r}")
    if head is not None and layer is not None:
        raise PrunerError("give --layer or --head, not both")
    with staged(out, source, overwrite) as draft:
        files, layer = _open(os.fspath(source), revision, head, layer)
        outline = describe(files, "float32", layer)
        copy = _Copy(Checkpoint(files), outline, dequantise)
        check_names(files.name, copy.checkpoint.names, outline)
        config = cut_config(files.json("config.json"), outline.depth)
        if dequantise:
            config.pop("quantization_config", None)
        storage.write_json(draft / "config.json", config)
        _copy_companions(files, config, draft)
        shards, size = _write_shards(copy, draft, to, shard_megabytes * 1e6)
        _verify(copy, Checkpoint(ModelFiles.open(draft)))
    return Converted(outline.depth, len(copy.names), shards, size)


def _open(
    source: str, revision: str | None, head: Place | None, layer: int | None
) -> tuple[ModelFiles, int | None]:
    if head is None:
        return ModelFiles.open(source, revision), layer
    reads = read_head(head, source)[1].reads
    files = ModelFiles.open(source, revision or reads.backbone.revision)
    reads.backbone.refuse_mismatch(identify(files, max(reads.layers)))
    return files, max(reads.layers)


@dataclass
class _Copy:
    """The tensors of the result, made when they are asked for."""

    checkpoint: Checkpoint
    outline: Backbone
    dequantise: bool

    def __post_init__(self) -> None:
        self._is_cut = self.outline.depth < self.outline.config.num_layers
        self._shapes = tensor_shapes(self.outline)
        places = self.checkpoint.places
        self.names = sorted(filter(self._is_kept, places), key=lambda name: places[name].shard)

    def read(self, name: str) -> np.ndarray:
        config = self.outline.config
        tensor = self.checkpoint.read(name, self._shapes.get(name))
        if name == "norm.weight" and self._is_cut:
            return np.full_like(tensor, 1 - config.norm.offset)
        if self.dequantise and (tensor.dtype == fp8.DTYPE):
            mixer = None if (layer := _layer_of(name)) is None else config.layers[layer].mixer
            whole = (slice(None),) * tensor.ndim
            values = fp8.read_floats(self.checkpoint, name, tensor.shape, whole, mixer)
            return values.astype(ml_dtypes.bfloat16)
        return tensor

    def _is_kept(self, name: str) -> bool:
        if self.dequantise and name.endswith(fp8.SCALE_SUFFIX):
            return False
        if name.startswith("mtp."):  # It drafts tokens from the last layer, in the original types.
            return not (self._is_cut or self.dequantise)
        return (_layer_of(name) or 0) < self.outline.depth


def _layer_of(name: str) -> int | None:
    return int(name.split(".")[1]) if name.startswith("layers.") else None


def _write_shards(copy: _Copy, folder: Path, to: str, limit: float) -> tuple[int, int]:
    """Writes the shards and their index. Gives how many there are, and their bytes."""
    keys: list[list[str]] = []
    size = 0
    for tensors in _grouped(copy, limit):
        path = folder / f"shard-{len(keys)}"
        if to == "orbax":
            orbax.save_shard(path, tensors)
        else:
            safetensors.numpy.save_file(tensors, path, {"format": "pt"})
            shutil.copymode(folder / "config.json", path)  # The library makes it private.
        keys.append(list(tensors))
        size += sum(tensor.nbytes for tensor in tensors.values())
        tensors.clear()

    weight_map: dict[str, str] = {}
    for number, held in enumerate(keys):
        name = f"model-{number + 1:05}-of-{len(keys):05}.{to}"
        (folder / f"shard-{number}").rename(folder / name)
        weight_map |= dict.fromkeys(held, name)
    if to == "orbax":
        storage.write_json(folder / orbax.INDEX, orbax.Index(weight_map=weight_map).to_json())
    else:
        storage.write_json(
            folder / INDEX, {"metadata": {"total_size": size}, "weight_map": weight_map}
        )
    return len(keys), size


def _grouped(copy: _Copy, limit: float) -> Iterator[dict[str, np.ndarray]]:
    """Shards that outgrow neither `limit` nor the source's own, unless one tensor does."""
    tensors: dict[str, np.ndarray] = {}
    size, origin = 0, None
    with progress_bar("convert", len(copy.names), "tensor") as bar:
        for name in copy.names:
            place, tensor = copy.checkpoint.places[name], copy.read(name)
            if tensors and (place.shard != origin or size + tensor.nbytes > limit):
                yield tensors
                tensors, size = {}, 0
            # Copied, since each mapped tensor holds a file open.
            tensors[place.key] = np.require(tensor, requirements=["C", "W"])
            size, origin = size + tensor.nbytes, place.shard
            del tensor
            bar.update()
        yield tensors


def _verify(copy: _Copy, written: Checkpoint) -> None:
    with progress_bar("check", len(copy.names), "tensor") as bar:
        for name in copy.names:
            expected = copy.read(name)
            found, bits = written.read(name, expected.shape), f"u{expected.itemsize}"
            if found.dtype != expected.dtype or (found.view(bits) != expected.view(bits)).any():
                raise PrunerError(
                    f"nothing was written, as tensor {name} did not read back the same"
                )
            bar.update()


def _copy_companions(files: ModelFiles, config: dict[str, Any], folder: Path) -> None:
    """The tokenizer and the like, and any code that the config names."""
    modules = re.findall(r'"(\w+)\.\w+"', json.dumps(config.get("auto_map")))
    for name in {*_COMPANIONS, *(f"{module}.py" for module in modules)}:
        if path := files.find(name):
            shutil.copyfile(path, folder / name)
