"""A jax-pruner head as a transformers model, which prunes tool outputs from text."""

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel

from jax_pruner.converters.runtime.backbone import load_backbone
from jax_pruner.converters.runtime.token_head import TokenHead, vote
from jax_pruner.encoding.encoder import Encoder
from jax_pruner.encoding.gathering import by_output
from jax_pruner.encoding.template import Prompt
from jax_pruner.encoding.windows import Window
from jax_pruner.errors import PrunerError
from jax_pruner.head.scores import logits_by_line, probabilities
from jax_pruner.hub import ModelFiles
from jax_pruner.pruning.policy import Policy, PrunedOutput, whole
from jax_pruner.trajectories import read_trajectory
from jax_pruner.trajectories.model import Trajectory
from jax_pruner.trajectories.rewriting import rewrite_document

# From a window's token ids to one state for each, in any form that `torch.as_tensor` takes.
Engine = Callable[[list[int]], Any]
Scores = dict[int, Float[np.ndarray, "N"]]


class PrunerConfig(PreTrainedConfig):
    model_type = "jax_pruner"

    head: dict | None = None  # The arguments of the head's module.
    jax_pruner: dict | None = None  # The head's manifest.
    backbone: str | None = None  # Another place to find the backbone that the manifest names.


class PrunerModel(PreTrainedModel):
    """Holds the head's weights only. The backbone is loaded when text is first scored."""

    config_class = PrunerConfig
    main_input_name = "states"
    _keep_in_fp32_modules_strict = ["head"]  # noqa: RUF012

    def __init__(self, config: PrunerConfig) -> None:
        super().__init__(config)
        self.head = TokenHead(**self.config.head)
        self._engine: Engine | None = None
        self.post_init()

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **options: Any) -> Any:
        """Refuses missing and unknown tensors, of which transformers would only warn."""
        name = pretrained_model_name_or_path
        wants_report = options.pop("output_loading_info", False)
        model, report = super().from_pretrained(name, *args, output_loading_info=True, **options)
        for problem, key in (("lacks", "missing_keys"), ("has unknown", "unexpected_keys")):
            if report[key]:
                raise PrunerError(f"{name} {problem} tensors: {', '.join(sorted(report[key]))}")
        return (model, report) if wants_report else model

    def forward(
        self, states: Float[Tensor, "T D"], line_counts: Int[Tensor, "T"]
    ) -> Float[Tensor, "T"]:
        return self.head(states, line_counts)

    def load_backbone(self, **options: Any) -> None:
        """Loads the backbone now. `options`, such as `dtype` or `device_map`, are transformers'."""
        backbone = load_backbone(self._files, self.config.jax_pruner["reads"], **options)
        if "device_map" not in options:
            backbone.to(self.device)

        def states(token_ids: list[int]) -> Float[Tensor, "T D"]:
            batch = torch.tensor([token_ids], device=backbone.device)
            return backbone(batch, use_cache=False).last_hidden_state[0]

        self.use_engine(states)

    def use_engine(self, engine: Engine) -> None:
        """Takes hidden states from `engine`, such as vLLM or SGLang, and loads no backbone."""
        self._engine = engine

    def prune(self, messages: Any, threshold: float = 0.5) -> Any:
        """A copy of a chat in which the tool outputs are shortened."""
        trajectory = read_trajectory(messages)
        pruned = self._prune(trajectory, threshold)
        texts = {index: output.text for index, output in pruned.items() if not output.kept.all()}
        return rewrite_document(messages, trajectory.changes(texts))

    def prune_output(
        self, text: str, call: Any = None, history: Sequence[Any] = (), threshold: float = 0.5
    ) -> PrunedOutput:
        """Prunes the output of `call` (`{name, arguments}`), which follows the chat in `history`.

        Leave `call` out if `history` ends with the assistant's turn that makes it.
        """
        caller = [{"role": "assistant", "tool_calls": [call]}] if call else []
        chat = [*history, *caller, {"role": "tool", "content": text}]
        *earlier, output = read_trajectory(chat).messages
        context = (replace(message, path=None) for message in earlier)
        pruned = self._prune(Trajectory((*context, output)), threshold)
        return pruned.get(len(earlier)) or whole(text, self._encoder.tokenizer.count([text]))

    def score(self, messages: Any) -> Scores:
        """Each tool output's line scores, from 0 to 1, by its index among the messages."""
        trajectory = read_trajectory(messages)
        return self._score(trajectory, trajectory.outputs)

    def _prune(self, trajectory: Trajectory, threshold: float) -> dict[int, PrunedOutput]:
        policy = Policy(threshold)
        return {
            index: policy.apply(trajectory.messages[index].text, scores, self._encoder.tokenizer)
            for index, scores in self._score(trajectory, policy.candidates(trajectory)).items()
        }

    def _score(self, trajectory: Trajectory, wanted: Collection[int]) -> Scores:
        encoded = self._encoder.encode(trajectory.messages, wanted)
        results = ([self._logits(segment, encoded.line_counts)] for segment in encoded.segments)
        return {
            index: probabilities(logits_by_line(count, lines, logits, vote(logits, lines)))
            for index, (count, lines, (logits,), _) in by_output(encoded, results).items()
        }

    @torch.no_grad()
    def _logits(self, segment: Prompt, line_counts: dict[int, int]) -> Float[np.ndarray, "T"]:
        if self._engine is None:
            self.load_backbone()
        assert self._engine is not None
        states = torch.as_tensor(self._engine(segment.token_ids.tolist()), device=self.device)
        if states.shape != (shape := (len(segment.token_ids), self.config.head["width"])):
            raise PrunerError(
                f"the engine gave states of shape {tuple(states.shape)}, not {shape}: "
                "is a prefix cache or chunked prefill on?"
            )
        marked = np.flatnonzero(segment.lines >= 0)
        counts = [line_counts[output] for output in segment.outputs[marked].tolist()]
        return self(states[marked], torch.tensor(counts, device=self.device)).cpu().numpy()

    @functools.cached_property
    def _files(self) -> ModelFiles:
        named = self.config.jax_pruner["reads"]["backbone"]
        if self.config.backbone:
            return ModelFiles.open(self.config.backbone)
        return ModelFiles.open(named["name"], named["revision"])

    @functools.cached_property
    def _encoder(self) -> Encoder:
        return Encoder.load(self._files, Window(**self.config.jax_pruner["reads"]["window"]))
