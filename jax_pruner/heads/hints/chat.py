"""The `chat` head's hints: what each line is, and what it shares with the turns around it."""

import functools
import itertools
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import ClassVar, get_args

import numpy as np
from jaxtyping import Float

from jax_pruner.heads.hints import Hints
from jax_pruner.heads.hints.form import Form, command_kinds
from jax_pruner.heads.hints.terms import Lines, Occurrences, Passage, Vocabulary
from jax_pruner.lines import split_lines
from jax_pruner.trajectories.model import Message

Rows = Float[np.ndarray, "K N"]  # A row for each hint.
Sources = Mapping[Vocabulary, Sequence[Mapping[str, int]]]  # How often each holds each term.

_VOCABULARIES: tuple[Vocabulary, ...] = get_args(Vocabulary)
_WITHIN: tuple[Vocabulary, ...] = ("words", "stems", "values")  # A line holds many of these.
_TALLIED: tuple[Vocabulary, ...] = ("words", "lines")  # Only these are counted over a whole chat.
_STRETCH_LINES = 2048
_TELLING_CHARS = 300  # Later turns that say less than this in all are no evidence.
_NEAR_MESSAGES = 12  # The next output is sought among so many.
_ESCAPE = re.compile(r"\\[nt]|\"\"\"|'''")
_REMOVED = re.compile(r"\n-(?!-)(.*)")
_REPLACED_KEY = re.compile(r"old_?(?:str|string|text)|search|to_replace", re.IGNORECASE)


class _Read:
    """A message as passages. A tool's output is what it `said`."""

    def __init__(self, message: Message) -> None:
        self.message = message
        self.called = Passage(_ESCAPE.sub("\n", "\n".join(map(str, message.calls))))
        self.size = len(message.text) + len(self.called.text)

    @functools.cached_property
    def stretches(self) -> list[Lines]:
        """A long output goes in even stretches, so that describing it takes little memory."""
        lines = split_lines(self.message.text)
        count = -(-len(lines) // _STRETCH_LINES)
        edges = [len(lines) * number // max(count, 1) for number in range(count + 1)]
        return [Lines.of(lines[start:stop]) for start, stop in itertools.pairwise(edges)]

    @functools.cached_property
    def said(self) -> Passage:
        if self.message.role != "tool":
            return Passage(self.message.text)
        text = "\n".join(lines.passage().text for lines in self.stretches)
        return Passage(text, [line for lines in self.stretches for line in lines.texts])

    @functools.cached_property
    def replaced(self) -> Counter[str]:
        """The lines that this message's edits or diffs take out of files."""
        texts = _REMOVED.findall(f"{self.message.text}\n{self.called.text}")
        for call in self.message.calls:
            texts += [str(text) for key, text in call.arguments.items() if _REPLACED_KEY.match(key)]
        return Counter(Passage("\n".join(texts)).lines)

    def for_earlier(self, part: str) -> Iterator[tuple[str, Vocabulary, Iterable[str]]]:
        """The terms that this message adds to each source, for the outputs after it."""
        if self.message.role == "assistant":
            yield "thoughts", "words", self.said.counts("words").keys()
            yield from (("calls", each, self.called.counts(each).keys()) for each in _TALLIED)
        elif part:
            yield from (("task", each, self.said.terms(each)) for each in _WITHIN)
        elif self.message.role == "tool":
            yield from (("outputs", each, self.said.counts(each).keys()) for each in _TALLIED)

    def for_later(self) -> Iterator[tuple[str, Vocabulary, Iterable[str]]]:
        """The same, for the outputs before it."""
        yield "replaced", "lines", self.replaced.keys()
        if self.message.role == "assistant":
            yield from (("thoughts", each, self.said.counts(each).keys()) for each in _TALLIED)
            yield from (("calls", each, self.called.counts(each).keys()) for each in _TALLIED)


_NOTHING = _Read(Message("assistant", ""))


class _Stretch:
    """Some of an output's lines, ready to be compared with other text."""

    def __init__(self, lines: Lines) -> None:
        self.count, self.form, passage = len(lines.texts), Form(lines), lines.passage()
        self.terms = {each: Occurrences(passage.terms(each), self.count) for each in _VOCABULARIES}
        names = [term for name in self.form.names for term in (name, "\n")]
        self._names = Occurrences(names, self.count)

    def everywhere(self, values: Sequence[float]) -> Rows:
        return np.repeat(np.array(values, np.float32)[:, None], self.count, axis=1)

    def overlaps(self, sources: Sources, familiar: Sources) -> Iterator[Rows]:
        """The first three sources of each vocabulary are the nearest to the output."""
        words, stems, values = (
            self.terms[each].overlaps(sources[each], familiar.get(each, ())) for each in _WITHIN
        )
        yield from (*words, *stems, *values, self.terms["lines"].best(sources["lines"]))
        defined = self._names.best(sources["words"][:6])
        yield from (defined, self.form.at_owner(defined))
        yield self.form.surroundings(words[2][:3] + stems[2][:3] + values[2][:3])


class ChatHints(Hints):
    """Walks through a chat: `describe` an output if it is to be scored, and `add` every message."""

    COUNT: ClassVar[int] = 256
    FORM_COUNT: ClassVar[int] = 62  # The first columns, which depend on the output's text alone.
    # The columns from here on are hindsight. The first is 1 if there is any; if not, all are 0.
    PAST_COUNT: ClassVar[int] = 150

    def __init__(self, chat: Sequence[Message] = ()) -> None:
        self._earlier = defaultdict[tuple[str, Vocabulary], Counter[str]](Counter)
        self._later = defaultdict[tuple[str, Vocabulary], Counter[str]](Counter)
        self._turns, self._turn, self._previous_output = 0, _NOTHING, _NOTHING
        self._coming = deque(_Read(message) for message in chat if message.role != "system")
        self._coming_turns = deque(r for r in self._coming if r.message.role == "assistant")
        self._coming_chars = sum(turn.size for turn in self._coming_turns)
        for read in self._coming:
            for source, vocabulary, terms in read.for_later():
                self._later[source, vocabulary].update(terms)

    def add(self, message: Message, part: str) -> None:
        """Moves past a message, whose `part` in setting the task is as `task.parts` gives it."""
        if message.role == "system":
            return
        read = self._read(message)
        if self._coming:
            passed = self._coming.popleft()
            for source, vocabulary, terms in passed.for_later():
                self._later[source, vocabulary].subtract(terms)
            if passed.message.role == "assistant":
                self._coming_chars -= self._coming_turns.popleft().size
        for source, vocabulary, terms in read.for_earlier(part):
            self._earlier[source, vocabulary].update(terms)
        if message.role == "assistant":
            self._turn, self._turns = read, self._turns + 1
        elif message.role == "tool":
            self._previous_output = read

    def describe(self, output: Message) -> Float[np.ndarray, "N C"]:
        """For the non-empty tool output that comes next."""
        read, call = self._read(output), Passage(_ESCAPE.sub("\n", str(output.call or "")))
        total = sum(len(lines.texts) for lines in read.stretches)
        hints, start = np.zeros((total, self.COUNT), np.float32), 0
        for stretch in map(_Stretch, read.stretches):
            rows = [*self._past(stretch, call, start, total)]
            if self._coming_chars >= _TELLING_CHARS:
                rows += self._hindsight(stretch)
            block = np.concatenate(rows, dtype=np.float32).T
            hints[start : start + stretch.count, : block.shape[1]] = block
            start += stretch.count
        return hints

    def _read(self, message: Message) -> _Read:
        is_known = self._coming and self._coming[0].message is message
        return self._coming[0] if is_known else _Read(message)

    def _past(self, stretch: _Stretch, call: Passage, start: int, total: int) -> Iterator[Rows]:
        form, words, earlier = stretch.form, stretch.terms["words"], self._earlier
        thought, previous = self._turn.said, self._previous_output.said
        yield from (form.kinds(), form.layout(), form.oddness())
        yield words.by_line(np.add, words.rarity[None] ** 2) / (words.sizes + 0.5)
        yield words.by_line(np.maximum, words.rarity[None])
        place = start + np.arange(stretch.count)
        yield np.array([np.log1p(place), np.log(total - place), place / total])
        sizes = np.log1p([total, self._turns, len(call.text), len(thought.text)])
        yield stretch.everywhere([*sizes, *command_kinds(call.text)])

        sources: dict[Vocabulary, list[Counter[str]]] = {"lines": []}
        for each in _WITHIN:
            sources[each] = [earlier["task", each], call.counts(each), thought.counts(each)]
        sources["words"].append(earlier["thoughts", "words"])
        for each in _TALLIED:
            sources[each] += earlier["calls", each], previous.counts(each), earlier["outputs", each]
        yield from stretch.overlaps(sources, {"words": [earlier["outputs", "words"]]})

    def _hindsight(self, stretch: _Stretch) -> Iterator[Rows]:
        first, second = [*itertools.islice(self._coming_turns, 2), _NOTHING][:2]
        near = itertools.islice(self._coming, 1, _NEAR_MESSAGES)
        next_output = next((read for read in near if read.message.role == "tool"), _NOTHING)
        passages = [first.said, first.called, second.said, second.called]
        sizes = [len(self._coming_turns), self._coming_chars, *(len(p.text) for p in passages)]
        yield stretch.everywhere([1, *np.log1p(sizes), *command_kinds(first.called.text)])

        sources = {each: [passage.counts(each) for passage in passages] for each in _VOCABULARIES}
        for each in _TALLIED:
            sources[each] += self._later["thoughts", each], self._later["calls", each]
            sources[each].append(next_output.said.counts(each))
        familiar = {
            each: [self._earlier["task", each], self._turn.said.counts(each)] for each in _WITHIN
        }
        familiar["words"] += self._earlier["thoughts", "words"], self._earlier["calls", "words"]
        yield from stretch.overlaps(sources, familiar)

        edits = [first.replaced, second.replaced, self._later["replaced", "lines"]]
        edited = stretch.terms["lines"].best(edits)
        yield from (edited, stretch.form.surroundings(edited[2:]))
