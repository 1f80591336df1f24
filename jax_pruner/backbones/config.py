"""A backbone's architecture, in terms that every family shares."""

from dataclasses import dataclass
from typing import Literal

from jax_pruner.backbones.layers.rotary import Rotary

Precision = Literal["float32", "bfloat16", "int8"]


@dataclass(frozen=True)
class NormConfig:
    epsilon: float
    offset: float = 0.0  # Added to the stored weight.


@dataclass(frozen=True)
class AttentionConfig:
    heads: int
    key_heads: int
    key_size: int
    value_size: int
    rotary: Rotary
    window: int | None = None  # How many keys a query sees, its own included.
    sinks: bool = False
    gated: bool = False
    qk_norm: bool = False
    qkv_bias: bool = False
    output_bias: bool = False
    value_scale: float = 1.0


@dataclass(frozen=True)
class DeltaNetConfig:
    heads: int
    key_heads: int
    key_size: int
    value_size: int
    taps: int


@dataclass(frozen=True)
class MLPConfig:
    width: int
    bias: bool = False


@dataclass(frozen=True)
class ExpertsConfig:
    count: int
    active: int
    width: int
    scoring: Literal["softmax", "sigmoid"]
    normalise: bool
    scale: float = 1.0
    shared_width: int | None = None


@dataclass(frozen=True)
class LayerConfig:
    mixer: AttentionConfig | DeltaNetConfig
    mlp: MLPConfig | ExpertsConfig


@dataclass(frozen=True)
class BackboneConfig:
    model_type: str
    vocab_size: int
    width: int
    max_positions: int
    norm: NormConfig
    layers: tuple[LayerConfig, ...]
    fp8_experts: bool = False  # Whether the checkpoint holds every expert in block FP8.

    @property
    def num_layers(self) -> int:
        return len(self.layers)
