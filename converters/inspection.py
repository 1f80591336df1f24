"""Says what a head or a backbone's checkpoint is, and what it needs."""

import math
import os
from pathlib import Path
from typing import Any, get_args

from jax_pruner.backbones import Precision
from jax_pruner.backbones.checkpoint import Checkpoint, has_weights
from jax_pruner.backbones.identity import original_depth
from jax_pruner.backbones.loading import describe
from jax_pruner.backbones.sharding import weights_of
from jax_pruner.backbones.tensors import check_names, tensor_shapes
from jax_pruner.errors import PrunerError
from jax_pruner.hub import ModelFiles
from jax_pruner.storage import Place

from . import sources
from .exporting import formats_for
from .formats.common import Contents
from .kinds import KINDS


def inspect(path: Place) -> dict[str, Any]:
    """Facts that JSON can hold. A damaged file is an error; a backbone is not downloaded."""
    try:
        return _of_head(sources.read_contents(path))
    except sources.NotAHeadError as error:
        place = sources.locate(path)
        if Path(place, "run.json").is_file():
            raise PrunerError(
                f"{path} is a training run that has not finished: run `jax-pruner train` again"
            ) from error
        if Path(place).is_dir() and not Path(place, "config.json").is_file():
            raise
    return _of_backbone(ModelFiles.open(os.fspath(place)))


def _of_head(contents: Contents) -> dict[str, Any]:
    tensors, manifest = contents.tensors, contents.manifest
    facts = {
        "kind": "head",
        "format": contents.format,
        "architecture": contents.architecture.model_dump(),
        "width": (width := contents.width),
        "takes": KINDS[contents.architecture.kind].takes,
        "parameters": sum(tensor.size for tensor in tensors.values()),
        "dtype": max(tensors.values(), key=lambda tensor: tensor.size).dtype.name,
        "unknown_tensors": contents.unknown,
    }
    if manifest is None:
        return facts | {"needs": f"--backbone, naming the model of width {width} it was trained on"}
    reads = manifest.reads
    return facts | {
        "needs": f"layer {max(reads.layers)} of {reads.backbone.name}",
        **reads.model_dump(mode="json"),
        "scores": manifest.scores,
        "exports_to": formats_for(manifest),
    }


def _of_backbone(files: ModelFiles) -> dict[str, Any]:
    outlines = {precision: describe(files, precision) for precision in get_args(Precision)}
    outline, stored = outlines["float32"], files.json("config.json")
    config, shapes = outline.config, tensor_shapes(outline)
    facts: dict[str, Any] = {
        "kind": "backbone",
        "model_type": config.model_type,
        "layers": config.num_layers,
        "cut_from_layers": depth if (depth := original_depth(stored)) != outline.depth else None,
        "width": config.width,
        "context": config.max_positions,
        "parameters": sum(map(math.prod, shapes.values())),
        "quantised": "quantization_config" in stored,
        "needs_bytes": {
            precision: sum(
                math.prod(x.shape) * x.dtype.itemsize for x in weights_of(model).values()
            )
            for precision, model in outlines.items()
        },
    }
    if files.revision:
        return facts | {"revision": files.revision}
    facts["has_tokenizer"] = files.find("tokenizer.json") is not None
    if not has_weights(files):
        return facts | {"format": "a config without weights"}
    checkpoint = Checkpoint(files)
    check_names(files.name, checkpoint.names, outline)
    for name in checkpoint.names:
        checkpoint.check(name, shapes.get(name))
    return facts | {
        "format": checkpoint.format,
        "tensors": len(checkpoint.names),
        "shards": len({place.shard for place in checkpoint.places.values()}),
        "fingerprint": checkpoint.fingerprint(),
    }
