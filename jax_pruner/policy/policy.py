"""The settings that say what may be pruned, and which outputs they leave whole."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from jax_pruner.errors import PrunerError
from jax_pruner.lines import Unfolded, count_lines
from jax_pruner.policy import guards, markers
from jax_pruner.policy.guards.long_json import split_points
from jax_pruner.policy.reasons import Reason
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
    keep_used: bool | None = None  # Whether lines that later turns use stay. Default: `hindsight`.
    marker: str = markers.PAPER
    history: Literal["original", "pruned"] = "original"  # What the backbone reads before an output.
    # Shorter outputs hold about a twentieth of tool tokens, and are not worth a prefill.
    min_chars: int = 500
    min_lines: int = 8
    min_saving: int = 64  # In tokens. An output that would lose fewer stays whole.
    hindsight: bool = True  # Whether scores may depend on later turns.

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

    @property
    def keeps_used(self) -> bool:
        return self.hindsight if self.keep_used is None else self.keep_used

    def is_pruned(self, trajectory: Trajectory) -> bool:
        """Pruning again would judge lines out of their context, and miscount the gaps."""
        return any(markers.is_in(o.text, self.marker) for o in trajectory.outputs.values())

    def guarded_outputs(self, trajectory: Trajectory, wanted: Collection[int]) -> dict[int, Reason]:
        """Those of the `wanted` outputs that stay whole whatever the other settings, and why."""
        short = {
            index: Reason.SHORT
            for index in wanted
            if len(text := trajectory.messages[index].text) < max(self.min_chars, 1)
            or count_lines(text) < self.min_lines
        }
        return short | guards.whole_outputs(trajectory.messages, {*wanted} - short.keys())

    def eligible(self, trajectory: Trajectory) -> list[int]:
        """The outputs that no guard keeps whole."""
        outputs = {} if self.is_pruned(trajectory) else trajectory.outputs
        return sorted(outputs.keys() - self.guarded_outputs(trajectory, outputs))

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


def unfolded(trajectory: Trajectory) -> Trajectory:
    """The same trajectory, in which each long one-line JSON output is in pieces."""
    messages = list(trajectory.messages)
    for index, message in enumerate(messages):
        if message.role == "tool" and (points := split_points(message.text)):
            messages[index] = replace(message, text=Unfolded.at(message.text, points))
    return replace(trajectory, messages=tuple(messages))
