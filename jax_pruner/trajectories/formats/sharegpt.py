"""ShareGPT conversations: turns with `from` and `value`."""

from typing import Any

from jax_pruner.errors import PrunerError
from jax_pruner.trajectories.formats import fields
from jax_pruner.trajectories.formats.fields import as_dict, as_text, text_of, texts_in
from jax_pruner.trajectories.formats.transcript import Transcript
from jax_pruner.trajectories.model import Trajectory


def is_entry(item: dict[str, Any]) -> bool:
    return isinstance(item.get("from"), str) and "value" in item


def read(document: Any) -> Trajectory | None:
    if not (found := fields.find_list(document, ("conversations", "conversation"), is_entry)):
        return None
    (turns, path), transcript = found, Transcript()
    if system := as_text(as_dict(document).get("system")):
        transcript.say("system", system)
    for index, turn in enumerate(map(as_dict, turns)):
        if not is_entry(turn):
            raise PrunerError(f"turn {index + 1}: it has no 'from' and 'value'")
        speaker, value = turn["from"].strip().lower(), turn["value"]
        texts = texts_in(value, (*path, index, "value"))
        if speaker in ("observation", "tool", "function_response"):
            transcript.answer(texts, labels=fields.read_labels(turn))
        elif speaker == "function_call" and (made := fields.parsed(value)):
            calls = [c for c in (made if isinstance(made, list) else [made]) if as_dict(c)]
            transcript.say("assistant", "", [(None, fields.read_call(call)) for call in calls])
        elif speaker in ("gpt", "assistant", "function_call"):
            transcript.say("assistant", text_of(value))
        elif speaker == "system":
            transcript.say("system", text_of(value))
        else:
            transcript.hear(texts, fields.read_labels(turn))
    return transcript.finish(document)
