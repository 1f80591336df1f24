"""Codex rollouts: a log whose `response_item` entries each hold an item of the Responses API."""

from typing import Any

from jax_pruner.trajectories.formats import fields, responses
from jax_pruner.trajectories.formats.fields import as_dict, as_text
from jax_pruner.trajectories.formats.transcript import Transcript
from jax_pruner.trajectories.model import Trajectory

_KINDS = ("session_meta", "response_item", "event_msg", "turn_context")


def is_entry(item: dict[str, Any]) -> bool:
    return item.get("type") in _KINDS and isinstance(item.get("payload"), dict)


def session_opened_by(entry: dict[str, Any]) -> Any:
    return as_dict(entry.get("payload")).get("id") if entry.get("type") == "session_meta" else None


def read(document: Any) -> Trajectory | None:
    if not fields.find_list(document, (), is_entry):
        return None
    transcript = Transcript(joins_turns=True)
    for index, entry in enumerate(map(as_dict, document)):
        payload = as_dict(entry.get("payload"))
        if entry.get("type") == "response_item":
            responses.add_item(transcript, payload, (index, "payload"))
        elif instructions := as_text(as_dict(payload.get("base_instructions")).get("text")):
            transcript.say("system", instructions)
    return transcript.finish()
