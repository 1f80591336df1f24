"""Claude Code sessions: a log of Anthropic messages, among entries of other kinds.

`toolUseResult` is an archival copy that the model is never sent, so it stays.
"""

from typing import Any

from jax_pruner.trajectories.formats import chat, fields
from jax_pruner.trajectories.formats.fields import as_dict
from jax_pruner.trajectories.formats.transcript import Transcript
from jax_pruner.trajectories.model import Trajectory

_MARKS = ("sessionId", "session_id", "leafUuid", "messageId")


def is_entry(item: dict[str, Any]) -> bool:
    return isinstance(item.get("type"), str) and (
        any(item.get(key) for key in _MARKS) or chat.is_entry(as_dict(item.get("message")))
    )


def session_opened_by(entry: dict[str, Any]) -> Any:
    is_root = entry.get("parentUuid", "") is None and not entry.get("isSidechain")
    return entry.get("sessionId") if is_root else None


def read(document: Any) -> Trajectory | None:
    if not fields.find_list(document, (), lambda item: is_entry(item) and not chat.is_entry(item)):
        return None
    transcript = Transcript(joins_turns=True)
    for index, entry in enumerate(map(as_dict, document)):
        if chat.is_entry(message := as_dict(entry.get("message"))):
            chat.add_message(transcript, message, (index, "message"))
    return transcript.finish()
