"""What a finished trajectory shows about each line of its tool outputs, as numbers from 0 to 1."""

import collections
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from jax_pruner.labelling.context import Step, steps
from jax_pruner.labelling.outline import Outline
from jax_pruner.policy import guards, usage
from jax_pruner.trajectories import Message

Cues = dict[str, Float[np.ndarray, "N"]]

_FEW_LINES = 3
_WORD = re.compile(r"[^\W\d]\w{2,}")
_IDENTIFIER = re.compile(r"_|.[A-Z]")
_NUMBER = re.compile(r"\b\d{2,6}\b")
_RANGE = re.compile(r"\b(\d{1,6})(?:[,:-]|, )(\d{1,6})")
_RESULT = re.compile(r"(?:Ran \d+ tests?|OK\b|Tests?:|test result:|BUILD )|.*\b\d+ pass(?:ed|ing)")


def find_cues(
    messages: Sequence[Message], wanted: Collection[int]
) -> Iterator[tuple[int, Outline, Cues]]:
    used = usage.used_lines(messages, wanted)
    last_call = {  # For each word, the last message that has it in a call.
        word: index
        for index, message in enumerate(messages)
        for word in _words(map(str, message.calls))
    }
    for index, step in steps(messages, wanted):
        outline = Outline.of(step.output.text)
        names = _Names.of(outline)
        later = {word for word in names.lines_with if last_call.get(word, -1) > index}
        cues = _reactions(step, outline, names) | _kinds(step, outline)
        cues |= {"quoted": used[index], "in_later_calls": names.share_in(later)}
        cues = {name: np.asarray(cue, float) for name, cue in cues.items()}
        yield index, outline, cues | _surroundings(cues, outline)


@dataclass(frozen=True)
class _Names:
    """An output's words. One that few lines hold, or that is spelled as code, says more."""

    count: int
    lines_with: dict[str, list[int]]

    @classmethod
    def of(cls, outline: Outline) -> "_Names":
        lines_with = collections.defaultdict(list)
        for index, text in enumerate(outline.texts):
            for word in dict.fromkeys(_WORD.findall(text)):
                lines_with[word].append(index)
        return cls(len(outline.texts), dict(lines_with))

    def best_in(self, words: set[str]) -> Float[np.ndarray, "N"]:
        """The weight of each line's most telling word among these."""
        best = np.zeros(self.count)
        for word in words & self.lines_with.keys():
            lines = self.lines_with[word]
            weight = (1 if _IDENTIFIER.search(word) else 0.4) / len(lines) ** 0.3
            best[lines] = np.maximum(best[lines], weight)
        return best

    def share_in(self, words: set[str]) -> Float[np.ndarray, "N"]:
        """The share of each line's words that are among these."""
        found = [n for word in words for n in self.lines_with.get(word, ())]
        every = [n for lines in self.lines_with.values() for n in lines]
        hits, total = (np.bincount(np.array(x, int), minlength=self.count) for x in (found, every))
        return hits / (total + 1)


def _reactions(step: Step, outline: Outline, names: _Names) -> Cues:
    calls = "\n".join(str(call) for turn in step.next_turns for call in turn.calls)
    said = "\n".join([calls, *(turn.text for turn in step.next_turns)])
    cited = [int(number) for number in _NUMBER.findall(said) if int(number)]
    return {
        "opened": _opened(step, outline, calls),
        "named_next": names.best_in(_words([said])),
        "number_cited": np.isin(outline.numbers, cited),
        "sought": names.best_in(_words([step.thought, str(step.output.call)])),
        "in_task": names.best_in(_words([step.task])),
    }


def _opened(step: Step, outline: Outline, calls: str) -> Bool[np.ndarray, "N"]:
    """Entries of a listing or search whose file, or range of lines, the next calls ask for."""
    files = {*usage.FILE_NAME.findall(calls)} - {*usage.FILE_NAME.findall(str(step.output.call))}
    named = [files.intersection(usage.FILE_NAME.findall(line)) for line in step.shown_lines]
    mentions = collections.Counter(file for found in named for file in found)
    opened = np.array([any(mentions[file] <= _FEW_LINES for file in found) for found in named])
    numbers = outline.numbers
    for first, last in set(_RANGE.findall(calls)):
        in_range = (max(int(first), 1) <= numbers) & (numbers <= int(last))
        if in_range.sum() <= _FEW_LINES < int(last) - int(first) and (np.diff(numbers) > 1).any():
            opened |= in_range
    return opened


def _kinds(step: Step, outline: Outline) -> Cues:
    texts, copies = outline.texts, collections.Counter(outline.texts)
    results = np.array([bool(_RESULT.match(text)) for text in texts])
    return {
        "outcome": guards.error_lines(step.shown_lines) | results,
        "definition": outline.is_definition,
        "comment": outline.is_comment,
        "blank": np.array([not text for text in texts]),
        "repeated": np.array([1 - 1 / copies[text] for text in texts]),
        "code": outline.is_code,
        "long_output": np.full(len(texts), min(np.log(len(texts)) / np.log(500), 1)),
    }


def _surroundings(cues: Cues, outline: Outline) -> Cues:
    """A line matters more beside evidence, and less if evidence is all over its output."""
    evidence = np.maximum.reduce([cues[name] for name in ("quoted", "named_next", "sought")])
    inside = outline.parents >= 0
    return {
        "near_evidence": np.convolve(evidence, np.ones(7) / 7)[3:-3],
        "in_named_definition": inside * evidence[outline.parents],
        "evidence_everywhere": np.full(len(evidence), evidence.mean()),
    }


def _words(texts: Iterable[str]) -> set[str]:
    return {word for text in texts for word in _WORD.findall(text)}
