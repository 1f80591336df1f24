"""A job's trajectories, read once and kept on disk, and the labels that they are to gain."""

import collections
import json
import pickle
from collections.abc import Callable, Iterable, Iterator
from typing import IO, NamedTuple

from jax_pruner.errors import PrunerError
from jax_pruner.labelling import chats
from jax_pruner.labelling.chats import Chat, Label
from jax_pruner.trajectories import Trajectory, read_trajectory
from jax_pruner.trajectories.files import open_output, read_files, read_rows

Key = tuple[str, int]  # A trajectory's `name`, and an output's index among its messages.


class Entry(NamedTuple):
    name: str
    chat: Chat
    trajectory: Trajectory
    unlabelled: frozenset[int]  # The outputs that could take a label.


class LabelSet:
    """What is estimated, sent and written is the same, even from a pipe or a growing log."""

    def __init__(self, spool: IO[bytes]) -> None:
        self.labels: dict[Key, Label] = {}  # Beyond the inputs' own.
        self.given: dict[Key, tuple[int, ...] | None] = {}  # The inputs' own, for every output.
        self.faults = 0
        self._spool, self._count = spool, 0

    def read(self, sources: Iterable[str], warn: Callable[[str], object]) -> None:
        """Broken rows and files are named and left out, as `extract` would refuse them."""
        name_of = _namer()
        for _, row in read_files(sources):
            for error in [str(row)] if isinstance(row, PrunerError) else row.errors:
                self.faults += 1
                warn(f"left out: {error}")
            if not isinstance(row, PrunerError) and row.trajectory is not None:
                chat = chats.as_chat(row.record.document, row.trajectory)
                is_same = chat is row.record.document
                trajectory = row.trajectory if is_same else read_trajectory(chat)
                unlabelled = _unlabelled(chat, trajectory, row.trajectory)
                self._add(Entry(name_of(trajectory), chat, trajectory, unlabelled))
        if not self._count:
            raise PrunerError("there is no trajectory to label")

    def __iter__(self) -> Iterator[Entry]:
        self._spool.seek(0)
        return (pickle.load(self._spool) for _ in range(self._count))

    def adopt(self, labels: Iterable[tuple[Key, Label]], source: str) -> None:
        """Takes over an earlier run's labels, or refuses to go on if any would be lost."""
        for key, label in labels:
            if key not in self.given:
                raise PrunerError(
                    f"{source} holds labels for trajectories that are not in the input, "
                    "and they would be lost: choose another output"
                )
            if (given := self.given[key]) is None:
                self.labels.setdefault(key, label)
            elif set(given) != set(label["kept_lines"]):
                raise PrunerError(
                    f"{source} and the input label one output differently, "
                    "and one label would be lost: choose another output"
                )

    def write(self, path: str) -> None:
        with open_output(path) as stream:
            for name, chat, trajectory, _ in self:
                for index, output in trajectory.outputs.items():
                    if label := self.labels.get((name, index)):
                        chats.set_label(chat, output, label)
                row = json.dumps(chat, ensure_ascii=False, default=str)
                # A lone surrogate goes back to being an escape.
                stream.write(row.encode(errors="backslashreplace").decode() + "\n")

    def _add(self, entry: Entry) -> None:
        outputs = entry.trajectory.outputs
        self.given |= {(entry.name, index): outputs[index].kept_lines for index in outputs}
        pickle.dump(entry, self._spool)
        self._count += 1


def labels_in(path: str) -> Iterator[tuple[Key, Label]]:
    name_of = _namer()
    try:
        for record, trajectory, errors, _, _ in read_rows(path):
            if errors:
                raise PrunerError(errors[0])
            if trajectory is not None:
                name = name_of(trajectory)
                for index, output in trajectory.outputs.items():
                    if label := chats.label_of(record.document, output):
                        yield (name, index), label
    except PrunerError as error:
        raise PrunerError(f"the output exists and may hold labels, so it stays: {error}") from error


def _namer() -> Callable[[Trajectory], str]:
    """Names a trajectory by its content, and tells its copies apart by their order."""
    copies: collections.Counter[str] = collections.Counter()

    def name_of(trajectory: Trajectory) -> str:
        copies[trajectory.digest] += 1
        return f"{trajectory.digest}-{copies[trajectory.digest]}"

    return name_of


def _unlabelled(chat: Chat, trajectory: Trajectory, original: Trajectory) -> frozenset[int]:
    only_context = {m.text for m in original.messages if m.role == "tool" and m.path is None}
    in_pieces = {output.path[:2] for output in trajectory.messages if output.path and output.part}
    return frozenset(
        index
        for index, output in trajectory.outputs.items()
        if output.kept_lines is None
        and output.text not in only_context
        and chats.has_own_message(chat, output)
        and (output.path or ())[:2] not in in_pieces
    )
