"""The one table from logical axes to the mesh, and the collectives that follow from it.

The forward pass runs under `shard_map`, so a layer sees only its device's share of each weight.
Without a mesh, the collectives here return their input.
"""

import math
from collections.abc import Mapping

import jax
from flax import nnx
from jax.sharding import PartitionSpec
from jax.typing import DTypeLike
from jaxtyping import Array

MESH_AXES = ("data", "expert", "tensor")  # The last varies fastest, and so stays within a host.

SHARDING: dict[str, tuple[str, ...]] = {
    # Rows are split along `expert` too. Devices exchange tokens only for the experts.
    "rows": ("data", "expert"),
    "heads": ("tensor",),
    "inner": ("tensor",),  # The hidden width of a dense MLP.
    "embedding": ("tensor",),  # The width of the token table.
    # A device holds whole experts, so no FP8 block is ever cut.
    "experts": ("expert", "tensor"),
}
_EXCHANGE = tuple(axis for axis in SHARDING["experts"] if axis in SHARDING["rows"])

Axes = tuple[str | None, ...]


def parameter(shape: tuple[int, ...], *axes: str | None, dtype: DTypeLike = "float32") -> nnx.Param:
    """Describes a weight, for the loader to fill. `axes` name its last dimensions."""
    return nnx.Param(jax.ShapeDtypeStruct(shape, dtype), axes=axes)


def axes_of(weight: nnx.Param) -> Axes:
    return (None,) * (weight.get_value().ndim - len(weight.axes)) + weight.axes


def partition(*axes: str | None) -> PartitionSpec:
    return PartitionSpec(*(axis and SHARDING[axis] for axis in axes))


def weights_of(module: nnx.Module) -> dict[str, nnx.Param]:
    """Returns the weights by dotted path, in the order of the module's leaves."""
    leaves = jax.tree.leaves_with_path(module, is_leaf=lambda node: isinstance(node, nnx.Param))
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


def shard_count(axis: str | None, mesh_shape: Mapping[str, int]) -> int:
    """Returns the number of parts into which a mesh splits a logical axis."""
    return math.prod(mesh_shape[name] for name in SHARDING[axis]) if axis else 1


def local_size(size: int, axis: str) -> int:
    return size // math.prod(jax.lax.axis_size(name) for name in _sharded_axes(SHARDING[axis]))


def local_index(axis: str) -> Array | int:
    names = _sharded_axes(SHARDING[axis])
    return jax.lax.axis_index(names) if names else 0


def sum_over(x: Array, axis: str | None) -> Array:
    names = _sharded_axes(SHARDING[axis]) if axis else ()
    return jax.lax.psum(x, names) if names else x


def max_over(x: Array, axis: str | None) -> Array:
    names = _sharded_axes(SHARDING[axis]) if axis else ()
    return jax.lax.pmax(x, names) if names else x


def gather_width(x: Array, axis: str) -> Array:
    names = _sharded_axes(SHARDING[axis])
    return jax.lax.all_gather(x, names, axis=x.ndim - 1, tiled=True) if names else x


def share_tokens(x: Array) -> Array:
    """Gathers the tokens of all the devices that together hold one copy of the experts."""
    names = _sharded_axes(_EXCHANGE)
    return jax.lax.all_gather(x, names, tiled=True) if names else x


def return_tokens(x: Array) -> Array:
    """Undoes `share_tokens`, and sums each token's results from all the devices' experts."""
    if names := _sharded_axes(_EXCHANGE):
        x = jax.lax.psum_scatter(x, names, tiled=True)
    others = _sharded_axes(tuple(axis for axis in SHARDING["experts"] if axis not in _EXCHANGE))
    return jax.lax.psum(x, others) if others else x


def _sharded_axes(names: tuple[str, ...]) -> tuple[str, ...]:
    mesh = jax.sharding.get_abstract_mesh()
    return tuple(name for name in names if name in mesh.manual_axes and mesh.shape[name] > 1)
