"""Each kind of head in PyTorch: its module, and its two stages as a `Scorer` calls them."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from jax_pruner.encoding.template import Prompt
from jax_pruner.heads.features import LineFeatures, pool_lines, voted_logits
from jax_pruner.heads.hints import Hints
from jax_pruner.heads.hints.chat import ChatHints
from jax_pruner.heads.hints.overlaps import OverlapHints

from .chat_head import ChatHead
from .line_head import LineHead
from .token_head import TokenHead


class Stages:
    module: ClassVar[type[nn.Module]]
    hints: ClassVar[type[Hints]] = Hints

    def __init__(self, head: nn.Module) -> None:
        self._head = head

    @torch.no_grad()
    def _run(self, *inputs: Any) -> np.ndarray:
        device = next(self._head.parameters()).device
        return self._head(*(torch.as_tensor(x, device=device) for x in inputs)).cpu().numpy()


class TokenStages(Stages):
    module = TokenHead

    def read_window(self, states: Float[Tensor, "T D"], window: Prompt) -> Float[np.ndarray, "N 2"]:
        marked, lines, ends = _marked_lines(window)
        logits = self._run(states[marked], window.line_counts[marked])
        votes = vote(logits, lines) if np.isfinite(logits).all() else np.full_like(logits, np.nan)
        return np.stack([votes, logits], axis=-1)[ends]

    def decide(self, outputs: Sequence[LineFeatures]) -> list[Float[np.ndarray, "N"]]:
        return [voted_logits(output) for output in outputs]


class LineStages(Stages):
    module: ClassVar[type[nn.Module]] = LineHead
    hints: ClassVar[type[Hints]] = OverlapHints

    def read_window(
        self, states: Float[Tensor, "T D"], window: Prompt
    ) -> Float[np.ndarray, "N 2 D"]:
        marked, lines, ends = _marked_lines(window)
        return pool_lines(int(ends.sum()), lines, states[marked].float().cpu().numpy())

    def decide(self, outputs: Sequence[LineFeatures]) -> list[Float[np.ndarray, "N"]]:
        return [self._run(output.values, output.hints) for output in outputs]


class ChatStages(LineStages):
    module = ChatHead
    hints = ChatHints


def kind_of(manifest: Mapping[str, Any]) -> type[TokenStages | LineStages]:
    kinds: dict[str, type[TokenStages | LineStages]] = {
        "token": TokenStages,
        "line": LineStages,
        "chat": ChatStages,
    }
    return kinds[manifest["architecture"]["kind"]]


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


def _marked_lines(window: Prompt) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The tokens of tool outputs; their lines, counted within the window; and which end one."""
    marked = np.flatnonzero(window.lines >= 0)
    ends = window.line_ends[marked]
    return marked, np.cumsum(ends) - ends, ends
