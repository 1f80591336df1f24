"""A head's tensors as PyTorch has them: their names and axes."""

from collections.abc import Callable, Mapping

import numpy as np
from flax import nnx

from jax_pruner.errors import PrunerError
from jax_pruner.heads.base import Head
from jax_pruner.heads.manifest import Architecture, Manifest
from jax_pruner.heads.saving import KINDS as HEADS
from jax_pruner.heads.saving import head_from_tensors, new_head, tensors_of, variables_of

from .kinds import KINDS

Tensors = dict[str, np.ndarray]

# Half precision would lose the small spread of a feature whose mean is large.
ALWAYS_FLOAT32 = (
    "mean",
    "deviation",
    "hint_mean",
    "hint_deviation",
    "usual_form",
    "whitening",
    "offsets",
)
_LISTED = 12


def to_torch(head: Head) -> Tensors:
    return {_torch_name(name): _turned(name, x) for name, x in tensors_of(head).items()}


def from_torch(tensors: Mapping[str, np.ndarray], manifest: Manifest) -> Head:
    names = _flax_shapes(manifest.architecture, manifest.reads.width)
    ours = {name: _turned(name, tensors[_torch_name(name)]) for name in names}
    return head_from_tensors(ours, manifest, "the head")


def select(
    stored: Mapping[str, np.ndarray],
    stored_name: Callable[[str], str],
    architecture: Architecture,
    source: str,
) -> tuple[Tensors, list[str]]:
    """A head's tensors from among a file's, under PyTorch's names; and the names of the rest.

    Refuses a missing, misshapen or non-finite tensor by the name that it has in the file.
    """
    sizing = stored.get(stored_name(KINDS[architecture.kind].sized_by))
    width = sizing.shape[-1] if sizing is not None and sizing.ndim else 1
    width = width or int(HEADS[architecture.kind].needs_states)
    shapes = {
        _torch_name(name): (*shape[:-2], shape[-1], shape[-2]) if _is_kernel(name) else shape
        for name, shape in _flax_shapes(architecture, width).items()
    }
    wanted = {stored_name(name): name for name in shapes}
    unknown = sorted(stored.keys() - wanted.keys())
    if missing := sorted(wanted.keys() - stored.keys()):
        instead = f"; it has unknown ones: {listed(unknown)}" if unknown else ""
        raise PrunerError(f"{source} lacks tensors: {listed(missing)}{instead}")
    for key, name in wanted.items():
        tensor = stored[key]
        if tensor.shape != shapes[name]:
            raise PrunerError(
                f"{source}: tensor {key} has shape {tensor.shape}, "
                f"but a head of width {width} needs {shapes[name]}"
            )
        if "float" not in tensor.dtype.name:
            raise PrunerError(f"{source}: tensor {key} holds {tensor.dtype}, not floats")
        if not np.isfinite(tensor).all():
            raise PrunerError(f"{source}: tensor {key} holds values that are not finite")
    return {name: stored[key] for key, name in wanted.items()}, unknown


def listed(names: list[str]) -> str:
    """For a one-line message, whatever characters a file's author put in them."""
    shown = [name if name.isprintable() else ascii(name) for name in names[:_LISTED]]
    return ", ".join(shown) + (f" and {len(names) - _LISTED} more" if names[_LISTED:] else "")


def _flax_shapes(architecture: Architecture, width: int) -> dict[str, tuple[int, ...]]:
    head = nnx.eval_shape(lambda: new_head(architecture, width))
    return {name: variable.get_value().shape for name, variable in variables_of(head).items()}


def _torch_name(name: str) -> str:
    if name == "length_embedding":
        return f"{name}.weight"
    return name.replace(".kernel", ".weight").replace(".scale", ".weight")


def _turned(name: str, tensor: np.ndarray) -> np.ndarray:
    """Flax keeps a linear layer as [in, out], and PyTorch as [out, in]."""
    return np.array(tensor.mT if _is_kernel(name) else tensor, order="C")


def _is_kernel(name: str) -> bool:
    return name.endswith(".kernel")
