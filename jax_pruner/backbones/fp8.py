"""Block FP8: e4m3 weights, multiplied by one scale for each 128 x 128 block."""

import ml_dtypes
import numpy as np
from jaxtyping import Float

from jax_pruner.backbones.checkpoint import Checkpoint, Part
from jax_pruner.backbones.config import AttentionConfig
from jax_pruner.errors import PrunerError

BLOCK = 128
DTYPE = np.dtype(ml_dtypes.float8_e4m3fn)
SCALE_SUFFIX = "_scale_inv"

_VALUES = np.arange(256, dtype=np.uint8).view(DTYPE).astype(np.float32)


def read_floats(
    checkpoint: Checkpoint, name: str, shape: tuple[int, ...], part: Part, mixer: object = None
) -> np.ndarray:
    """Reads part of a tensor as floats. A weight counts as quantised if it has a scale."""
    tensor = checkpoint.read(name, shape, part)
    if name + SCALE_SUFFIX not in checkpoint.names:
        if tensor.dtype.itemsize == 1:
            raise PrunerError(f"{checkpoint.name} lacks tensor {name}{SCALE_SUFFIX}")
        return tensor
    scales = row_scales(checkpoint, name, shape, mixer)[part[0]]
    values = _VALUES[tensor.view(np.uint8)] if tensor.dtype == DTYPE else tensor
    return values * scales[:, np.arange(shape[1])[part[1]] // BLOCK]


def row_scales(
    checkpoint: Checkpoint, name: str, shape: tuple[int, ...], mixer: object = None
) -> Float[np.ndarray, "O blocks"]:
    """Returns the scales for each row of a weight. `mixer` is its layer's attention config."""
    if len(shape) != 2:
        raise PrunerError(f"{checkpoint.name}: {name} has a scale but is not a matrix")
    module, _, projection = name.removesuffix(".weight").rpartition(".")
    if isinstance(mixer, AttentionConfig) and projection in ("k_proj", "v_proj"):
        shared = _shared_scales(checkpoint, module, mixer, _blocks(shape[1]))
        if shared is not None:
            own = np.split(shared, [mixer.key_size], axis=1)[projection == "v_proj"]
            return own.reshape(shape[0], -1)
    scales = checkpoint.read(name + SCALE_SUFFIX, (_blocks(shape[0]), _blocks(shape[1])))
    return scales.astype(np.float32)[np.arange(shape[0]) // BLOCK]


def _shared_scales(
    checkpoint: Checkpoint, module: str, config: AttentionConfig, columns: int
) -> Float[np.ndarray, "K E+V blocks"] | None:
    """MiMo's global layers were quantised with each head's key rows and value rows joined.

    One block then covers rows of both, and its scale is stored with the keys' scales. Such a
    layer has 8 rows of key scales where ordinary blocks need 6. Returns None for other layers.
    """
    key_name, value_name = (f"{module}.{x}_proj.weight{SCALE_SUFFIX}" for x in "kv")
    heads, key_blocks = config.key_heads, _blocks(config.key_size)
    if key_name not in checkpoint.names or heads * key_blocks == _blocks(heads * config.key_size):
        return None
    keys = checkpoint.read(key_name)
    if keys.shape != (heads * key_blocks, columns):
        return None
    rows = config.key_size + config.value_size
    values = checkpoint.read(value_name, (heads * (_blocks(rows) - key_blocks), columns))
    joined = np.concatenate([x.reshape(heads, -1, columns) for x in (keys, values)], axis=1)
    return joined.astype(np.float32)[:, np.arange(rows) // BLOCK]


def _blocks(size: int) -> int:
    return -(-size // BLOCK)
