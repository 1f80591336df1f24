"""A `torch.export` program, which runs with none of our source."""

import json
import math
import zipfile
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from jax_pruner.errors import PrunerError
from jax_pruner.heads.manifest import Manifest

from .. import layout
from ..kinds import KINDS
from . import common

NAME, FILE = "pt2", "head.pt2"
_WEIGHTS = "data/weights"
_DTYPES = {6: np.float16, 7: np.float32, 13: ml_dtypes.bfloat16}  # The archive's own numbers.


def write(folder: Path, tensors: layout.Tensors, manifest: Manifest, dtype: str) -> None:
    import torch

    from ..runtime.kinds import build_head

    config = common.config_of(manifest)
    module = build_head(config, common.as_torch(tensors, dtype))
    inputs = tuple(map(torch.tensor, KINDS[manifest.architecture.kind].sample_inputs(tensors)))
    rows = {0: torch.export.Dim("rows")}  # Tokens or lines.
    program = torch.export.export(module, inputs, dynamic_shapes=(rows, rows))
    program.example_inputs = None  # They would be pickled into the archive.
    for node in list(program.graph.nodes):
        node.meta.pop("stack_trace", None)  # It holds this machine's paths.
        if node.target is torch.ops.aten._assert_tensor_metadata.default:
            program.graph.erase_node(node)  # It would tie inputs to float32 and to the CPU.
    program.graph_module.recompile()
    torch.export.save(program, folder / FILE, extra_files={common.CONFIG: json.dumps(config)})
    common.write_companions(folder, config)


def load(folder: Path) -> Any:
    import torch

    return torch.export.load(folder / FILE).module()


def read(path: Path, config: Any = None) -> common.Contents:
    """Takes the raw tensors out of the archive, as `torch.export.load` would run its pickles."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = {name.partition("/")[2]: name for name in archive.namelist()}
            if f"extra/{common.CONFIG}" not in members:
                raise PrunerError(f"{path} is not an exported head: it does not say what it reads")
            config = config or json.loads(archive.read(members[f"extra/{common.CONFIG}"]))
            table = json.loads(archive.read(members[f"{_WEIGHTS}/model_weights_config.json"]))
            stored = {
                name: _tensor(archive.read(members[f"{_WEIGHTS}/{entry['path_name']}"]), entry)
                for name, entry in table["config"].items()
            }
    except PrunerError:
        raise
    except KeyError as error:
        raise common.damaged(path, f"it lacks {error}") from error
    except (zipfile.BadZipFile, EOFError, TypeError, ValueError) as error:
        raise common.damaged(path, error) from error
    return common.contents_of(NAME, str(path), config, stored)


def _tensor(data: bytes, entry: dict[str, Any]) -> np.ndarray:
    meta = entry["tensor_meta"]
    if entry["use_pickle"] or meta["dtype"] not in _DTYPES:
        raise ValueError(f"{entry['path_name']} is not a plain tensor of floats")
    shape, strides = ([item["as_int"] for item in meta[key]] for key in ("sizes", "strides"))
    if all(shape) and strides != [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]:
        raise ValueError(f"{entry['path_name']} is not contiguous")
    return np.frombuffer(data, _DTYPES[meta["dtype"]]).reshape(shape)
