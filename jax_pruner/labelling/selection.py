"""Which outputs are worth a label, and a varied sample of them."""

import collections
import itertools
import random
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from jax_pruner.errors import PrunerError
from jax_pruner.labelling.corpus import Entry, Key
from jax_pruner.lines import count_lines, split_lines
from jax_pruner.policy import guards
from jax_pruner.policy.guards.failures import error_lines
from jax_pruner.policy.guards.listings import FILE_NAME, read_listing
from jax_pruner.policy.policy import Policy
from jax_pruner.trajectories import Trajectory

_LEAST_CODE = 0.3
_MOST_ERRORS = 0.2
_SIZE_EDGES = (30, 80, 200)
_TASK_NUMBER = re.compile(r"[-_.](?:pr_?)?(?:\d+$|[0-9a-f]{8,}\b.*)")
_CODE = re.compile(
    r"(?:import|from|package|use|return|raise|throw|if|elif|else|for|while|try|with|def|class)\b"
    r"|[@#]\w|.*(?:[\w\])] [-+*|:]?= \S|\w\(.*[,)]$|[{};(\[]$)"
)
_SUFFIXES = (
    *("py pyi pyx", "js jsx mjs cjs", "ts tsx", "c h", "cc cpp cxx hpp"),
    *("java", "go", "rs", "rb", "php", "cs", "kt", "swift", "scala"),
)
_LANGUAGES = {suffix: group for group in _SUFFIXES for suffix in group.split()}


@dataclass(frozen=True)
class Selection:
    min_lines: int = 15
    max_lines: int = 500
    code_only: bool = False
    sample: int | None = None

    def __post_init__(self) -> None:
        if self.min_lines > self.max_lines:
            raise PrunerError(f"no output has from {self.min_lines} to {self.max_lines} lines")

    def choose(self, entries: Iterable[Entry]) -> set[Key]:
        """The same for the same inputs, and a larger sample holds every smaller one."""
        found = []
        for entry in entries:
            trajectory = entry.trajectory
            group = _language(trajectory), _TASK_NUMBER.sub("", trajectory.task_id or "")
            for index in self._suitable(entry):
                lines = count_lines(trajectory.messages[index].text)
                found.append((*group, sum(lines >= e for e in _SIZE_EDGES), entry.name, index))
        random.Random(0).shuffle(found)
        return {(name, index) for *_, name, index in _in_turns(found)[: self.sample]}

    def _suitable(self, entry: Entry) -> Iterator[int]:
        seen = {output.text for output in entry.trajectory.labelled.values()}
        outputs = {} if Policy().is_pruned(entry.trajectory) else entry.trajectory.outputs
        for index, output in outputs.items():
            is_new = index in entry.unlabelled and (text := output.text) not in seen
            fits = is_new and self.min_lines <= count_lines(text) <= self.max_lines
            if fits and not guards.holds_diff(text):
                seen.add(text)
                if not self.code_only or _is_code(text):
                    yield index


def _is_code(text: str) -> bool:
    codes = [code[:400] for code in read_listing(text).codes if code]
    lines = max(len(codes), 1)
    is_dump = error_lines(split_lines(text)).sum() > _MOST_ERRORS * lines
    is_dump |= text.count('  File "') > _MOST_ERRORS * lines
    return sum(bool(_CODE.match(code)) for code in codes) >= _LEAST_CODE * lines and not is_dump


def _language(trajectory: Trajectory) -> str:
    """That of the source files which its calls name most."""
    calls = (str(call) for message in trajectory.messages for call in message.calls)
    suffixes = (name.rpartition(".")[2] for call in calls for name in FILE_NAME.findall(call))
    counts = collections.Counter(_LANGUAGES[suffix] for suffix in suffixes if suffix in _LANGUAGES)
    return max(counts, key=counts.__getitem__, default="")


def _in_turns(rows: Sequence[tuple[Any, ...]], column: int = 0) -> list[tuple[Any, ...]]:
    """Takes a row from each value of the first column in turn; within one, likewise the next."""
    if len(rows) <= 1:
        return list(rows)
    groups = collections.defaultdict(list)
    for row in rows:
        groups[row[column]].append(row)
    ordered = (enumerate(_in_turns(group, column + 1)) for group in groups.values())
    return [row for _, row in sorted(itertools.chain(*ordered), key=lambda pair: pair[0])]
