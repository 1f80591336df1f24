"""The `token` head as PyTorch has it: its tensors' names and axes, its module and its inputs."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from flax import nnx
from jaxtyping import Float, Int

from jax_pruner.errors import PrunerError
from jax_pruner.head.manifest import Architecture, Manifest
from jax_pruner.head.saving import head_from_tensors, tensors_of
from jax_pruner.head.token_head import LENGTH_EDGES, TokenHead

Tensors = dict[str, np.ndarray]

MODULE = "jax_pruner.converters.runtime.token_head"
# Half precision would lose the small spread of a feature whose mean is large.
ALWAYS_FLOAT32 = ("mean", "deviation")
_LISTED = 12


def module_arguments(manifest: Manifest) -> dict[str, Any]:
    return {
        "width": manifest.reads.backbone.width,
        "length_edges": list(LENGTH_EDGES) if manifest.architecture.length_embedding else [],
        "standardise": manifest.architecture.standardise,
    }


def to_torch(head: TokenHead) -> Tensors:
    return {_torch_name(name): _turned(name, x) for name, x in tensors_of(head).items()}


def from_torch(tensors: Mapping[str, np.ndarray], manifest: Manifest) -> TokenHead:
    names = _flax_shapes(manifest.architecture, manifest.reads.backbone.width)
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
    norm = stored.get(stored_name("norm.weight"))
    width = norm.size if norm is not None and norm.size else 1
    shapes = {
        _torch_name(name): shape[::-1] if name.endswith(".kernel") else shape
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


def width_of(tensors: Mapping[str, np.ndarray]) -> int:
    return tensors["norm.weight"].size


def sample_inputs(
    tensors: Mapping[str, np.ndarray],
) -> tuple[Float[np.ndarray, "T D"], Int[np.ndarray, "T"]]:
    """States spread as the head's training set was, with line counts on both sides of each edge."""
    counts = np.tile([count for edge in LENGTH_EDGES for count in (edge, edge + 1)], 18)
    noise = np.random.default_rng(0).standard_normal((len(counts), width_of(tensors)), np.float32)
    return noise * tensors.get("deviation", 1) + tensors.get("mean", 0), counts.astype(np.int32)


def listed(names: list[str]) -> str:
    """For a one-line message, whatever characters a file's author put in them."""
    shown = [name if name.isprintable() else ascii(name) for name in names[:_LISTED]]
    return ", ".join(shown) + (f" and {len(names) - _LISTED} more" if names[_LISTED:] else "")


def _flax_shapes(architecture: Architecture, width: int) -> dict[str, tuple[int, ...]]:
    options = {key: getattr(architecture, key) for key in ("length_embedding", "standardise")}
    head = nnx.eval_shape(lambda: TokenHead(width, **options, rngs=nnx.Rngs(0)))
    flat = nnx.to_flat_state(nnx.state(head))
    return {".".join(map(str, path)): variable.get_value().shape for path, variable in flat}


def _torch_name(name: str) -> str:
    if name == "length_embedding":
        return f"{name}.weight"
    return name.replace(".kernel", ".weight").replace(".scale", ".weight")


def _turned(name: str, tensor: np.ndarray) -> np.ndarray:
    """Flax keeps a linear layer as [in, out], and PyTorch as [out, in]."""
    return np.array(tensor.T if name.endswith(".kernel") else tensor, order="C")
