"""The head that looks across an output's lines, in PyTorch: a keep-or-prune logit per line.

N lines, D backbone width, H head width, C hints, M members, whose weights share a first axis.
An export ships this file alone, so it shares no layer with the other heads.
"""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional


class Linear(nn.Module):
    """Only its product is taken in the weights' type."""

    def __init__(self, members: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(members, outputs, inputs))
        self.bias = nn.Parameter(torch.zeros(members, outputs))

    def forward(self, x: Float[Tensor, "#M N I"]) -> Float[Tensor, "M N O"]:
        x = x.to(self.weight.dtype).expand(len(self.weight), -1, -1)
        return torch.bmm(x, self.weight.mT).float() + self.bias[:, None]


class LayerNorm(nn.Module):
    def __init__(self, members: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(members, width))
        self.bias = nn.Parameter(torch.zeros(members, width))

    def forward(self, x: Float[Tensor, "M N H"]) -> Float[Tensor, "M N H"]:
        x = functional.layer_norm(x, x.shape[-1:], eps=1e-5)
        return x * self.weight[:, None] + self.bias[:, None]


class Mixer(nn.Module):
    """Shows each line the two that are `distance` away, and its output's mean and maximum."""

    def __init__(self, members: int, width: int, distance: int) -> None:
        super().__init__()
        self.distance = distance
        self.norm, self.mix = LayerNorm(members, width), Linear(members, 5 * width, width)

    def forward(self, x: Float[Tensor, "M N H"]) -> Float[Tensor, "M N H"]:
        x, reach = self.norm(x), 2 * self.distance
        padded = functional.pad(x, (0, 0, self.distance, self.distance))
        before, after = padded[:, :-reach], padded[:, reach:]
        mean = x.mean(1, keepdim=True).expand_as(x)
        # With one more row, even an output of no lines has a maximum.
        largest = functional.pad(x, (0, 0, 0, 1), value=-torch.inf).amax(1, True).expand_as(x)
        return functional.gelu(self.mix(torch.cat([before, x, after, mean, largest], -1)))


class Members(nn.Module):
    def __init__(
        self, members: int, features: int, hints: int, width: int, distances: Sequence[int]
    ) -> None:
        super().__init__()
        self.from_states = Linear(members, features, width)
        self.from_hints = Linear(members, hints, width)
        self.mixers = nn.ModuleList(Mixer(members, width, distance) for distance in distances)
        self.norm = LayerNorm(members, width)
        self.hidden, self.logit = Linear(members, width, width), Linear(members, width, 1)

    def forward(
        self, states: Float[Tensor, "N 2*D"], hints: Float[Tensor, "N C"]
    ) -> Float[Tensor, "M N"]:
        x = functional.gelu(self.from_states(states) + self.from_hints(hints))
        for mixer in self.mixers:
            x = x + mixer(x)
        return self.logit(functional.gelu(self.hidden(self.norm(x))))[..., 0]


class LineHead(nn.Module):
    """Scores all the lines of one output. Takes inputs of any float type."""

    def __init__(
        self, width: int, hints: int, members: int, head_width: int, distances: Sequence[int]
    ) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(2, width))
        self.register_buffer("deviation", torch.ones(2, width))
        self.register_buffer("hint_mean", torch.zeros(hints))
        self.register_buffer("hint_deviation", torch.ones(hints))
        self.members = Members(members, 2 * width, hints, head_width, distances)

    def forward(
        self, pooled: Float[Tensor, "N 2 D"], hints: Float[Tensor, "N C"]
    ) -> Float[Tensor, "N"]:
        """`pooled` holds each line's mean state and its last."""
        states = (pooled.float() - self.mean) / self.deviation
        hints = (hints.float() - self.hint_mean) / self.hint_deviation
        return self.members(states.flatten(1), hints).mean(0)
