"""Maps each parameter to the checkpoint tensors that fill it.

Modules are named as in the checkpoints, so only the exceptions are listed.
"""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from flax import nnx

from jax_pruner.backbones import fp8
from jax_pruner.backbones.model import Backbone
from jax_pruner.backbones.sharding import weights_of
from jax_pruner.errors import PrunerError

RENAMED = {"embed_tokens": "embed_tokens.weight"}
# The language-model head, the multi-token predictor, and a table that old checkpoints stored.
UNUSED = re.compile(r"lm_head\..*|mtp\..*|.*rotary_emb\.inv_freq")


class Source(NamedTuple):
    """A parameter, and the name of each tensor stacked in it."""

    weight: nnx.Param
    scale: nnx.Param | None  # Filled along with an 8-bit weight.
    names: np.ndarray  # Of shape [], [layers] or [layers, experts].
    mixer: object  # The config of its layers' attention or delta net.

    @property
    def shape(self) -> tuple[int, ...]:
        return self.weight.shape[self.names.ndim :]


def sources(backbone: Backbone) -> list[Source]:
    found = []
    for path, weight in weights_of(backbone).items():
        if not path.startswith("layers."):
            found.append(Source(weight, None, np.array(RENAMED.get(path, path), object), None))
    for kind, numbers in zip(backbone.layers.kinds, backbone.layers.numbers, strict=True):
        parameters = weights_of(kind)
        for path, weight in parameters.items():
            module, _, leaf = path.rpartition(".")
            if leaf == "scale":
                continue
            names = np.array([f"layers.{number}.{path}" for number in numbers], object)
            if ".experts." in path:
                experts = [f".experts.{expert}." for expert in range(weight.shape[1])]
                each = [[name.replace(".experts.", one) for one in experts] for name in names]
                names = np.array(each, object)
            scale = parameters.get(f"{module}.scale") if leaf == "weight" else None
            found.append(Source(weight, scale, names, kind.mixer.config))
    return found


def tensor_shapes(backbone: Backbone) -> dict[str, tuple[int, ...]]:
    """Returns each tensor that a backbone reads, except FP8 scales. Names lack `model.`."""
    return {name: source.shape for source in sources(backbone) for name in source.names.flat}


def check_names(model: str, found: Collection[str], backbone: Backbone) -> None:
    """Layers above the backbone's depth may be absent, but nothing unknown may be present."""
    config = backbone.config
    known = tensor_shapes(Backbone(config, backbone.precision, config.num_layers))
    missing = tensor_shapes(backbone).keys() - found
    extra = {name for name in found if name.removesuffix(fp8.SCALE_SUFFIX) not in known}
    extra = {name for name in extra if not UNUSED.fullmatch(name)}
    for problem, names in (("lacks", missing), ("has unexpected", extra)):
        if names:
            more = f" and {len(names) - 3} more" if len(names) > 3 else ""
            raise PrunerError(f"{model} {problem} tensors: {', '.join(sorted(names)[:3])}{more}")
