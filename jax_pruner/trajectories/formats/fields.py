"""Reading the pieces that many formats share, from documents that may hold anything."""

import json
from collections.abc import Callable
from typing import Any

from jax_pruner.errors import PrunerError
from jax_pruner.trajectories import limits
from jax_pruner.trajectories.model import Call, Embedded, JsonPath


def as_dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def parsed(value: Any) -> Any:
    """What a string of JSON holds, or None; tables often store nested fields that way."""
    if not isinstance(value, str):
        return value
    try:
        held = json.loads(value)
    except (ValueError, RecursionError):
        return None
    brackets = value.count("[") + value.count("{")
    return None if brackets > limits.MAX_DEPTH and limits.is_too_deep(held) else held


def find_list(
    document: Any, keys: tuple[str, ...], is_entry: Callable[[dict[str, Any]], bool]
) -> tuple[list[Any], JsonPath] | None:
    """A list that has such entries, and its path: the document itself, or one of its fields."""
    places: list[tuple[Any, JsonPath]] = [(document, ())]
    if isinstance(document, dict):
        places = [(document.get(key), (key,)) for key in keys]
    for items, path in places:
        if isinstance(items, str) and path:
            items, path = parsed(items), (*path, Embedded.JSON)
        if isinstance(items, list) and any(isinstance(i, dict) and is_entry(i) for i in items):
            return items, path
    return None


def texts_in(content: Any, path: JsonPath = ()) -> dict[JsonPath, str]:
    """The text in a message's content, by where it lies. Images and structured data have none."""
    if isinstance(content, str):
        return {path: content}
    texts: dict[JsonPath, str] = {}
    for index, part in enumerate(as_list(content)):
        if isinstance(part, str):
            texts[(*path, index)] = part
        elif isinstance(part, dict) and isinstance(part.get("text"), str):
            texts[(*path, index, "text")] = part["text"]
    return texts


def text_of(*contents: Any) -> str:
    return "\n".join(text for content in contents if content for text in texts_in(content).values())


def read_call(call: Any) -> Call:
    """Takes `{name, arguments}`, bare or under `function`; arguments may be a JSON string."""
    if isinstance(call, dict):
        call = call.get("function") or call.get("custom") or call
    if not isinstance(call, dict):
        raise PrunerError("a tool call is not an object")
    given = call.get("arguments") or call.get("input") or {}
    if isinstance(given, dict):  # In a table, each call has every other call's keys, as nulls.
        given = {key: value for key, value in given.items() if value is not None}
    arguments = parsed(given)  # Models do write broken JSON.
    name = as_text(call.get("name") or call.get("function_name"))
    return Call(name, arguments if isinstance(arguments, dict) else {"input": given})


def read_labels(item: dict[str, Any], key: str = "kept_lines") -> tuple[int, ...] | None:
    if (labels := item.get(key)) is None:
        return None
    if not isinstance(labels, list) or any(type(number) is not int for number in labels):
        raise PrunerError(f"{key!r} is not a list of line numbers")
    return tuple(labels)
