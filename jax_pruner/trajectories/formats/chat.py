"""Chat messages: OpenAI's, Anthropic's blocks, and results that arrive as user turns."""

from typing import Any

from jax_pruner.errors import PrunerError
from jax_pruner.trajectories.formats import fields
from jax_pruner.trajectories.formats.fields import as_dict, as_list, as_text, text_of, texts_in
from jax_pruner.trajectories.formats.transcript import Transcript
from jax_pruner.trajectories.model import Call, JsonPath, Role, Trajectory

_KEYS = ("messages", "conversations", "conversation", "trajectory", "history")
_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "assistant": "assistant",
    "model": "assistant",
    "tool": "tool",
    "function": "tool",
    "ipython": "tool",
    "observation": "tool",
}


def is_entry(item: dict[str, Any]) -> bool:
    return isinstance(item.get("role"), str)


def read(document: Any) -> Trajectory | None:
    found = fields.find_list(document, _KEYS, is_entry)
    if found is None:
        return Trajectory(()) if [] in (document, as_dict(document).get("messages")) else None
    transcript = Transcript()
    if system := text_of(as_dict(document).get("system")):
        transcript.say("system", system)
    add_messages(transcript, *found)
    return transcript.finish(document)


def add_messages(transcript: Transcript, items: list[Any], path: JsonPath) -> None:
    for index, item in enumerate(items):
        try:
            add_message(transcript, item, (*path, index))
        except PrunerError as error:
            raise PrunerError(f"message {index + 1}: {error}") from error


def role_of(item: Any) -> Role:
    if not isinstance(item, dict) or not is_entry(item):
        raise PrunerError("it has no 'role'")
    return _ROLES.get(item["role"].strip().lower(), "user")


def call_id_of(item: dict[str, Any]) -> Any:
    return item.get("tool_call_id") or next(iter(as_list(item.get("tool_call_ids"))), None)


def add_message(transcript: Transcript, item: Any, path: JsonPath) -> None:
    role, content, path = role_of(item), item.get("content"), (*path, "content")
    texts = texts_in(content, path)
    if role == "tool":
        name, labels = as_text(item.get("name")), fields.read_labels(item)
        return transcript.answer(texts, call_id_of(item), name=name, labels=labels)
    thoughts, calls, has_results = [item.get("reasoning_content")], _calls(item), False
    for index, block in enumerate(map(as_dict, as_list(content))):
        kind = as_text(block.get("type"))
        if kind == "thinking":
            thoughts.append(block.get("thinking"))
        elif kind == "tool_use":
            calls.append((block.get("id"), fields.read_call(block)))
        elif kind == "tool_result":
            result = texts_in(block.get("content"), (*path, index, "content"))
            transcript.answer(result, block.get("tool_use_id"), labels=fields.read_labels(block))
            has_results = True
    if role != "user":
        reasoning = "\n".join(filter(None, map(as_text, thoughts)))
        transcript.say(role, "\n".join(texts.values()), calls, reasoning)
    elif texts or not has_results:
        transcript.hear(texts, fields.read_labels(item))


def _calls(item: dict[str, Any]) -> list[tuple[Any, Call]]:
    calls = item.get("tool_calls") or list(filter(None, [item.get("function_call")]))
    if not isinstance(calls := fields.parsed(calls), list):
        raise PrunerError("'tool_calls' is not a list")
    return [(as_dict(call).get("id"), fields.read_call(call)) for call in calls]
