"""The head of SWE-Pruner Pro (arXiv 2607.18213) in PyTorch: a keep-or-prune logit per token."""

from collections.abc import Sequence

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn import functional


class TokenHead(nn.Module):
    """Takes states of any float type. Up to the first linear layer it works in float32."""

    mean: Tensor | None
    deviation: Tensor | None

    def __init__(self, width: int, length_edges: Sequence[int], standardise: bool) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width) if standardise else None)
        self.register_buffer("deviation", torch.ones(width) if standardise else None)
        self.length_edges = tuple(length_edges)
        self.length_embedding = nn.Embedding(len(length_edges) + 1, width) if length_edges else None
        self.norm = nn.LayerNorm(width, eps=1e-5)
        self.first = nn.Linear(width, width)
        self.second = nn.Linear(width, width)
        self.logit = nn.Linear(width, 1)

    def forward(
        self, states: Float[Tensor, "T D"], line_counts: Int[Tensor, "T"]
    ) -> Float[Tensor, "T"]:
        """`line_counts` holds the number of lines in the whole output that each token is in."""
        x, norm = states.float(), self.norm
        if self.mean is not None and self.deviation is not None:
            x = (x - self.mean) / self.deviation
        if self.length_embedding is not None:
            x = x + self.length_embedding(sum(line_counts > edge for edge in self.length_edges))
        weight, bias = norm.weight.float(), norm.bias.float()
        x = functional.layer_norm(x, weight.shape, weight, bias, norm.eps).to(norm.weight.dtype)
        for linear in (self.first, self.second):
            x = functional.gelu(linear(x))
        return self.logit(x)[..., 0].float()
