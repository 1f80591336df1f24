"""OpenAI chat messages: a list of them, or an object that has one under `messages`."""

import json
from collections.abc import Iterator
from typing import Any

from jax_pruner.errors import PrunerError
from jax_pruner.trajectories.model import Call, JsonPath, Message, Role, Trajectory

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}


def recognises(document: Any) -> bool:
    return isinstance(document.get("messages") if isinstance(document, dict) else document, list)


def read(document: Any) -> Trajectory:
    if isinstance(document, list):
        return Trajectory(tuple(read_messages(document, ())))
    task_id = document.get("instance_id", document.get("id"))
    messages = tuple(read_messages(document["messages"], ("messages",)))
    return Trajectory(messages, None if task_id is None else str(task_id))


def read_messages(items: list[Any], path: JsonPath) -> Iterator[Message]:
    """Each text part of a tool message becomes an output of its own."""
    calls_by_id: dict[str, Call] = {}
    unanswered: list[Call] = []
    for index, item in enumerate(items):
        try:
            if not isinstance(item, dict) or not isinstance(item.get("role"), str):
                raise PrunerError("it has no 'role'")
            role = _ROLES.get(item["role"].lower(), "user")
            texts = _texts(item.get("content"), (*path, index, "content"))
            if role != "tool":
                calls = _calls(item)
                if role == "assistant":
                    calls_by_id.update(calls)
                    unanswered = [call for _, call in reversed(calls)]
                thought = item.get("reasoning_content")
                parts = [thought] if thought and isinstance(thought, str) else []
                text = "\n".join([*parts, *texts.values()])
                yield Message(role, text, tuple(call for _, call in calls))
                continue
            if item.get("tool_call_id") is not None:
                call = calls_by_id.get(str(item["tool_call_id"]))
            else:
                call = unanswered.pop() if unanswered else None
            labels = read_labels(item, "kept_lines")
            if labels is not None and len(texts) > 1:
                raise PrunerError("'kept_lines' is ambiguous on content with several text parts")
            for place, text in texts.items():
                yield Message("tool", text, call=call, path=place, kept_lines=labels)
        except PrunerError as error:
            raise PrunerError(f"message {index + 1}: {error}") from error


def read_call(call: Any) -> Call:
    """Takes `{name, arguments}`, bare or under `function`; arguments may be a JSON string."""
    if isinstance(call, dict):
        call = call.get("function") or call.get("custom") or call
    if not isinstance(call, dict):
        raise PrunerError("a tool call is not an object")
    arguments = given = call.get("arguments") or call.get("input") or {}
    if isinstance(given, str):
        try:
            arguments = json.loads(given)
        except (ValueError, RecursionError):  # Models do write broken JSON.
            arguments = None
    name = str(call.get("name", ""))
    return Call(name, arguments if isinstance(arguments, dict) else {"input": given})


def read_labels(item: dict[str, Any], key: str) -> tuple[int, ...] | None:
    if (labels := item.get(key)) is None:
        return None
    if not isinstance(labels, list) or any(type(number) is not int for number in labels):
        raise PrunerError(f"{key!r} is not a list of line numbers")
    return tuple(labels)


def _calls(item: dict[str, Any]) -> list[tuple[str, Call]]:
    calls = item.get("tool_calls") or list(filter(None, [item.get("function_call")]))
    if not isinstance(calls, list):
        raise PrunerError("'tool_calls' is not a list")
    parsed = [read_call(call) for call in calls]
    return [(str(raw.get("id")), call) for raw, call in zip(calls, parsed, strict=True)]


def _texts(content: Any, path: JsonPath) -> dict[JsonPath, str]:
    """The text in a message's content, by where it lies. Images and structured data have none."""
    if isinstance(content, str):
        return {path: content}
    texts = {}
    for index, part in enumerate(content if isinstance(content, list) else ()):
        if isinstance(part, str):
            texts[(*path, index)] = part
        elif isinstance(part, dict) and isinstance(part.get("text"), str):
            texts[(*path, index, "text")] = part["text"]
    return texts
