"""Any trajectory as chat messages, in which each tool output has a message to carry its labels."""

import json
from typing import Any

from jax_pruner.trajectories import Message, Trajectory
from jax_pruner.trajectories.formats.fields import as_dict
from jax_pruner.trajectories.model import Span

Chat = dict[str, Any]
Label = dict[str, Any]  # `kept_lines`, counted within the output's own text, and `_NOTES`.

_NOTES = ("label_confidence", "labelled_by")


def as_chat(document: Any, trajectory: Trajectory) -> Chat:
    """The document itself, if it already has that form."""
    if all(has_own_message(document, output) for output in trajectory.outputs.values()) and (
        isinstance(as_dict(document).get("messages"), list)
    ):
        return document
    messages = []
    ids: dict[int | str, str] = {}  # By identity first, as parallel calls may be equal.
    for index, message in enumerate(trajectory.messages):
        entry: dict[str, Any] = {"role": message.role, "content": message.text}
        for number, call in enumerate(message.calls):
            ids[id(call)] = ids[str(call)] = call_id = f"call_{index}_{number}"
            arguments = json.dumps(call.arguments, ensure_ascii=False, default=str)
            function = {"name": call.name, "arguments": arguments}
            entry.setdefault("tool_calls", []).append(
                {"id": call_id, "type": "function", "function": function}
            )
        if message.role == "tool":
            answered = ids.get(id(message.call)) or ids.get(str(message.call))
            entry["tool_call_id"] = answered or f"call_{index}"
            entry |= {"name": message.call.name} if message.call and not answered else {}
        messages.append(entry | (label_of(document, message) or {}))
    known = {key: as_dict(document).get(key) for key in ("id", "source")}
    known |= {"instance_id": trajectory.task_id, "tools": trajectory.tools}
    return {key: value for key, value in known.items() if value} | {"messages": messages}


def has_own_message(document: Any, output: Message) -> bool:
    match output.path:
        case ("messages", int(at), "content", *_) if output.part == 0:
            message = document["messages"][at]
            return isinstance(message["content"], str) or message["role"] == "tool"
    return False


def label_of(document: Any, output: Message) -> Label | None:
    if output.kept_lines is None:
        return None
    notes: Label = {}
    path: tuple[Any, ...] = output.path or ()
    for step in path:
        if not isinstance(document, dict | list):
            break
        notes |= {key: value for key in _NOTES if (value := as_dict(document).get(key))}
        document = document[step]
    return {"kept_lines": list(output.kept_lines)} | notes


def set_label(chat: Chat, output: Message, label: Label) -> None:
    """A message's labels count its lines from the top, a scaffold's wrapper included."""
    assert output.path is not None
    above = 0
    if output.sent and output.sent.inner and isinstance(span := output.sent.inner[0], Span):
        above = output.sent.text.count("\n", 0, span.start)
    lines = [above + number for number in label["kept_lines"]]
    chat["messages"][output.path[1]] |= label | {"kept_lines": lines}
