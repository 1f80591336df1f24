"""Chooses a mesh for a backbone on a slice, from the config alone."""

from collections.abc import Iterator
from dataclasses import dataclass

from jax_pruner.backbones.accelerators import GIB, Slice
from jax_pruner.backbones.costs import Costs, Memory, MeshShape
from jax_pruner.backbones.model import Backbone

USUAL_LENGTH = 16_384  # The longest window of the `history` rule.
_USABLE = 0.92  # The rest is left for the runtime, the compiled program and the head.


@dataclass(frozen=True)
class Plan:
    hardware: Slice
    mesh: MeshShape
    spans_hosts: bool  # If False, each host has a mesh of its own.
    length: int
    memory: Memory  # On each chip.
    tokens_per_second: float  # On the whole slice. A roofline: real runs are slower.

    @property
    def usable(self) -> float:
        return _USABLE * self.hardware.chip.memory

    @property
    def fits(self) -> bool:
        return sum(self.memory) <= self.usable

    @property
    def shortfall(self) -> str:
        hardware = self.hardware
        return (
            f"it needs {sum(self.memory) / GIB:,.1f} GiB on each of {hardware.chips} x "
            f"{hardware.chip.name}, which can spare {self.usable / GIB:,.1f}"
        )


def plan(backbone: Backbone, hardware: Slice, length: int = USUAL_LENGTH) -> Plan:
    """Returns the fastest mesh that fits, or the one that needs least memory if none does.

    A mesh on one host is always preferred, because hosts then never wait for each other.
    """
    length = min(length, backbone.config.max_positions)
    costs = Costs(backbone, length, hardware.platform)
    plans = []
    for chips in dict.fromkeys((hardware.chips_per_host, hardware.chips)):
        for mesh in filter(costs.divides, _meshes(chips)):
            speed = costs.tokens_per_second(mesh, hardware.chip) * hardware.chips / chips
            spans_hosts = chips > hardware.chips_per_host
            plans.append(Plan(hardware, mesh, spans_hosts, length, costs.memory(mesh), speed))
        if fitting := [option for option in plans if option.fits]:
            # Rounding makes near-equal estimates tie, and the first of them shards least.
            return max(fitting, key=lambda option: float(f"{option.tokens_per_second:.6g}"))
    return min(plans, key=lambda option: sum(option.memory))


def _meshes(chips: int) -> Iterator[MeshShape]:
    for tensor in _divisors(chips):
        for expert in _divisors(chips // tensor):
            yield {"data": chips // tensor // expert, "expert": expert, "tensor": tensor}


def _divisors(number: int) -> list[int]:
    return [divisor for divisor in range(1, number + 1) if number % divisor == 0]
