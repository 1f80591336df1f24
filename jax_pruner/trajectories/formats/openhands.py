"""OpenHands events: a list of actions and observations, or a row that has one under `history`."""

from collections.abc import Iterator
from typing import Any

from jax_pruner.trajectories.formats import fields
from jax_pruner.trajectories.formats.fields import as_dict, as_list, as_text, texts_in
from jax_pruner.trajectories.formats.transcript import Transcript
from jax_pruner.trajectories.model import Call, JsonPath, Trajectory

# The scaffold's own events, which are neither calls nor results.
_INTERNAL = ("null", "recall", "change_agent_state", "agent_state_changed", "condensation")
# Actions also carry the runtime's settings, which the model did not write.
_ARGUMENTS = (
    *("command", "code", "path", "view_range", "url", "browser_actions", "name", "arguments"),
    *("content", "file_text", "old_str", "new_str", "insert_line", "translated_ipython_code"),
    "final_thought",
)


def is_entry(item: dict[str, Any]) -> bool:
    if "role" in item:
        return False
    if isinstance(item.get("observation"), str):
        return isinstance(item.get("content"), str)
    return isinstance(item.get("action"), str) and any(key in item for key in ("args", *_ARGUMENTS))


def read(document: Any) -> Trajectory | None:
    history = as_list(as_dict(document).get("history"))
    if not (found := fields.find_list(document, ("history",), is_entry)):
        if not (history and fields.find_list(history[0], (), is_entry)):
            return None
        found = history, ("history",)
    transcript = Transcript()
    for event, path in _events(*found):
        if (kind := as_text(event.get("action") or event.get("observation"))) in ("", *_INTERNAL):
            continue
        if event.get("action"):
            _add_action(transcript, kind, event)
        else:
            texts = texts_in(event.get("content"), (*path, "content"))
            transcript.answer(
                texts, event.get("cause"), name=kind, labels=fields.read_labels(event)
            )
    return transcript.finish(document)


def _events(items: list[Any], path: JsonPath) -> Iterator[tuple[dict[str, Any], JsonPath]]:
    for index, item in enumerate(items):
        if isinstance(item, list):  # Old logs pair each action with its observation.
            yield from _events(item, (*path, index))
        else:
            yield as_dict(item), (*path, index)


def _add_action(transcript: Transcript, kind: str, event: dict[str, Any]) -> None:
    given = as_dict(event.get("args")) or event
    if kind == "system":
        transcript.say("system", as_text(given.get("content")))
    elif kind == "message":
        by_agent = event.get("source") == "agent" or given.get("wait_for_response")
        transcript.say("assistant" if by_agent else "user", as_text(given.get("content")))
    else:
        name = as_text(as_dict(event.get("tool_call_metadata")).get("function_name")) or kind
        call = Call(name, {key: given[key] for key in _ARGUMENTS if given.get(key)})
        transcript.say("assistant", as_text(given.get("thought")), [(event.get("id"), call)])
