"""Prunes tool outputs with an exported head, on the hidden states that an engine supplies."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from jax_pruner.encoding.encoder import Encoder
from jax_pruner.encoding.windows import Window
from jax_pruner.errors import PrunerError
from jax_pruner.hub import ModelFiles
from jax_pruner.policy.newest import NewestOutput
from jax_pruner.policy.policy import Policy
from jax_pruner.policy.results import PrunedOutput
from jax_pruner.scoring.pruner import BasePruner
from jax_pruner.scoring.scorer import EngineStates, LineScores, LinesOnly, NoStates, Scorer
from jax_pruner.trajectories import read_trajectory

from .kinds import build_head, kind_of

# From a window's token ids to one state for each, in any form that `torch.as_tensor` takes.
Engine = Callable[[list[int]], Any]


def load_from(folder: Path, engine: Engine, backbone: str | None = None) -> "TextPruner":
    """With the head that was exported to this folder."""
    config = json.loads((folder / "config.json").read_bytes())
    if (program := folder / "head.pt2").exists():
        head = torch.export.load(program).module()
    else:
        head = build_head(config, safetensors.torch.load_file(folder / "model.safetensors"))
    return TextPruner(head, config["jax_pruner"], engine, backbone)


def hints_from(
    folder: Path, messages: Any, hindsight: bool = True
) -> dict[int, Float[np.ndarray, "N C"]]:
    """That head's hints for each non-empty tool output, by its index in the chat."""
    kind = kind_of(json.loads((folder / "config.json").read_bytes())["jax_pruner"])
    trajectory = read_trajectory(messages)
    wanted = {index for index, output in trajectory.outputs.items() if output.text}
    return dict(kind.hints.of(trajectory.messages, wanted, hindsight))


class TextPruner:
    """`backbone` is another place to find the model that `manifest` names, for its tokenizer."""

    def __init__(
        self,
        head: nn.Module,
        manifest: Mapping[str, Any],
        engine: Engine,
        backbone: str | None = None,
    ) -> None:
        self.head, self._engine = head, engine
        named, window = manifest["reads"]["backbone"], Window(**manifest["reads"]["window"])
        place = (backbone, None) if backbone else (named["name"], named["revision"])
        self.files, self._width = ModelFiles.open(*place), named["width"]
        ((self._layer, self._normalisation),) = manifest["reads"]["layers"].items()
        stages, encoder = kind_of(manifest)(head), Encoder.load(self.files, window)
        scorer = Scorer(encoder, EngineStates(self._states, stages), stages)
        scorer = scorer if int(self._layer) else Scorer(LinesOnly(), NoStates(), stages)
        self._pruner = BasePruner(scorer, self.files, encoder)

    def prune(self, messages: Any, threshold: float = 0.5, hindsight: bool = True) -> Any:
        """A copy of a chat in which the tool outputs are shortened."""
        return replace(self._pruner, policy=Policy(threshold, hindsight=hindsight)).prune(messages)

    def prune_output(
        self, text: str, call: Any = None, history: Sequence[Any] = (), threshold: float = 0.5
    ) -> PrunedOutput:
        """Prunes the output of `call` (`{name, arguments}`), which follows the chat in `history`.

        `call` may be left out if `history` ends with the assistant's turn that makes it.
        """
        newest = NewestOutput.read(text, history, call)
        return replace(self._pruner, policy=Policy(threshold)).prune_newest(newest)

    def score(self, messages: Any) -> dict[int, LineScores]:
        """Each tool output's line scores, from 0 to 1, by its index among the messages."""
        ((_, scores),) = self._pruner.score([messages], read_trajectory, lambda t: t.outputs)
        if isinstance(scores, PrunerError):
            raise scores
        return scores

    @torch.no_grad()
    def _states(self, token_ids: Int[np.ndarray, "T"]) -> Float[Tensor, "T D"]:
        states = torch.as_tensor(self._engine(token_ids.tolist()))
        if states.shape != (shape := (len(token_ids), self._width)):
            raise PrunerError(
                f"the engine gave states of shape {tuple(states.shape)}, not {shape}: "
                "is a prefix cache or chunked prefill on?"
            )
        # A whole model's last states have the right shape too, and would be scored as nonsense.
        rms = float(states.float().square().mean(-1).max().sqrt())
        if self._normalisation == "rms" and abs(rms - 1) > 0.05:
            raise PrunerError(
                f"the engine gave states of RMS {rms:.3g}, and this head reads layer {self._layer} "
                "at RMS 1: serve a copy made by `jax-pruner convert backbone --head`, "
                "and turn off any normalising of embeddings"
            )
        return states
