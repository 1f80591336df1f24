"""A jax-pruner head as a transformers model, which prunes tool outputs from text."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel

from jax_pruner.errors import PrunerError
from jax_pruner.policy.results import PrunedOutput
from jax_pruner.scoring.scorer import LineScores

from .backbone import load_backbone
from .kinds import kind_of
from .pruner import Engine, TextPruner


class PrunerConfig(PreTrainedConfig):
    model_type = "jax_pruner"

    head: dict | None = None  # The arguments of the head's module.
    jax_pruner: dict | None = None  # The head's manifest.
    backbone: str | None = None  # Another place to find the backbone that the manifest names.
    allow_other_weights: bool = False  # Whether that may be a fine-tuned copy.


class PrunerModel(PreTrainedModel):
    """Holds the head's weights only. The backbone is loaded when text is first scored."""

    config_class = PrunerConfig
    _keep_in_fp32_modules_strict = ["head"]  # noqa: RUF012

    def __init__(self, config: PrunerConfig) -> None:
        super().__init__(config)
        self.head = kind_of(self.config.jax_pruner).module(**self.config.head)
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

    def forward(self, *inputs: Tensor) -> Float[Tensor, "N"]:
        return self.head(*inputs)

    def load_backbone(self, **options: Any) -> None:
        """Loads the backbone now. `options`, such as `dtype` or `device_map`, are transformers'."""
        reads, is_lenient = self.config.jax_pruner["reads"], self.config.allow_other_weights
        backbone = load_backbone(self._pruner.files, reads, is_lenient, **options)
        if "device_map" not in options:
            backbone.to(self.device)

        def states(token_ids: list[int]) -> Float[Tensor, "T D"]:
            batch = torch.tensor([token_ids], device=backbone.device)
            return backbone(batch, use_cache=False).last_hidden_state[0]

        self.use_engine(states)

    def use_engine(self, engine: Engine) -> None:
        """Takes hidden states from `engine`, such as vLLM or SGLang, and loads no backbone."""
        self._engine = engine

    def prune(self, messages: Any, threshold: float = 0.5, hindsight: bool = True) -> Any:
        return self._pruner.prune(messages, threshold, hindsight)

    def prune_output(
        self, text: str, call: Any = None, history: Sequence[Any] = (), threshold: float = 0.5
    ) -> PrunedOutput:
        return self._pruner.prune_output(text, call, history, threshold)

    def score(self, messages: Any) -> dict[int, LineScores]:
        return self._pruner.score(messages)

    @functools.cached_property
    def _pruner(self) -> TextPruner:
        return TextPruner(self.head, self.config.jax_pruner, self._states, self.config.backbone)

    def _states(self, token_ids: list[int]) -> Any:
        if self._engine is None:
            self.load_backbone()
        assert self._engine is not None
        return self._engine(token_ids)
