"""A head's folder: float32 weights in safetensors, and a manifest written last."""

from collections.abc import Mapping

import jax
import numpy as np
import safetensors.numpy
from flax import nnx

from jax_pruner import storage
from jax_pruner.backbones import read_config
from jax_pruner.backbones.checkpoint import Checkpoint
from jax_pruner.backbones.identity import original_depth
from jax_pruner.errors import PrunerError
from jax_pruner.heads.base import Head
from jax_pruner.heads.chat_head import ChatHead
from jax_pruner.heads.line_head import LineHead
from jax_pruner.heads.manifest import (
    DEFAULT_HEAD,
    MANIFEST,
    WEIGHTS,
    Architecture,
    BackboneIdentity,
    Manifest,
    packaged,
)
from jax_pruner.heads.token_head import TokenHead
from jax_pruner.hub import ModelFiles
from jax_pruner.storage import Place, to_path

KINDS: dict[str, type[TokenHead | LineHead | ChatHead]] = {
    "token": TokenHead,
    "line": LineHead,
    "chat": ChatHead,
}


def new_head(architecture: Architecture, width: int, seed: int = 0) -> Head:
    return KINDS[architecture.kind](width, architecture, nnx.Rngs(seed))


def identify(files: ModelFiles, depth: int | None = None) -> BackboneIdentity:
    """Describes a backbone. With a `depth`, its weights up to that layer are read too.

    A cut copy counts as the model that it was cut from.
    """
    config = read_config(stored := files.json("config.json"))
    checkpoint = None if depth is None else Checkpoint(files)
    return BackboneIdentity(
        name=files.name,
        revision=files.revision,
        model_type=config.model_type,
        width=config.width,
        num_layers=original_depth(stored),
        fingerprint=checkpoint.fingerprint() if checkpoint else None,
        layer_digests=checkpoint.layer_digests(min(depth or 0, config.num_layers))
        if checkpoint
        else (),
        quantised="quantization_config" in stored,
    )


def save_head(folder: Place, head: Head, manifest: Manifest) -> None:
    with storage.staged(to_path(folder) / WEIGHTS) as draft:
        draft.write_bytes(safetensors.numpy.save(tensors_of(head)))
    manifest.write(to_path(folder) / MANIFEST)


def load_head(folder: Place) -> tuple[Head, Manifest]:
    manifest, path = Manifest.of_folder(folder), to_path(folder) / WEIGHTS
    try:
        tensors = safetensors.numpy.load(path.read_bytes())
    except FileNotFoundError as error:
        raise PrunerError(f"{folder} has no {WEIGHTS}") from error
    except safetensors.SafetensorError as error:
        raise PrunerError(f"{path} is damaged: {error}") from error
    return head_from_tensors(tensors, manifest, path), manifest


def open_head(
    source: Place | None, backbone: str | None = None, allow_other_weights: bool = False
) -> tuple[Head, Manifest]:
    """As `load_head`, but also from the Hub and from other formats, such as the paper's."""
    source = DEFAULT_HEAD if source is None else packaged(source)
    if (to_path(source) / MANIFEST).exists():
        head, manifest = load_head(source)
        return head, manifest.for_any_weights() if allow_other_weights else manifest
    from jax_pruner.converters import read_head  # It builds on this module.

    return read_head(source, backbone, allow_other_weights=allow_other_weights)


def tensors_of(head: Head) -> dict[str, np.ndarray]:
    return {name: np.asarray(variable[...]) for name, variable in variables_of(head).items()}


def variables_of(head: Head) -> dict[str, nnx.Variable]:
    flat = nnx.to_flat_state(nnx.state(head))
    return {".".join(map(str, path)): variable for path, variable in flat}


def head_from_tensors(
    tensors: Mapping[str, np.ndarray], manifest: Manifest, source: object
) -> Head:
    """Refuses a missing, extra or misshapen tensor by name."""
    head = nnx.eval_shape(lambda: new_head(manifest.architecture, manifest.reads.width))
    variables = variables_of(head)
    if missing := sorted(variables.keys() - tensors.keys()):
        raise PrunerError(f"{source} lacks tensors: {', '.join(missing)}")
    if extra := sorted(tensors.keys() - variables.keys()):
        raise PrunerError(f"{source} has unexpected tensors: {', '.join(extra)}")
    for name, variable in variables.items():
        if (found := tensors[name].shape) != (wanted := variable.get_value().shape):
            raise PrunerError(f"{source}: tensor {name} has shape {found}, not {wanted}")
        variable.set_value(jax.device_put(tensors[name].astype(np.float32)))
    return head
