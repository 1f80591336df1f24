"""Plain safetensors, with a config and the PyTorch module that they fill."""

import json
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import safetensors

from jax_pruner.errors import PrunerError
from jax_pruner.heads.manifest import Manifest

from .. import layout
from ..bundling import standalone
from . import common

NAME, FILE, MODULE_FILE = "safetensors", "model.safetensors", "head.py"


def write(folder: Path, tensors: layout.Tensors, manifest: Manifest, dtype: str) -> None:
    from ..runtime.kinds import kind_of

    config = common.config_of(manifest)
    save(folder / FILE, common.as_torch(tensors, dtype), config)
    common.write_companions(folder, config)
    module = kind_of(manifest.to_json()).module.__module__.removeprefix("jax_pruner.")
    (folder / MODULE_FILE).write_text(standalone(module), encoding="utf-8")


def load(folder: Path) -> Any:
    from safetensors.torch import load_file

    from ..runtime.kinds import kind_of

    config = json.loads((folder / common.CONFIG).read_bytes())
    name = kind_of(config[common.MANIFEST_KEY]).module.__name__
    module = runpy.run_path(str(folder / MODULE_FILE))[name](**config["head"])
    module.load_state_dict(load_file(folder / FILE), assign=True)
    return module


def read(path: Path, config: Any) -> common.Contents:
    return common.contents_of(NAME, str(path), config, tensors_inside(path))


def save(path: Path, state: dict[str, Any], config: Mapping[str, Any]) -> None:
    from safetensors.torch import save as serialise

    path.write_bytes(serialise(state, {"format": "pt", common.CONFIG: json.dumps(config)}))


def config_inside(path: Path) -> Any:
    with _opened(path) as file:
        text = (file.metadata() or {}).get(common.CONFIG)
    return None if text is None else common.parse_json(text, f"the config in {path}")


def tensors_inside(path: Path) -> layout.Tensors:
    with _opened(path) as file:
        try:
            return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except (AttributeError, TypeError) as error:  # NumPy lacks the type.
            raise PrunerError(f"{path} holds a type of tensor that no head has: {error}") from error


def _opened(path: Path) -> safetensors.safe_open:
    try:
        return safetensors.safe_open(path, framework="numpy")
    except safetensors.SafetensorError as error:
        raise common.damaged(path, error) from error
