"""Typed access to a config.json, and the keys that families have in common."""

from collections.abc import Collection, Mapping
from typing import Any, NoReturn, TypeVar

from jax_pruner.backbones.config import AttentionConfig, LayerConfig, NormConfig
from jax_pruner.backbones.layers.rotary import Rotary
from jax_pruner.errors import PrunerError

Architecture = tuple[NormConfig, list[LayerConfig]]
Value = TypeVar("Value")

_MAX_LAYERS = 10_000


class ConfigFile:
    """The values in a config.json. A null counts as absent, and every error names its key."""

    def __init__(self, values: Mapping[str, Any], prefix: str = "") -> None:
        if not isinstance(values, Mapping):
            raise PrunerError("config.json is not a JSON object")
        self.values = {key: value for key, value in values.items() if value is not None}
        self.nulls = values.keys() - self.values.keys()
        self._prefix = prefix

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def get(self, key: str, kind: type[Value], default: Value | None = None) -> Value:
        value = self.values.get(key, default)
        if value is None:
            raise PrunerError(f"config.json lacks {self._prefix}{key}")
        if kind is float and type(value) is int:
            value = float(value)
        return value if type(value) is kind else self.refuse(key)

    def size(self, key: str, default: int | None = None) -> int:
        value = self.get(key, int, default)
        return value if value > 0 else self.refuse(key)

    def section(self, key: str) -> "ConfigFile":
        return ConfigFile(self.get(key, dict, {}), f"{self._prefix}{key}.")

    def allow(self, key: str, *values: object, required: bool = False) -> None:
        if (required or key in self) and self.values.get(key) not in values:
            self.refuse(key)

    def refuse(self, key: str) -> NoReturn:
        value = self.values.get(key)
        raise PrunerError(f"config.json: {self._prefix}{key} = {value!r:.80} is not supported")

    @property
    def layers(self) -> range:
        count = self.size("num_hidden_layers")
        return range(count) if count <= _MAX_LAYERS else self.refuse("num_hidden_layers")

    def per_layer(self, key: str, known: Collection[Value], default: list[Value]) -> list[Value]:
        values = self.get(key, list, default)
        if unknown := [value for value in values if value not in known]:
            raise PrunerError(f"config.json: {key} {unknown[0]!r} is not supported")
        if len(values) != len(self.layers):
            raise PrunerError(
                f"config.json: {key} has {len(values)} entries for {len(self.layers)} layers"
            )
        return values

    def rotary(self, size: int, rope: "ConfigFile", theta: float, share: float | None) -> Rotary:
        """`share` is the default share of a head that is rotated. None means always all of it."""
        if share is None:
            self.allow("partial_rotary_factor", 1)
            rope.allow("partial_rotary_factor", 1)
        original = "original_max_position_embeddings"
        rules = {
            "rope_theta": theta,
            "partial_rotary_factor": self.get("partial_rotary_factor", float, share or 1.0),
            original: self.size("max_position_embeddings"),
        } | rope.values
        if original in self:
            rules[original] = self.size(original)
        try:
            return Rotary.from_hugging_face(rules, size)
        except KeyError as error:
            raise PrunerError(f"config.json: the rope settings lack {error}") from error
        except (TypeError, ValueError, ArithmeticError) as error:
            raise PrunerError(f"config.json: the rope settings are not valid: {error}") from error

    def attention(
        self, usual_size: int | None = None, rotated_share: float | None = None, **traits: Any
    ) -> AttentionConfig:
        """Reads either spelling: `rope_parameters`, or `rope_theta` beside `rope_scaling`."""
        heads = self.size("num_attention_heads")
        size = self.size("head_dim", usual_size or self.size("hidden_size") // heads)
        rope = self.section(
            "rope_scaling" if self.values.get("rope_scaling") else "rope_parameters"
        )
        rotary = self.rotary(size, rope, self.get("rope_theta", float, 10_000.0), rotated_share)
        bias = self.get("attention_bias", bool, False)
        traits = {"qkv_bias": bias, "output_bias": bias} | traits
        key_heads = self.size("num_key_value_heads", heads)
        return AttentionConfig(heads, key_heads, size, size, rotary, **traits)

    def norm(self, offset: float = 0.0) -> NormConfig:
        return NormConfig(self.get("rms_norm_eps", float, 1e-6), offset)
