"""Which hidden states a head reads, or a feature store holds."""

from typing import Literal, Self

import pydantic

from jax_pruner.encoding.windows import Window
from jax_pruner.hub import ModelFiles
from jax_pruner.settings import Settings

Normalisation = Literal["rms", "final_norm"]


class BackboneIdentity(Settings):
    name: str  # On the Hugging Face Hub, or a folder.
    revision: str | None = None
    model_type: str
    width: pydantic.PositiveInt
    num_layers: pydantic.PositiveInt
    fingerprint: str | None = None  # Of its weights; None if they were not at hand.

    def mismatches(self, other: Self) -> list[str]:
        """How `other` differs, apart from where it is kept."""
        same = {"name": self.name, "revision": self.revision}
        if not (self.fingerprint and other.fingerprint):
            same["fingerprint"] = self.fingerprint
        return self.differences(other.model_copy(update=same))

    def files(self, copy: str | None = None) -> ModelFiles:
        """`copy` is another place to find it, such as a local folder."""
        return ModelFiles.open(copy) if copy else ModelFiles.open(self.name, self.revision)

    def normalisation(self, layer: int) -> Normalisation:
        """The last layer is read through the model's final norm, any other at unit RMS."""
        return "final_norm" if layer == self.num_layers else "rms"


class StateSpec(Settings):
    backbone: BackboneIdentity
    layers: dict[int, Normalisation] = pydantic.Field(min_length=1)  # From 1, ascending.
    precision: Literal["float32", "bfloat16", "int8"]
    window: Window

    @pydantic.model_validator(mode="after")
    def _check_layers(self) -> Self:
        if list(self.layers) != sorted(self.layers):
            raise ValueError("layers must ascend")
        for layer, normalisation in self.layers.items():
            if not 1 <= layer <= self.backbone.num_layers:
                raise ValueError(
                    f"layer {layer} is out of range: "
                    f"{self.backbone.name} has 1 to {self.backbone.num_layers}"
                )
            if normalisation != (rule := self.backbone.normalisation(layer)):
                raise ValueError(f"layer {layer} is normalised by {rule}, not {normalisation}")
        return self
