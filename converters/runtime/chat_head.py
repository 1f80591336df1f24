"""jax-pruner's default head in PyTorch: a keep-or-prune logit for each line of one output.

N lines, D backbone width, H head width, C hints, M members, whose weights are stacked.
An export ships this file alone, so it shares no layer with the other heads.
"""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional


class Stacked(nn.Module):
    """A linear layer for each member. Its result is float32, whatever its weights are."""

    def __init__(self, members: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(members, outputs, inputs))
        self.bias = nn.Parameter(torch.zeros(members, outputs))

    def forward(self, x: Float[Tensor, "#M N I"]) -> Float[Tensor, "M N O"]:
        x = x.to(self.weight.dtype).expand(len(self.weight), -1, -1)
        return torch.bmm(x, self.weight.mT).float() + self.bias[:, None]


class Mixer(nn.Module):
    """Shows each line the two that are `distance` away, and its output's mean."""

    def __init__(self, members: int, width: int, distance: int) -> None:
        super().__init__()
        self.distance = distance
        self.near, self.whole = Stacked(members, 3 * width, width), Stacked(members, width, width)

    def forward(self, x: Float[Tensor, "M N H"]) -> Float[Tensor, "M N H"]:
        x, reach = functional.layer_norm(x, x.shape[-1:], eps=1e-5), 2 * self.distance
        padded = functional.pad(x, (0, 0, self.distance, self.distance))
        near = torch.cat([padded[:, :-reach], x, padded[:, reach:]], -1)
        return functional.relu(self.near(near) + self.whole(x.mean(1, keepdim=True)))


class Members(nn.Module):
    def __init__(
        self, members: int, features: int, hints: int, width: int, distances: Sequence[int]
    ) -> None:
        super().__init__()
        self.from_states = Stacked(members, features, width) if features else None
        self.from_hints = Stacked(members, hints, width)
        self.mixers = nn.ModuleList(Mixer(members, width, distance) for distance in distances)
        self.hidden, self.logit = Stacked(members, width, width), Stacked(members, width, 1)

    def forward(
        self, states: Float[Tensor, "N 2*D"], hints: Float[Tensor, "N C"]
    ) -> Float[Tensor, "M N"]:
        x = self.from_hints(hints)
        x = functional.relu(x if self.from_states is None else x + self.from_states(states))
        for mixer in self.mixers:
            x = x + mixer(x)
        x = functional.layer_norm(x, x.shape[-1:], eps=1e-5)
        return self.logit(functional.relu(self.hidden(x)))[..., 0]


class ChatHead(nn.Module):
    """Scores all the lines of one output. With no backbone, `width` is 0."""

    def __init__(
        self,
        width: int,
        hints: int,
        past_hints: int,
        form_hints: int,
        members: int,
        head_width: int,
        distances: Sequence[int],
        doubt: float,
    ) -> None:
        super().__init__()
        self.past_hints, self.form_hints, self.doubt = past_hints, form_hints, doubt
        shapes = {
            **dict.fromkeys(("mean", "deviation"), (2, width)),
            **dict.fromkeys(("hint_mean", "hint_deviation"), (hints,)),
            "usual_form": (form_hints,),
            "whitening": (form_hints, form_hints),
            "offsets": (2,),  # With the past only, and with hindsight.
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.ones(shape))
        self.members = Members(members, 2 * width, hints, head_width, distances)

    def forward(
        self, pooled: Float[Tensor, "N 2 D"], hints: Float[Tensor, "N C"]
    ) -> Float[Tensor, "N"]:
        """`pooled` holds each line's mean state and its last."""
        offsets = torch.where(hints[:, self.past_hints] > 0, self.offsets[1], self.offsets[0])
        states = (pooled.float() - self.mean) / self.deviation
        hints = (hints.float() - self.hint_mean) / self.hint_deviation
        # More is kept of an output whose form is far from those of the training outputs.
        form = hints[:, : self.form_hints].mean(0) - self.usual_form
        doubt = self.doubt * (form @ self.whitening).norm().clamp(min=1).log()
        return self.members(states.flatten(1), hints).mean(0) + offsets + doubt


LineHead = ChatHead  # Programs import the packaged head's module by this name.
