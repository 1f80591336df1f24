"""The paper's head, losses and optimiser in PyTorch, one output at a time."""

import math

import torch
from torch import nn
from torch.nn import functional


class Head(nn.Module):
    def __init__(self, width, dropout=0.0):
        super().__init__()
        self.length_embedding = nn.Parameter(torch.zeros(8, width))
        self.norm, self.drop = nn.LayerNorm(width), nn.Dropout(dropout)
        self.first, self.second = nn.Linear(width, width), nn.Linear(width, width)
        self.logit = nn.Linear(width, 1)

    def forward(self, states, line_count):
        row = torch.bucketize(line_count, torch.tensor([2, 5, 10, 20, 50, 100, 200]))
        x = self.norm(states + self.length_embedding[row])
        x = self.drop(functional.gelu(self.first(x)))
        return self.logit(self.drop(functional.gelu(self.second(x))))[..., 0]


def loss(name, logits, keep, keep_rate=None, mean_size=None):
    p, target = logits.sigmoid(), keep.to(logits.dtype)
    entropy = functional.binary_cross_entropy_with_logits(logits, target, reduction="none")
    focal = (1 - torch.where(keep, p, 1 - p)) ** 2 * entropy
    hits, misses, false_keeps = p[keep].sum(), (1 - p[keep]).sum(), p[~keep].sum()
    match name:
        case "balanced_focal":
            return torch.stack([focal[c].mean() for c in (keep, ~keep) if c.any()]).mean()
        case "focal":
            return (torch.where(keep, 1 - keep_rate, keep_rate) * focal).mean()
        case "bce":
            return entropy.mean()
        case "pooled_bce":
            return entropy.sum() / mean_size
        case "dice":
            return 1 - (2 * hits + 1) / (p.sum() + target.sum() + 1)
        case "tversky":
            return 1 - (hits + 1) / (hits + 0.7 * misses + 0.3 * false_keeps + 1)


def learning_rate(step, steps, settings):
    warmup = int(settings.warmup * steps)
    if step < warmup:
        return settings.learning_rate * step / warmup
    left = (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2
    return settings.learning_rate * left + settings.final_learning_rate * (1 - left)
