"""A transformers model with its own code, in a folder that is ready for the Hub."""

import json
from pathlib import Path
from typing import Any

import jinja2

from jax_pruner import storage
from jax_pruner.heads.manifest import Manifest

from .. import layout
from ..bundling import standalone, write_bundle
from . import common, weights

NAME, FILE = "transformers", weights.FILE
_MODULE, _PREFIX = "modeling_jax_pruner", "head."
_SOURCE = "converters.runtime.modeling"
_CLASSES = {
    "model_type": "jax_pruner",
    "architectures": ["PrunerModel"],
    "auto_map": {"AutoConfig": f"{_MODULE}.PrunerConfig", "AutoModel": f"{_MODULE}.PrunerModel"},
}


def write(folder: Path, tensors: layout.Tensors, manifest: Manifest, dtype: str) -> None:
    common.require("transformers", f"--to {NAME}")
    config = _CLASSES | {"dtype": dtype} | common.config_of(manifest)
    state = {_PREFIX + name: x for name, x in common.as_torch(tensors, dtype).items()}
    weights.save(folder / FILE, state, config)
    storage.write_json(folder / common.CONFIG, config)
    write_bundle(folder, _SOURCE, with_entry=False)
    (folder / f"{_MODULE}.py").write_text(standalone(_SOURCE), encoding="utf-8")
    (folder / "README.md").write_text(_card(manifest, folder.name), encoding="utf-8")


def load(folder: Path) -> Any:
    import transformers

    transformers.logging.disable_progress_bar()
    return transformers.AutoModel.from_pretrained(folder, trust_remote_code=True)


def read(path: Path, config: Any) -> common.Contents:
    stored = weights.tensors_inside(path)
    return common.contents_of(NAME, str(path), config, stored, lambda name: _PREFIX + name)


def _card(manifest: Manifest, name: str) -> str:
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True)
    # Users' names stay text: a string in YAML and Python, and a code span in Markdown.
    environment.filters["quoted"] = json.dumps
    environment.filters["code"] = lambda text: "`{}`".format(
        json.dumps(text)[1:-1].replace("`", "'").replace("|", r"\|")
    )
    source = Path(__file__).with_name("model_card.md.jinja").read_text(encoding="utf-8")
    return environment.from_string(source).render(**dict(manifest), name=name)
