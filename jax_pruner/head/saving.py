"""A head's folder: float32 weights in safetensors, and a manifest written last."""

from collections.abc import Mapping

import jax
import numpy as np
import safetensors.numpy
from etils import epath
from flax import nnx

from jax_pruner import storage
from jax_pruner.errors import PrunerError
from jax_pruner.head.line_head import LineHead
from jax_pruner.head.manifest import MANIFEST, WEIGHTS, Architecture, Manifest
from jax_pruner.head.token_head import TokenHead

Head = TokenHead | LineHead


def new_head(architecture: Architecture, width: int, seed: int = 0) -> Head:
    if architecture.kind == "line":
        return LineHead(width, nnx.Rngs(seed))
    return TokenHead(
        width,
        length_embedding=architecture.length_embedding,
        standardise=architecture.standardise,
        rngs=nnx.Rngs(seed),
    )


def save_head(folder: epath.PathLike, head: Head, manifest: Manifest) -> None:
    with storage.staged(epath.Path(folder) / WEIGHTS) as draft:
        draft.write_bytes(safetensors.numpy.save(tensors_of(head)))
    manifest.write(epath.Path(folder) / MANIFEST)


def load_head(folder: epath.PathLike) -> tuple[Head, Manifest]:
    manifest, path = Manifest.of_folder(folder), epath.Path(folder) / WEIGHTS
    try:
        tensors = safetensors.numpy.load(path.read_bytes())
    except FileNotFoundError as error:
        raise PrunerError(f"{folder} has no {WEIGHTS}") from error
    except safetensors.SafetensorError as error:
        raise PrunerError(f"{path} is damaged: {error}") from error
    return head_from_tensors(tensors, manifest, path), manifest


def open_head(source: epath.PathLike, backbone: str | None = None) -> tuple[Head, Manifest]:
    """As `load_head`, but also from the Hub and from other formats, such as the paper's."""
    if (epath.Path(source) / MANIFEST).exists():
        return load_head(source)
    from jax_pruner.converters import read_head  # It builds on this module.

    return read_head(source, backbone)


def tensors_of(head: Head) -> dict[str, np.ndarray]:
    return {name: np.asarray(variable[...]) for name, variable in variables_of(head).items()}


def variables_of(head: Head) -> dict[str, nnx.Variable]:
    flat = nnx.to_flat_state(nnx.state(head))
    return {".".join(map(str, path)): variable for path, variable in flat}


def head_from_tensors(
    tensors: Mapping[str, np.ndarray], manifest: Manifest, source: object
) -> Head:
    """Refuses a missing, extra or misshapen tensor by name."""
    head = nnx.eval_shape(lambda: new_head(manifest.architecture, manifest.reads.backbone.width))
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
