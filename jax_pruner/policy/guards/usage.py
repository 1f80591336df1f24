"""Finds the lines of tool outputs that the agent later quotes, edits or acts on."""

import bisect
import collections
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from jax_pruner.policy.guards import calls
from jax_pruner.policy.guards.edits import Target, read_edits, unescaped, without_heredocs
from jax_pruner.policy.guards.listings import FILE_NAME, Listing, read_listing, unnumbered
from jax_pruner.policy.guards.outline import read_outline
from jax_pruner.policy.reasons import Reason
from jax_pruner.trajectories.model import Call, Message

_DISTINCTIVE_CHARS = 8  # A shorter line, such as `else:`, counts only next to a longer one.
# Under any one key, only so many of the nearest uses count. This keeps the time linear.
_NEAREST_USES = 128
_MAX_UNPLACED_LINES = 200
_NAME_CHARS = 1000  # Names are taken from this much of each argument.
_WORD = re.compile(r"\w+")
_QUOTED_CODE = re.compile(r"`([^`\n]+)`")
_STRING_EDGE = re.compile("\"\"\"|'''")
_NAME = re.compile(r"[\w@][\w@./-]{2,200}\w")
_NAME_PART = re.compile(r"\w[\w.-]*\w")
_DISTINCTIVE_NAME = re.compile(r"[a-z][A-Z]|\w[_/.-]\w|[A-Za-z]\d|\d[A-Za-z]{2}|\d{4}")
_PROSE_KEY = re.compile(r"content|text|str|plan|descr|prompt|workdir|todo|explan|summary|step")
_WRAPPER_TAG = re.compile(r"<\w*(?:_\w+|file|content|output)>$")
_OPEN_FILE, _ANY_FILE = "[File: ", ""


def used_lines(
    messages: Sequence[Message], wanted: Collection[int]
) -> dict[int, Int[np.ndarray, "N"]]:
    """For each wanted output, each line's `Reason` to stay for a later turn's sake, or 0."""
    wanted, uses, used = set(wanted), _LaterUses(), {}
    new_names = _new_names(messages) if wanted else {}
    for index in range(len(messages) - 1, min(wanted, default=len(messages)) - 1, -1):
        message = messages[index]
        if index in wanted:
            used[index] = uses.find_in(message)
        elif message.role == "assistant":
            uses.add_turn(message)
            for name in new_names.get(index, ()):
                uses.names[calls.file_name(name)].append(name)
    return dict(sorted(used.items()))


def _nearest() -> collections.defaultdict[str, collections.deque[Any]]:
    return collections.defaultdict(lambda: collections.deque(maxlen=_NEAREST_USES))


class _LaterUses:
    """What the turns after some point use, indexed so that an output meets only its own uses."""

    def __init__(self) -> None:
        self.lines: set[str] = set()  # Without indentation.
        self.fragments: dict[str, collections.deque[str]] = _nearest()  # By a word in them.
        self.targets: dict[str, collections.deque[Target]] = _nearest()  # By file name.
        self.rewritten: dict[str, collections.deque[str]] = _nearest()  # By file name.
        self.names: dict[str, collections.deque[str]] = _nearest()  # By their last part.
        self.opened: dict[str, collections.deque[tuple[int, int]]] = _nearest()  # By file name.
        self.destinations: dict[str, str] = {}  # Where a file is moved or copied to.

    def add_turn(self, turn: Message) -> None:
        self._add_lines(turn.text)
        for quote in _QUOTED_CODE.findall(turn.text):
            if len(quote) >= _DISTINCTIVE_CHARS and " " in quote:  # A bare name is no quotation.
                self._add_fragment(quote)
        for call in turn.calls:
            self._add_call(call)

    def find_in(self, output: Message) -> Int[np.ndarray, "N"]:
        listing, request = read_listing(output.text), calls.read_request(output.call)
        if any(map(self._is_rewritten, request.read_paths)):
            return np.full(len(listing.lines), Reason.REWRITTEN, np.uint8)
        used = self._quoted(listing)
        parts = set(_NAME_PART.findall(text := "\n".join(listing.lines)))
        words = {"", *_WORD.findall(" ".join(parts))}
        fragments = {f for word in words if word in self.fragments for f in self.fragments[word]}
        for view in {"\n".join(listing.codes), "\n".join(map(str.lstrip, listing.lines))}:
            for first, last in _occurrences(view, fragments):
                used[first : last + 1] = True
        for part in parts:
            for name in self.names.get(part, ()):
                spans = _occurrences(text, [name if name in text else part])
                lines = (i for i, _ in itertools.groupby(first for first, _ in spans))
                exact = (i for i in lines if part in _NAME_PART.findall(listing.lines[i]))
                used[list(itertools.islice(exact, 1))] = True
        used[list(self._opened_hits(listing, request))] = True
        shown = {*map(calls.file_name, request.read_paths), *map(calls.file_name, listing.paths)}
        shown.update(FILE_NAME.findall(" ".join([str(output.call)[:2000], *listing.lines[:1]])))
        shown.update(calls.file_name(word) for step in request.steps for word in step[1:])
        for file in {*shown, _ANY_FILE, *([_OPEN_FILE] if _OPEN_FILE in text else [])}:
            if file in self.targets:
                used |= _targeted(output.text, request, file, set(self.targets[file]))
        return used.astype(np.uint8) * np.uint8(Reason.USED)

    def _add_call(self, call: Call) -> None:
        for _, text in calls.strings_in(call.arguments):
            self._add_lines(text)
            if "\\" in text:
                self._add_lines(unescaped(text))
        request, edits = calls.read_request(call), read_edits(call)
        if len(request.read_paths) == 1:
            self.opened[calls.file_name(request.read_paths[0])].extend(request.ranges)
        for fragment in sorted(edits.fragments):
            self._add_fragment(fragment)
        for files, target in edits.targets:
            for file in files or [_OPEN_FILE if isinstance(target.first, int) else _ANY_FILE]:
                self.targets[file].append(target)
        self.destinations.update(edits.moves)
        for written in sorted(edits.rewritten):
            for path in written, self.destinations.get(written, written):
                self.rewritten[calls.file_name(path)].append(path)

    def _add_lines(self, text: str) -> None:
        lines = {*text.split("\n"), *_STRING_EDGE.sub("\n", text).split("\n")}
        for line in lines:
            self.lines.update((line.strip(), unnumbered(line)[1]))
            if line.lstrip().startswith(("-", "<", "!")):  # A patch removes it.
                self.lines.add(line.lstrip()[1:].strip())

    def _add_fragment(self, text: str) -> None:
        if fragment := "\n".join(line.strip() for line in text.strip().split("\n")):
            # Its first and last words may be parts of longer ones.
            words = [word for word in _WORD.findall(f"x{fragment}x")[1:-1] if len(word) > 1]
            key = min(words, key=lambda w: (len(self.fragments.get(w, ())), -len(w)), default="")
            self.fragments[key].append(fragment)

    def _opened_hits(self, listing: Listing, request: calls.Request) -> Iterator[int]:
        """For each range of lines that is read later, the first search hit in it."""
        if request.search_terms is None:
            return
        searched = [calls.file_name(word) for step in request.steps for word in step[1:]]
        only_file = next((name for name in searched if name in self.opened), "")
        hits = collections.defaultdict(list)
        for index, (path, number) in enumerate(zip(listing.paths, listing.numbers, strict=True)):
            hits[calls.file_name(path) or only_file].append((number, index))
        for file, found in hits.items():
            found.sort()
            for first, last in set(self.opened.get(file, ())):
                place = bisect.bisect_left(found, (max(first, 1),))
                if place < len(found) and found[place][0] <= last:
                    yield found[place][1]

    def _is_rewritten(self, path: str) -> bool:
        read = "/" + path.removeprefix("./").lstrip("/")
        for later in self.rewritten.get(calls.file_name(path), ()):
            written = "/" + later.removeprefix("./").lstrip("/")
            if (read.endswith(written) or written.endswith(read)) and written != "/dev/null":
                return True
        return False

    def _quoted(self, listing: Listing) -> Bool[np.ndarray, "N"]:
        known, codes = self.lines, listing.codes
        quoted = (
            not code or code in known or line.lstrip() in known
            for line, code in zip(listing.lines, codes, strict=True)
        )
        used, at = np.zeros(len(codes), bool), 0
        for is_quoted, run in itertools.groupby(quoted):
            stop = at + len(list(run))
            if is_quoted and max(map(len, codes[at:stop])) >= _DISTINCTIVE_CHARS:
                used[at:stop] = True
            at = stop
        return used


def _new_names(messages: Sequence[Message]) -> dict[int, list[str]]:
    """The paths and names that each turn's calls use, and no person or call had used before."""
    known: set[str] = set()
    new = {}
    for index, message in enumerate(messages):
        if message.role == "user":
            known.update(map(_short_name, _NAME.findall(message.text)))
        texts = [
            without_heredocs(text)[:_NAME_CHARS]
            for call in ([message.call] if message.call else message.calls)
            for key, text in calls.strings_in(call.arguments)
            if not _PROSE_KEY.search(key) or key == "keystrokes"
        ]
        names = set(map(_short_name, _NAME.findall(" ".join(texts)))) - known
        new[index] = sorted(n for n in names if _DISTINCTIVE_NAME.search(n) and n[:2] != "s/")
        known |= names
    return new


def _short_name(name: str) -> str:
    """A path's last two parts, since calls and outputs may start it from different folders."""
    return "/".join(name.split("/")[-2:])


def _occurrences(text: str, fragments: Collection[str]) -> Iterator[tuple[int, int]]:
    """The first and last line of each."""
    for fragment in fragments:
        line, counted, at = 0, 0, text.find(fragment)
        while at >= 0:
            line, counted = line + text.count("\n", counted, at), at
            yield line, line + fragment.count("\n")
            at = text.find(fragment, at + len(fragment))


def _targeted(
    text: str, request: calls.Request, file: str, targets: set[Target]
) -> Bool[np.ndarray, "N"]:
    listing = read_listing(text)
    used, numbers = np.zeros(len(listing.lines), bool), _line_numbers(listing, request)
    in_file = np.array([not p or not file or p.endswith(file) for p in listing.paths], bool)
    for first, last, whole_block in targets:
        if isinstance(first, int):
            if numbers is None:  # Any of these lines could be the one.
                used |= bool(request.read_paths) and len(used) <= _MAX_UNPLACED_LINES
                continue
            used |= (max(first, 1) <= numbers) & (
                numbers <= (last if isinstance(last, int) else first)
            )
            starts = np.flatnonzero(numbers == first).tolist() if isinstance(last, tuple) else []
        else:
            starts = _lines_with(text, listing, first)
        stops = _lines_with(text, listing, last) if starts and isinstance(last, tuple) else []
        for start in starts:
            stop = read_outline(text).ends[start] if whole_block else start
            if isinstance(last, int):
                stop = start + last
            elif last:
                at = bisect.bisect_right(stops, start)
                stop = stops[at] if at < len(stops) else len(used)
            used[start : stop + 1] = True
    return used & in_file


def _lines_with(text: str, listing: Listing, pieces: tuple[str, ...]) -> list[int]:
    lines = dict.fromkeys(first for first, _ in _occurrences(text, [max(pieces, key=len)]))
    return [i for i in lines if all(piece in listing.lines[i] for piece in pieces)]


def _line_numbers(listing: Listing, request: calls.Request) -> Int[np.ndarray, "N"] | None:
    """Each line's number in its file, or None if the output does not show where it starts."""
    count = len(listing.lines)
    if sum(map(bool, listing.numbers)) > count // 4:
        return np.array(listing.numbers)
    programs = [step[0] for step in request.steps if step[0] != "cd"]
    is_plain = not request.command or {*programs} <= {"cat", "sed", "head", "tail", "awk", "view"}
    if not is_plain or len(request.read_paths) > 1 or len(request.ranges) > 1:
        return None
    if not request.ranges and {*programs} & {"sed", "tail", "awk"}:
        return None
    first, last = request.ranges[0] if request.ranges else (1, count)
    is_wrapped = count > last - first + 1 or any(map(_WRAPPER_TAG.match, listing.lines[:1]))
    return None if is_wrapped else np.arange(first, first + count)
