"""Each kind of head in PyTorch: its module, and the way from hidden states to line logits."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from jax_pruner.converters.runtime.line_head import LineHead
from jax_pruner.converters.runtime.token_head import TokenHead
from jax_pruner.encoding.encoder import Encoded
from jax_pruner.encoding.gathering import by_output
from jax_pruner.head.scores import line_ends, logits_by_line, pool_lines

States = Iterator[Float[Tensor, "T D"]]  # Of each segment's marked tokens.
ByOutput = dict[int, Float[np.ndarray, "N"]]


class Kind(NamedTuple):
    module: type[nn.Module]
    line_logits: Callable[[nn.Module, Encoded, States], ByOutput]
    needs_hints: bool


def kind_of(manifest: Mapping[str, Any]) -> Kind:
    return {
        "token": Kind(TokenHead, _by_voting, needs_hints=False),
        "line": Kind(LineHead, _across_lines, needs_hints=True),
    }[manifest["architecture"]["kind"]]


def build_head(config: Mapping[str, Any], state: Mapping[str, Tensor]) -> nn.Module:
    """The module that an export's config describes, with these tensors in their own types."""
    module = kind_of(config["jax_pruner"]).module(**config["head"])
    module.load_state_dict(state, assign=True)
    return module.eval().requires_grad_(False)


def vote(logits: Float[np.ndarray, "T"], lines: Int[np.ndarray, "T"]) -> Float[np.ndarray, "T"]:
    """Gives each token the (n // 2 + 1)-th largest logit among its line's n. `lines` ascend.

    That logit reaches a threshold exactly when more than half of the line's do.
    """
    start, stop = np.searchsorted(lines, lines, "left"), np.searchsorted(lines, lines, "right")
    return logits[np.lexsort((-logits, lines))][(start + stop) // 2]


def _by_voting(head: nn.Module, encoded: Encoded, states: States) -> ByOutput:
    def token_logits() -> Iterator[list[np.ndarray]]:
        for (_, outputs, lines), x in zip(encoded.segments, states, strict=True):
            counts = [encoded.line_counts[output] for output in outputs[lines >= 0].tolist()]
            yield [_run(head, x, counts)]

    return {
        index: logits_by_line(count, lines, logits, vote(logits, lines))
        for index, (count, lines, (logits,), _) in by_output(encoded, token_logits()).items()
    }


def _across_lines(head: nn.Module, encoded: Encoded, states: States) -> ByOutput:
    ends = encoded.at_line_ends()

    def pooled() -> Iterator[list[np.ndarray]]:
        for segment, at_ends, x in zip(encoded.segments, ends.segments, states, strict=True):
            is_last = at_ends.lines[segment.lines >= 0] >= 0
            numbers = np.cumsum(is_last) - is_last
            yield [pool_lines(int(is_last.sum()), numbers, x.float().cpu().numpy())]

    return {
        index: _run(head, x[line_ends(count, lines)], hints)
        for index, (count, lines, (x,), hints) in by_output(ends, pooled()).items()
    }


def _run(head: nn.Module, *inputs: Any) -> np.ndarray:
    device = next(head.parameters()).device
    return head(*(torch.as_tensor(x, device=device) for x in inputs)).cpu().numpy()
