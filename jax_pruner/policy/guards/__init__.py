"""What is kept whatever its score, judged from an output and the messages before it."""

import itertools
import re
from collections.abc import Collection, Iterator, Sequence

import numpy as np
from jaxtyping import Int

from jax_pruner.lines import count_lines, split_lines
from jax_pruner.policy.guards import prose, rows
from jax_pruner.policy.guards.calls import Request, file_name, read_request
from jax_pruner.policy.guards.failures import error_lines, failing_commands, warning_lines
from jax_pruner.policy.guards.listings import lines_holding, read_listing, uncoloured
from jax_pruner.policy.guards.log_prefixes import readings
from jax_pruner.policy.guards.long_json import long_json_span
from jax_pruner.policy.guards.named import named_spans
from jax_pruner.policy.guards.tasks import Task, contexts
from jax_pruner.policy.reasons import Reason
from jax_pruner.trajectories.model import Call, Message

REPEAT_TURNS = 5
SHORT_RANGE_LINES = 31
SHORT_RANGE_LINES_IN_SHORT_TASK = 61
SECOND_READ_LINES = 80
MAX_NOTICES = 20
_RANGE_WRAPPER_LINES = 5  # A tool may put a heading and a notice around the range.

_HUNK = re.compile(
    r"@@+ -\d+(?:,\d+)? (?:-\d+(?:,\d+)? )*\+\d+(?:,\d+)? @@|diff --(?:git|cc) \S"
    r"|\*\*\* (?:\d+,\d+ \*\*\*\*$|Begin Patch$)"
)
_PLAIN_HUNK = re.compile(r"^\d++(?:,\d++)?[acd]\d++(?:,\d++)?\n[<>]", re.MULTILINE)
_DIFF_HINT = re.compile(r"@@ -|diff --|\*\*\* [\dB]|\d\r?\n[\s\d:→|│]{0,12}[<>]")
_DIFF_COMMAND = re.compile(r"(?:color|s|ic|z)?diff|difft")
_CHANGED_LINE = re.compile(r"[-+](?![-+])")
_INSTRUCTING_TOOL = re.compile(
    r"skill|todo|(?:^|_)plan(?:$|_)|planmode|(?:sub_?|^|_)agent$|^(?:new_)?task(?:list|_tracker)?$"
    r"|(?:^|_)ask(?:$|_|user|human|follow)|user_?(?:input|question)|human|clarif|delegat|handoff"
    r"|instructions|(?:spawn|wait|run|call)_?(?:sub_?)?agent|fetch_rules|taskoutput"
)
_INSTRUCTION_FILE = re.compile(
    r"""(?:^|/)(?: (?:agents?|claude|gemini|qwen|skill|contributing|conventions)(?:\.\w+)?\.md
        | (?:[\w.-]*[_.-])?(?:plan|todo|tasks?|instructions?|runbook|handoff)\.(?:md|txt)
        | \.\w+rules | [\w-]+\.mdc | (?:skills|plans|rules|microagents)/.*\.md | TODO )$""",
    re.VERBOSE | re.IGNORECASE,
)
_ANSWER = re.compile(
    r"\s*+(?:(?:The )?[Uu]ser(?:'s| has)? (?:replied|answer|said|says|respon)"
    r"|---\s++name: .*\ndescription: |# AGENTS\.md|<skill\b)"
)
_FOLLOWS = re.compile(r"\b(?:follow|implement|according to|(?:described|steps) in|carry out)", re.I)
_REWRITES = re.compile(
    r"\b(?:convert|translate|re-?write|port|reformat|transcribe|proofread|summari[sz]e)\b", re.I
)
_NOTICE_WORDS = (
    *("truncat", "clipp", "omitt", "elid", "more", "showing", "lines total", "lines hidden"),
    *("exit", "currently", "in progress", "unmerged", "detached", "on branch", '"next', "both "),
)
_NOTICE = re.compile(
    r"""\s*+(?:
      (?:[\[(<…]|\.\.\.|--|NOTE:|Warning:)[^=]{0,200}?
        \b(?:truncated|clipped|omitted|elided|more\ \w+|showing|lines\ total|lines\ hidden|More--)
    | (?:.{0,300}\.\.\.\ ?)?(?:\w++\ ){0,3}(?:truncated|omitted|clipped)(?:[.\])]*$|\ (?:at|to|af))
    | .{0,300}(?:<response\ clipped>|…\d++\ \w++\ truncated…) | showing\ (?:\w++\ ){0,2}\d
    | (?:and\ |\+)?\d++\ more\ (?:lines|results|rows|matches|files|items|entries)
    | "(?:has_?more|truncated|next_?(?:page|cursor)\w*)":\ ?(?:true|"|\d)
    | \[?(?:(?:the\ )?(?:process|command|job|script)\ [^()=]{0,60}?)?
        exit(?:ed)?(?:\ with)?
        (?:\ (?:exit\ |non-zero\ )?(?:code|status):?\ |[_ ]?code[=:]\ ?|[=:]\ ?)-?\d
    | you\ are\ currently\ \w+ing | (?:interactive\ )?rebase\ in\ progress | on\ branch\ \S++$
    | you\ have\ unmerged\ paths | head\ detached\ (?:at|from) | both\ (?:modified|added):
    )""",
    re.VERBOSE | re.IGNORECASE,
)


def whole_outputs(
    messages: Sequence[Message], wanted: Collection[int] | None = None
) -> dict[int, Reason]:
    """The outputs that stay whole, and so need no score. By default, all are looked at."""
    if wanted is None:
        wanted = [index for index, message in enumerate(messages) if message.role == "tool"]
    repeated, whole = repeated_outputs(messages), {}
    for index, task, thought in contexts(messages, wanted):
        if index in repeated:
            whole[index] = Reason.REPEAT
        elif reason := _reason_to_stay_whole(messages[index], task, thought):
            whole[index] = reason
        elif _is_narrower_read(messages, index):
            whole[index] = Reason.REQUESTED
    return whole


def guarded_lines(
    messages: Sequence[Message], wanted: Collection[int]
) -> dict[int, Int[np.ndarray, "N"]]:
    """For each wanted output, each line's `Reason` to stay, or 0."""
    return {
        index: _line_reasons(messages[index], task, thought)
        for index, task, thought in contexts(messages, wanted)
    }


def repeated_outputs(messages: Sequence[Message]) -> set[int]:
    """Outputs that repeat a recent one for the same call: the agent wanted what was cut."""
    recent: dict[str, list[tuple[int, Call | None]]] = {}
    repeated, turn = set(), 0
    for index, message in enumerate(messages):
        turn += message.role == "assistant"
        if message.role == "tool":
            seen = [
                (t, call) for t, call in recent.get(message.text, ()) if turn - t <= REPEAT_TURNS
            ]
            others = [(t, call) for t, call in seen if call != message.call]
            if len(others) < len(seen):
                repeated.add(index)
            recent[message.text] = [*others, (turn, message.call)]
    return repeated


def holds_diff(text: str) -> bool:
    """A diff with a line missing no longer applies."""
    if not _DIFF_HINT.search(uncoloured(text)):
        return False
    codes = read_listing(text).codes
    return any(map(_HUNK.match, codes)) or _PLAIN_HUNK.search("\n".join(codes)) is not None


def _reason_to_stay_whole(output: Message, task: Task, thought: str) -> Reason | None:
    text, request = output.text, read_request(output.call)
    if holds_diff(text) or _is_bare_diff(text, request):
        return Reason.DIFF
    task_files = [path for path in request.read_paths if _is_named(path, task)]
    if (
        _INSTRUCTING_TOOL.search(request.tool)
        or _ANSWER.match(text)
        or any(_INSTRUCTION_FILE.search(path[-200:]) for path in request.read_paths)
        or (any(path.endswith(".md") for path in task_files) and _FOLLOWS.search(task.short))
    ):
        return Reason.INSTRUCTIONS
    if task_files and _REWRITES.search(task.short):
        return Reason.REWRITTEN
    limit = SHORT_RANGE_LINES_IN_SHORT_TASK if task.short else SHORT_RANGE_LINES
    asked = sum(last - first + 1 for first, last in request.ranges)
    if 0 < asked <= limit and count_lines(text) <= asked + _RANGE_WRAPPER_LINES:
        return Reason.REQUESTED
    if task.short and len(text) <= prose.WHOLE_PROSE_CHARS:
        if prose.is_document(text, request):
            return Reason.PROSE
        if task.is_in_other_script and request.read_paths and not rows.is_source(text, request):
            return Reason.UNREAD_TASK
    return Reason.ROW if rows.is_short_answer(text, request, task, thought) else None


def _is_narrower_read(messages: Sequence[Message], index: int) -> bool:
    """Whether the agent went back for part of what it has just read, perhaps because of a cut."""
    request = read_request(messages[index].call)
    if len(request.ranges) != 1 or count_lines(messages[index].text) > SECOND_READ_LINES:
        return False
    (first, last), files = request.ranges[0], set(map(file_name, request.read_paths))
    for message in messages[max(index - 2 * REPEAT_TURNS, 0) : index]:
        earlier = read_request(message.call)
        if message.call != messages[index].call and files & {*map(file_name, earlier.read_paths)}:
            spans = earlier.ranges or [(1, count_lines(message.text))]
            if any(start <= first and last <= stop for start, stop in spans):
                return True
    return False


def _is_named(path: str, task: Task) -> bool:
    name = file_name(path)
    return len(name) > 3 and name in task.short


def _is_bare_diff(text: str, request: Request) -> bool:
    """A diff without hunk headers: side by side, filtered, or only signed lines."""
    if any(_DIFF_COMMAND.fullmatch(step[0]) for step in request.steps[-1:]):
        return True
    if "+" not in text or "-" not in text:
        return False
    listing = read_listing(text)
    signs = [code[0] for code in listing.codes if _CHANGED_LINE.match(code)]
    if "diff" in request.tool or re.search(r"\bdiff\b|\.patch\b|git show", request.command):
        return len(set(signs)) == 2
    if any(a[:4] + b[:4] == "--- +++ " for a, b in itertools.pairwise(listing.codes[:5])):
        return True
    return min(signs.count("+"), signs.count("-")) >= max(len(listing.codes) / 6, 2)


def _line_reasons(output: Message, task: Task, thought: str) -> Int[np.ndarray, "N"]:
    text, request = output.text, read_request(output.call)
    lines = split_lines(text)
    reasons = np.zeros(len(lines), np.uint8)
    # A line with several reasons gets the last of them.
    reasons[[i for i, line in enumerate(lines) if long_json_span(line)]] = Reason.LONG_JSON
    reasons[list(rows.answering_rows(text, request, task, thought))] = Reason.ROW
    if task.short and prose.is_document(text, request):
        for line in rows.mentions(text, range(len(lines)), task):
            reasons[prose.paragraph_around(text, line)] = Reason.PROSE
    for first, last in named_spans(output, request, task, thought):
        reasons[first : last + 1] = Reason.NAMED
    notices = list(_notices(text, lines))
    reasons[notices[: MAX_NOTICES // 2] + notices[-MAX_NOTICES // 2 :]] = Reason.NOTICE
    errors = error_lines(lines)
    if errors.any():
        reasons[errors] = reasons[failing_commands(lines, errors)] = Reason.ERROR
    else:
        reasons[warning_lines(lines)] = Reason.WARNING
    return reasons


def _notices(text: str, lines: Sequence[str]) -> Iterator[int]:
    """Lines that say that the view is partial, how a command ended, or what Git is in."""
    for index in lines_holding(text, _NOTICE_WORDS):
        if any(map(_NOTICE.match, [*readings(lines[index]), lines[index][-300:]])):
            yield index
