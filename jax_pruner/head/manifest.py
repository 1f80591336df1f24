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
    kind: Literal["token"] = "token"
    length_embedding: bool = True
    standardise: bool = True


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
            raise ValueError(f"a token head reads one layer, not {list(self.reads.layers)}")
        return self

    @classmethod
    def of_folder(cls, folder: epath.PathLike) -> Self:
        if not (path := epath.Path(folder) / MANIFEST).exists():
            raise PrunerError(f"{folder} is not a head: it has no {MANIFEST}")
        return cls.read(path)
