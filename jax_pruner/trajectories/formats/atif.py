"""Harbor's Agent Trajectory Interchange Format: steps, each with its calls and their results."""

from typing import Any

from jax_pruner.trajectories.formats import fields
from jax_pruner.trajectories.formats.fields import as_dict, as_list, as_text, text_of, texts_in
from jax_pruner.trajectories.formats.transcript import Transcript
from jax_pruner.trajectories.model import Role, Trajectory

_ROLES: dict[str, Role] = {"agent": "assistant", "system": "system"}


def read(document: Any) -> Trajectory | None:
    found = fields.find_list(
        document, ("steps",), lambda step: {"step_id", "source"} <= step.keys()
    )
    if not found:
        return None
    (steps, path), transcript = found, Transcript()
    for index, step in enumerate(map(as_dict, steps)):
        calls = [
            (as_dict(call).get("tool_call_id"), fields.read_call(call))
            for call in as_list(step.get("tool_calls"))
        ]
        role = _ROLES.get(as_text(step.get("source")), "user")
        transcript.say(
            role, text_of(step.get("message")), calls, text_of(step.get("reasoning_content"))
        )
        results = as_list(as_dict(step.get("observation")).get("results"))
        for number, result in enumerate(map(as_dict, results)):
            place = (*path, index, "observation", "results", number, "content")
            texts, labels = texts_in(result.get("content"), place), fields.read_labels(result)
            transcript.answer(texts, result.get("source_call_id"), labels=labels)
    tools = as_dict(as_dict(document).get("agent")).get("tool_definitions")
    return transcript.finish(document, tools=tools)
