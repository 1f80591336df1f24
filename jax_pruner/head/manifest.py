"""What a head's folder says about it. No JAX."""

from typing import Any, Literal, Self

import pydantic
from etils import epath

from jax_pruner.errors import PrunerError
from jax_pruner.head.spec import StateSpec
from jax_pruner.settings import Settings, Stored

MANIFEST, WEIGHTS = "head.json", "head.safetensors"
DEFAULT_HEAD = epath.Path(__file__).parent / "default"


class Architecture(Settings):
    """`token` is the paper's head. `line` looks across an output's lines, and has no options."""

    kind: Literal["token", "line"] = "line"
    length_embedding: bool = True
    standardise: bool = True

    @pydantic.model_validator(mode="after")
    def _check_options(self) -> Self:
        if self.kind == "line" and not (self.length_embedding and self.standardise):
            raise ValueError("length_embedding and standardise can be off only with kind: token")
        return self


class Manifest(Stored):
    FORMAT = "jax-pruner head"
    VERSION = 1

    reads: StateSpec
    architecture: Architecture
    training: dict[str, Any] = pydantic.Field(default_factory=dict)  # A record, for people.
    scores: dict[str, float] = pydantic.Field(default_factory=dict)

    @pydantic.model_validator(mode="after")
    def _check_layer_count(self) -> Self:
        if len(self.reads.layers) != 1:
            raise ValueError(f"a head reads one layer, not {list(self.reads.layers)}")
        return self

    @classmethod
    def of_folder(cls, folder: epath.PathLike) -> Self:
        if not (path := epath.Path(folder) / MANIFEST).exists():
            raise PrunerError(f"{folder} is not a head: it has no {MANIFEST}")
        return cls.read(path)
