"""What scaffolds put around a tool's output: exit codes, tags, headers and footers.

They are recognised in every format, since converted corpora carry their scaffold's wrappers.
"""

import re
from collections.abc import Iterator

from jax_pruner.trajectories.formats.fields import as_dict, parsed
from jax_pruner.trajectories.model import Embedded, JsonPath, Span

_HEADER = re.compile(
    r"""(?:
      (?i:observation):(?:\r?\n|\ ) | EXECUTION\ RESULT\ of\ \[.*\]:\r?\n  # SWE-agent, OpenHands
    | (?:(?:Chunk\ ID|Wall\ time|Exit\ code|Process|Original\ token|Total\ output)\b.*\n){1,8}
        Output:\n  # Codex
    | Exit\ code:?\ -?\d+\n  # Claude Code
    | (?:Current\ terminal\ state|New\ Terminal\ Output|Current\ Terminal\ Screen):\n  # Terminus
    | (?P<mini>(?:<exception>(?s:.*?)</exception>\s*)?<returncode>-?\d+</returncode>(?:\r?\n)?)
    ){1,3}""",
    re.VERBOSE,
)
_FOOTER_LINE = re.compile(
    r"""\n(?:
      \((?:Open\ file|Current\ directory):\ .*\) | bash-\$  # SWE-agent
    | \[(?:The\ command\ (?:completed|has\ no\ new|timed\ out)|Command\ finished  # OpenHands
        |(?:Jupyter\ )?(?i:current\ working\ directory|Python\ interpreter):).*\]
    )\s*""",
    re.VERBOSE,
)
_ANNOUNCED = re.compile(
    r"OBSERVATION:\r?\n|EXECUTION RESULT of \[|<returncode>|<exception>|\{\s*\"returncode\":"
)
_NEXT_RESPONSE = re.compile(r"\n?</tool_response>\s*<tool_response>\n?")
_JSON_OUTPUTS = ("output", "output_head", "output_tail", "stdout", "stderr")


def unwrap(text: str) -> dict[JsonPath, str]:
    """The tool's own text within a result, by where it lies; long results have several pieces."""
    if text.startswith("{") and ('"returncode"' in text or '"exit_code"' in text):
        result = as_dict(parsed(text))
        keys = [key for key in _JSON_OUTPUTS if isinstance(result.get(key), str)]
        if keys and {"returncode", "exit_code"} & {*result, *as_dict(result.get("metadata"))}:
            return {(Embedded.JSON, key): result[key] for key in keys}
    spans = list(_spans(text))
    if spans == [(0, len(text))]:
        return {(): text}
    return {(span,): text[span.start : span.stop] for span in spans}


def is_result(text: str, after_call: bool, observes: bool = True) -> bool:
    """Whether the user turn after an assistant's is really a tool's result, by its wrapper.

    A person may write "Observation:" too, so alone it counts only if a scaffold `observes`.
    """
    if _ANNOUNCED.match(text) or _is_tagged(text):
        return () not in unwrap(text)
    if after_call and text.startswith("Observation:"):
        header = _HEADER.match(text)
        if observes or (header and header["mini"]) or _footer_start(text) < len(text):
            return True
    return after_call and text.endswith(")\nbash-$")


def _spans(text: str) -> Iterator[Span]:
    header = _HEADER.match(text)
    start = header.end() if header else 0
    if header and header["mini"] and (spans := _mini_spans(text, start)):
        yield from spans
    elif _is_tagged(text):
        start = len("<tool_response>") + text.startswith("<tool_response>\n")
        for edge in _NEXT_RESPONSE.finditer(text, start):
            yield Span(start, edge.start())
            start = edge.end()
        yield Span(start, text.rindex("</tool_response>"))
    else:
        yield Span(start, max(start, _footer_start(text)))


def _is_tagged(text: str) -> bool:
    return text.startswith("<tool_response>") and text.rstrip().endswith("</tool_response>")


def _mini_spans(text: str, at: int) -> list[Span]:
    """mini-swe-agent's `<output>`, or its `<output_head>` and `<output_tail>`."""

    def between(opening: str, closing: int, after: int) -> Span | None:
        start = text.find(opening, after, max(closing, 0))
        return Span(start + len(opening), closing) if start >= 0 else None

    if text.startswith("<output>\n", at):
        spans = [between("<output>\n", text.rfind("</output>"), at)]
    else:
        middle = text.find("\n</output_head>\n<elided_chars>", at)
        tail = between("<output_tail>\n", text.rfind("\n</output_tail>"), max(middle, at))
        spans = [between("<output_head>\n", middle, at), tail]
    return [span for span in spans if span]


def _footer_start(text: str) -> int:
    stop, end = len(text), len(text.rstrip())
    while end > 0:
        if text.endswith("</system-reminder>", 0, end):  # Claude Code
            start = text.rfind("\n<system-reminder>", 0, end)
        else:
            start = text.rfind("\n", 0, end)
            start = start if start >= 0 and _FOOTER_LINE.fullmatch(text, start, end) else -1
        if start < 0:
            break
        stop = end = start
    return stop
