"""The settings that say what may be pruned, and which outputs they leave whole."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from jax_pruner.errors import PrunerError
from jax_pruner.lines import count_lines
from jax_pruner.policy import guards, markers
from jax_pruner.trajectories.model import Trajectory


@dataclass(frozen=True)
class Policy:
    # Lines that score less are dropped. By default 0.5, or 0 with a budget.
    threshold: float = None  # type: ignore[assignment]
    budget: int | None = None  # Tokens for a whole trajectory, chat template included.
    tokenizer: str | None = None  # The model that counts them; by default the backbone.
    chat_template: str | None = None  # Jinja source, in place of that model's own.
    keep_last: int = 0  # So many of the newest outputs stay whole.
    exclude_tools: Sequence[str] = ()
    keep_used: bool = False  # Whether lines that later turns quote or edit stay.
    marker: str = markers.PAPER
    history: Literal["original", "pruned"] = "original"  # What the backbone reads before an output.
    # Shorter outputs hold about a twentieth of tool tokens, and are not worth a prefill.
    min_chars: int = 500
    min_lines: int = 8

    def __post_init__(self) -> None:
        if self.threshold is None:
            object.__setattr__(self, "threshold", 0.5 if self.budget is None else 0.0)
        names = [self.exclude_tools] if isinstance(self.exclude_tools, str) else self.exclude_tools
        object.__setattr__(self, "exclude_tools", tuple(name.lower() for name in names))
        markers.check(self.marker)
        if not 0 <= self.threshold <= 1:
            raise PrunerError(f"the threshold must be from 0 to 1, not {self.threshold}")
        if self.budget is not None and self.budget < 1:
            raise PrunerError(f"the budget must be at least 1 token, not {self.budget}")
        if self.keep_last < 0:
            raise PrunerError(f"keep_last must be 0 or more, not {self.keep_last}")
        if self.history not in ("original", "pruned"):
            raise PrunerError(f"history must be 'original' or 'pruned', not {self.history!r}")
        if self.budget is None and (self.tokenizer or self.chat_template):
            raise PrunerError(
                "a tokenizer or chat template is only for counting a budget: give one"
            )
        if self.budget is not None and self.history == "pruned":
            raise PrunerError("a budget needs every score first, so its history cannot be 'pruned'")

    def is_pruned(self, trajectory: Trajectory) -> bool:
        """Pruning again would judge lines out of their context, and miscount the gaps."""
        return any(markers.is_in(o.text, self.marker) for o in trajectory.outputs.values())

    def eligible(self, trajectory: Trajectory) -> list[int]:
        """The outputs that no guard keeps whole, whatever the other settings."""
        if self.is_pruned(trajectory):
            return []
        repeated = guards.repeated_outputs(trajectory.messages)
        return [
            index
            for index, output in trajectory.outputs.items()
            if len(output.text) >= max(self.min_chars, 1)
            and count_lines(output.text) >= self.min_lines
            and index not in repeated
            and not guards.holds_diff(output.text)
        ]

    def exempt(self, trajectory: Trajectory) -> set[int]:
        """The outputs that `keep_last` and `exclude_tools` keep whole."""
        exempt, later = set(), 0
        for index, output in reversed(trajectory.outputs.items()):
            name = output.call.name.lower() if output.call else None
            if later < self.keep_last or name in self.exclude_tools:
                exempt.add(index)
            later += output.part == 0
        return exempt

    def candidates(self, trajectory: Trajectory) -> list[int]:
        """The outputs that need scores; all others stay whole."""
        if self.threshold == 0 and self.budget is None:
            return []
        return sorted({*self.eligible(trajectory)} - self.exempt(trajectory))
