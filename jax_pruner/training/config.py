"""A run's settings, as in the presets under configs/."""

from typing import Any, Literal, Self

import pydantic
import yaml

from jax_pruner.encoding.windows import Window
from jax_pruner.errors import PrunerError
from jax_pruner.heads.manifest import Architecture, BackboneIdentity, StateSpec
from jax_pruner.settings import Validated
from jax_pruner.storage import to_path

DEFAULT_BACKBONE = "HuggingFaceTB/SmolLM2-135M-Instruct"
LossName = Literal["balanced_focal", "focal", "bce", "dice", "tversky", "pooled_bce"]


class Training(Validated):
    loss: LossName = "pooled_bce"
    epochs: pydantic.PositiveInt = 6
    outputs_per_step: pydantic.PositiveInt = 16  # Over all hosts.
    learning_rate: pydantic.PositiveFloat = 2e-3
    final_learning_rate: pydantic.NonNegativeFloat = 1e-4
    warmup: float = pydantic.Field(default=0.05, ge=0, lt=1)  # A share of all steps.
    weight_decay: pydantic.NonNegativeFloat = 0.1
    beta2: float = pydantic.Field(default=0.999, gt=0, lt=1)
    clip_norm: pydantic.PositiveFloat = 1.0
    dropout: float = pydantic.Field(default=0.1, ge=0, lt=1)
    # Of outputs, whose later turns are hidden, so that a head learns to do without them too.
    past_only_share: float = pydantic.Field(default=0.4, ge=0, le=1)
    seed: int = pydantic.Field(default=0, ge=0, lt=2**31)
    valid_share: float = pydantic.Field(default=0.1, gt=0, lt=1)  # Of tasks, when none are given.
    select_by: Literal["auc", "f1", "last"] = "auc"
    # None: do not calibrate.
    target_recall: float | None = pydantic.Field(default=0.85, gt=0, le=1)


class RunConfig(Validated):
    backbone: str = DEFAULT_BACKBONE
    revision: str | None = None
    # Default: a little over half way up, where the probe peaks for the default backbone.
    layers: list[int] | None = pydantic.Field(default=None, min_length=1)
    # Default: int8 for the default backbone, where its cost is measured; else bfloat16.
    precision: Literal["float32", "bfloat16", "int8"] | None = None
    window: Window = Window()
    head: Architecture = Architecture()
    training: Training = Training()

    @classmethod
    def load(cls, path: str | None, **overrides: Any) -> Self:
        """Reads a YAML file, if one is named. Overrides that are None are ignored."""
        try:
            values = yaml.safe_load(to_path(path).read_bytes()) if path else {}
        except (yaml.YAMLError, RecursionError) as error:
            raise PrunerError(
                f"{path} is not valid YAML: {' '.join(str(error).split())}"
            ) from error
        if values is None:
            raise PrunerError(f"{path} holds no settings")
        values = cls.parse(_lower_keywords(values), path).model_dump(exclude_unset=True)
        for key, value in overrides.items():
            if value is not None and key in Training.model_fields:
                values["training"] = values.get("training", {}) | {key: value}
            elif value is not None:
                values[key] = value
        if overrides.get("backbone"):
            values["revision"] = None  # It belonged to the file's backbone.
        return cls.parse(values, "")

    def state_spec(self, backbone: BackboneIdentity) -> StateSpec:
        layers = sorted(set(self.layers or [round(backbone.num_layers * 0.57)]))
        usual = "int8" if self.backbone == DEFAULT_BACKBONE else "bfloat16"
        values = {
            "backbone": backbone,
            "layers": {layer: backbone.normalisation(layer) for layer in layers},
            "precision": self.precision or usual,
            "window": self.window,
        }
        return StateSpec.parse(values, "")


def _lower_keywords(value: Any, key: object = None) -> Any:
    if isinstance(value, dict):
        return {key: _lower_keywords(inner, key) for key, inner in value.items()}
    return (
        value.lower() if isinstance(value, str) and key not in ("backbone", "revision") else value
    )
