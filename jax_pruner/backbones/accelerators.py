"""Cloud TPU slices by name, with each chip's published figures (docs.cloud.google.com/tpu/docs)."""

import re
from dataclasses import dataclass

from jax_pruner.errors import PrunerError

GIB = 2**30


@dataclass(frozen=True)
class Chip:
    name: str
    device_kind: str  # As JAX reports it.
    memory: float  # Bytes.
    bandwidth: float  # Bytes a second, to memory.
    bfloat16_speed: float  # Operations a second.
    int8_speed: float
    link: float  # Bytes a second that it can send to other chips.
    float32_speed: float = 0.0  # If 0, a float32 product costs six in bfloat16, as on a TPU.

    def speed(self, precision: str) -> float:
        return getattr(self, f"{precision}_speed") or self.bfloat16_speed / 6


@dataclass(frozen=True)
class Slice:
    chip: Chip
    chips: int
    chips_per_host: int
    platform: str = "tpu"

    @property
    def hosts(self) -> int:
        return self.chips // self.chips_per_host


CHIPS = {
    "v5e": Chip("v5e", "TPU v5 lite", 16 * GIB, 819e9, 197e12, 393e12, 200e9),
    "v5p": Chip("v5p", "TPU v5", 95 * GIB, 2765e9, 459e12, 918e12, 600e9),
    "v6e": Chip("v6e", "TPU v6 lite", 32 * GIB, 1638e9, 918e12, 1836e12, 400e9),
}
_NAME = re.compile(r"(v5e|v5litepod|v5p|v6e)-(\d{1,5})")
_FLAT_SIZES = (1, 4, 8, 16, 32, 64, 128, 256)
_LARGEST_V5P = 6144


def slice_named(name: str) -> Slice:
    """Reads a gcloud accelerator type. A v5p's number counts cores, of which a chip has two."""
    match = _NAME.fullmatch(name.strip().lower())
    if not match:
        raise PrunerError(f"accelerator {name!r} is not like v5e-16, v5p-32 or v6e-16")
    chip, count = CHIPS[match[1].replace("litepod", "e")], int(match[2])
    if chip.name == "v5p":
        if count % 8 or not 0 < count <= 2 * _LARGEST_V5P:
            raise PrunerError(f"there is no {name}: v5p comes in multiples of 8, up to 12288")
        return Slice(chip, count // 2, 4)
    if count not in _FLAT_SIZES:
        sizes = ", ".join(map(str, _FLAT_SIZES))
        raise PrunerError(f"there is no {name}: {chip.name} comes in sizes {sizes}")
    return Slice(chip, count, count if count <= 8 else 4)
