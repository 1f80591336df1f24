"""Tool calls that a model wrote in its prose, for scaffolds without function calling."""

import re

from jax_pruner.trajectories.formats.fields import parsed, read_call
from jax_pruner.trajectories.model import Call

# Each may run to the end, as generation often stops at the closing tag.
_FUNCTION = re.compile(r"<function=([^>\n]{1,200})>(.*?)(?:</function>|\Z)", re.DOTALL)
_PARAMETER = re.compile(r"<parameter=([^>\n]{1,200})>(.*?)(?:</parameter>|\Z)", re.DOTALL)
_JSON_CALL = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.DOTALL)
_COMMAND = re.compile(
    r"^```[\w-]*[ \t]*\r?\n(.*?)(?:^```|\Z)|<(command|execute_\w+)>(.*?)(?:</\2>|\Z)",
    re.DOTALL | re.MULTILINE,
)


def split_calls(text: str) -> tuple[str, list[Call]]:
    """The thought, and the calls that were written in it."""
    if functions := _FUNCTION.findall(text):
        return _FUNCTION.sub("", text).strip(), [
            Call(name, {key: value.strip("\n") for key, value in _PARAMETER.findall(body)})
            for name, body in functions
        ]
    if calls := [c for c in map(parsed, _JSON_CALL.findall(text)) if isinstance(c, dict)]:
        return _JSON_CALL.sub("", text).strip(), [read_call(call) for call in calls]
    if blocks := list(_COMMAND.finditer(text)):
        last = blocks[-1]
        command = (last[1] or last[3] or "").strip()
        thought = (text[: last.start()] + text[last.end() :]).strip()
        return thought, [Call("bash", {"command": command})]
    return text, []
