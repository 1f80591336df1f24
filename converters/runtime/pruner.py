"""Prunes tool outputs with an exported head, on the hidden states that an engine supplies."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from jaxtyping import Float
from torch import Tensor, nn

from jax_pruner.converters.runtime.kinds import ByOutput, build_head, kind_of
from jax_pruner.encoding.encoder import Encoder
from jax_pruner.encoding.hints import line_hints
from jax_pruner.encoding.template import Prompt
from jax_pruner.encoding.windows import Window
from jax_pruner.errors import PrunerError
from jax_pruner.head.scores import probabilities
from jax_pruner.hub import ModelFiles
from jax_pruner.pruning.latest import Latest
from jax_pruner.pruning.policy import Policy, PrunedOutput
from jax_pruner.trajectories import read_trajectory
from jax_pruner.trajectories.model import Trajectory
from jax_pruner.trajectories.rewriting import rewrite_document

# From a window's token ids to one state for each, in any form that `torch.as_tensor` takes.
Engine = Callable[[list[int]], Any]


def load(engine: Engine, backbone: str | None = None) -> "TextPruner":
    """With the head that was exported beside this file."""
    folder = Path(__file__).parent
    config = json.loads((folder / "config.json").read_bytes())
    if (program := folder / "head.pt2").exists():
        head = torch.export.load(program).module()
    else:
        head = build_head(config, safetensors.torch.load_file(folder / "model.safetensors"))
    return TextPruner(head, config["jax_pruner"], engine, backbone)


def hints(messages: Any) -> dict[int, Float[np.ndarray, "N C"]]:
    """A line head's second input, for each non-empty tool output, by its index in the chat."""
    trajectory = read_trajectory(messages)
    wanted = {index for index, output in trajectory.outputs.items() if output.text}
    return line_hints(trajectory.messages, wanted)


class TextPruner:
    """`backbone` is another place to find the model that `manifest` names, for its tokenizer."""

    def __init__(
        self,
        head: nn.Module,
        manifest: Mapping[str, Any],
        engine: Engine,
        backbone: str | None = None,
    ) -> None:
        self.head, self._engine, self._kind = head, engine, kind_of(manifest)
        named, window = manifest["reads"]["backbone"], Window(**manifest["reads"]["window"])
        place = (backbone, None) if backbone else (named["name"], named["revision"])
        self.files, self._width = ModelFiles.open(*place), named["width"]
        ((self._layer, self._normalisation),) = manifest["reads"]["layers"].items()
        self._encoder = replace(Encoder.load(self.files, window), with_hints=self._kind.needs_hints)

    def prune(self, messages: Any, threshold: float = 0.5) -> Any:
        """A copy of a chat in which the tool outputs are shortened."""
        trajectory, policy = read_trajectory(messages), Policy(threshold)
        pruned = self._prune(trajectory, policy.candidates(trajectory), policy)
        texts = {index: output.text for index, output in pruned.items() if not output.kept.all()}
        return rewrite_document(messages, trajectory.changes(texts))

    def prune_output(
        self, text: str, call: Any = None, history: Sequence[Any] = (), threshold: float = 0.5
    ) -> PrunedOutput:
        """Prunes the output of `call` (`{name, arguments}`), which follows the chat in `history`.

        `call` may be left out if `history` ends with the assistant's turn that makes it.
        """
        latest, policy = Latest.read(text, history, call), Policy(threshold)
        pieces = self._prune(latest.trajectory, latest.candidates(policy), policy)
        pruned, count = latest.rewritten(pieces), self._encoder.tokenizer.count
        return PrunedOutput(pruned, latest.kept(pieces), count([text]), count([pruned]))

    def score(self, messages: Any) -> ByOutput:
        """Each tool output's line scores, from 0 to 1, by its index among the messages."""
        trajectory = read_trajectory(messages)
        return self._score(trajectory, trajectory.outputs)

    def _prune(
        self, trajectory: Trajectory, wanted: Collection[int], policy: Policy
    ) -> dict[int, PrunedOutput]:
        return {
            index: policy.apply(trajectory.messages[index].text, scores, self._encoder.tokenizer)
            for index, scores in self._score(trajectory, wanted).items()
        }

    @torch.no_grad()
    def _score(self, trajectory: Trajectory, wanted: Collection[int]) -> ByOutput:
        encoded = self._encoder.encode(trajectory.messages, wanted)
        logits = self._kind.line_logits(self.head, encoded, map(self._states, encoded.segments))
        return {index: probabilities(values) for index, values in logits.items()}

    def _states(self, segment: Prompt) -> Float[Tensor, "T D"]:
        states = torch.as_tensor(self._engine(segment.token_ids.tolist()))
        if states.shape != (shape := (len(segment.token_ids), self._width)):
            raise PrunerError(
                f"the engine gave states of shape {tuple(states.shape)}, not {shape}: "
                "is a prefix cache or chunked prefill on?"
            )
        states = states[np.flatnonzero(segment.lines >= 0)]
        # A whole model's last states have the right shape too, and would be scored as nonsense.
        rms = float(states.float().square().mean(-1).max().sqrt())
        if self._normalisation == "rms" and abs(rms - 1) > 0.05:
            raise PrunerError(
                f"the engine gave states of RMS {rms:.3g}, and this head reads layer {self._layer} "
                "at RMS 1: serve a copy made by `jax-pruner convert backbone --head`, "
                "and turn off any normalising of embeddings"
            )
        return states
