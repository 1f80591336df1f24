"""What a head's folder says about it: its design, and the states that it reads. No JAX."""

from pathlib import Path
from typing import Any, Literal, Self

import pydantic

from jax_pruner.backbones import identity
from jax_pruner.encoding.windows import Window
from jax_pruner.errors import PrunerError
from jax_pruner.hub import ModelFiles
from jax_pruner.settings import Stored, Validated
from jax_pruner.storage import Place, to_path

MANIFEST, WEIGHTS = "head.json", "head.safetensors"
PACKAGED_HEADS = {name: Path(__file__).parent / name for name in ("default", "light")}
DEFAULT_HEAD = PACKAGED_HEADS["default"]


Normalisation = Literal["rms", "final_norm", "none"]
Unit = Literal["token", "line"]


class BackboneIdentity(Validated):
    name: str  # On the Hugging Face Hub, or a folder.
    revision: str | None = None
    model_type: str
    width: pydantic.PositiveInt
    num_layers: pydantic.PositiveInt
    # The next two are of its weights, and are empty if those were not at hand.
    fingerprint: str | None = None
    layer_digests: tuple[str, ...] = ()
    quantised: bool = False

    def mismatches(self, other: Self) -> list[str]:
        return identity.mismatches(vars(self), vars(other))

    def refuse_mismatch(self, found: Self) -> None:
        identity.refuse_mismatch(vars(self), vars(found))

    def files(self, copy: str | None = None) -> ModelFiles:
        """`copy` is another place to find it, such as a local folder."""
        return ModelFiles.open(copy) if copy else ModelFiles.open(self.name, self.revision)

    def normalisation(self, layer: int) -> Normalisation:
        """The last layer is read through the model's final norm, any other at unit RMS."""
        return {0: "none", self.num_layers: "final_norm"}.get(layer, "rms")  # type: ignore[return-value]


class StateSpec(Validated):
    """Which hidden states a head reads, or a feature store holds."""

    backbone: BackboneIdentity
    # From 1, ascending. Layer 0 stands for no states at all: the backbone only counts tokens.
    layers: dict[int, Normalisation] = pydantic.Field(min_length=1)
    precision: Literal["float32", "bfloat16", "int8"]
    window: Window

    @pydantic.model_validator(mode="after")
    def _check_layers(self) -> Self:
        if list(self.layers) != sorted(self.layers):
            raise ValueError("layers must ascend")
        for layer, normalisation in self.layers.items():
            if not min(len(self.layers) - 1, 1) <= layer <= self.backbone.num_layers:
                raise ValueError(
                    f"layer {layer} is out of range: "
                    f"{self.backbone.name} has 1 to {self.backbone.num_layers}"
                )
            if normalisation != (rule := self.backbone.normalisation(layer)):
                raise ValueError(f"layer {layer} is normalised by {rule}, not {normalisation}")
        return self

    @property
    def width(self) -> int:
        return self.backbone.width if max(self.layers) else 0

    def mismatches(self, other: Self) -> list[str]:
        """How `other` differs, apart from where its backbone is kept."""
        same_backbone = other.model_copy(update={"backbone": self.backbone})
        return self.backbone.mismatches(other.backbone) or self.differences(same_backbone)


class Architecture(Validated):
    """`token` is the paper's head. The others look across an output's lines, and take hints."""

    kind: Literal["token", "line", "chat"] = "chat"
    length_embedding: bool = True
    standardise: bool = True
    members: pydantic.PositiveInt = pydantic.Field(default=4, le=64)
    width: pydantic.PositiveInt = pydantic.Field(default=64, le=4096)

    @pydantic.model_validator(mode="after")
    def _check_options(self) -> Self:
        if self.kind != "token" and not (self.length_embedding and self.standardise):
            raise ValueError("length_embedding and standardise can be off only with kind: token")
        if self.kind != "chat" and (self.members, self.width) != (4, 64):
            raise ValueError("members and width can be set only with kind: chat")
        return self


class Manifest(Stored):
    FORMAT = "jax-pruner head"
    VERSION = 2

    reads: StateSpec
    architecture: Architecture
    training: dict[str, Any] = pydantic.Field(default_factory=dict)  # A record, for people.
    scores: dict[str, float] = pydantic.Field(default_factory=dict)

    @pydantic.model_validator(mode="after")
    def _check_layer_count(self) -> Self:
        if len(self.reads.layers) != 1:
            raise ValueError(f"a head reads one layer, not {list(self.reads.layers)}")
        return self

    def with_backbone(self, **changes: Any) -> Self:
        backbone = self.reads.backbone.model_copy(update=changes)
        return self.model_copy(
            update={"reads": self.reads.model_copy(update={"backbone": backbone})}
        )

    def for_any_weights(self) -> Self:
        return self.with_backbone(fingerprint=None, layer_digests=())

    @classmethod
    def of_folder(cls, folder: Place) -> Self:
        if not (path := to_path(folder) / MANIFEST).exists():
            raise PrunerError(f"{folder} is not a head: it has no {MANIFEST}")
        return cls.read(path)


def packaged(name: Place) -> Place:
    """`default` and `light` are the heads in the package, unless a head has that path."""
    return name if Path(name, MANIFEST).exists() else PACKAGED_HEADS.get(str(name), name)
