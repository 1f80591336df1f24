"""SWE-agent's `.traj` files, in text or function-calling style.

An output stands in `history`, in its step's `observation`, and in the prompt that each later step
may record. All are given the same text, so that the file still agrees with itself.
"""

import collections
from dataclasses import replace
from typing import Any

from jax_pruner.trajectories.formats import chat, fields
from jax_pruner.trajectories.formats.fields import as_dict, as_list, as_text, text_of, texts_in
from jax_pruner.trajectories.formats.transcript import Transcript
from jax_pruner.trajectories.model import Call, JsonPath, Span, Trajectory


def read(document: Any) -> Trajectory | None:
    if not (found := fields.find_list(as_dict(document), ("trajectory",), _is_step)):
        return None
    steps = [(as_dict(step), (*found[1], number)) for number, step in enumerate(found[0])]
    history, path = fields.find_list(document, ("history",), chat.is_entry) or ([], ())
    prompts, transcript = _recorded_prompts(steps), Transcript()
    taken, waiting = 0, False  # Steps that the history has acted on, and whether the last is open.
    for index, item in enumerate(history):
        role = chat.role_of(item)
        if item.get("is_demo"):
            transcript.say("user", text_of(item.get("content")))
        elif role == "tool" or (role == "user" and waiting):
            answered = steps[taken - 1] if waiting and taken <= len(steps) else ({}, ())
            _add_result(transcript, item, (*path, index), answered, prompts[index])
            waiting = False
        else:
            chat.add_message(transcript, item, (*path, index))
            taken, waiting = taken + (role == "assistant"), role == "assistant"
    for step, place in steps[taken - waiting :]:  # The history ends before the last result.
        if not waiting:
            call = Call("bash", {"command": as_text(step.get("action")).strip()})
            transcript.say("assistant", as_text(step.get("thought")), [(None, call)])
        transcript.answer(texts_in(step.get("observation"), (*place, "observation")))
        waiting = False
    return transcript.finish(document)


def _is_step(item: dict[str, Any]) -> bool:
    return "action" in item and "observation" in item and "role" not in item


def _add_result(
    transcript: Transcript,
    item: dict[str, Any],
    path: JsonPath,
    step: tuple[dict[str, Any], JsonPath],
    prompts: dict[str, list[JsonPath]],
) -> None:
    texts = texts_in(item.get("content"), (*path, "content"))
    observation, whole = as_text(step[0].get("observation")), next(iter(texts.values()), "")
    # The step says where the output lies, whatever template was put around it.
    pieces: dict[JsonPath, str] | None = None
    if observation and len(texts) == 1 and (start := whole.find(observation)) >= 0:
        pieces = {(Span(start, start + len(observation)),): observation}
    first, labels = len(transcript.messages), fields.read_labels(item)
    call_id, role = chat.call_id_of(item), chat.role_of(item)
    transcript.answer(texts, call_id, labels=labels, role=role, pieces=pieces)
    for index, output in enumerate(transcript.messages[first:], first):
        _, sent, inner = output.sent or (role, output.text, ())
        copies = [(*place, *(inner or ())) for place in prompts[sent]]
        copies += [(*step[1], "observation")] if pieces else []
        transcript.messages[index] = replace(output, copies=tuple(copies))


def _recorded_prompts(
    steps: list[tuple[dict[str, Any], JsonPath]],
) -> dict[int, dict[str, list[JsonPath]]]:
    """Where the steps' prompts hold each text, by the index of its message."""
    places: Any = collections.defaultdict(lambda: collections.defaultdict(list))
    for step, path in steps:
        for key in ("messages", "query"):
            for index, item in enumerate(map(as_dict, as_list(step.get(key)))):
                content = (*path, key, index, "content")
                for place, text in texts_in(item.get("content"), content).items():
                    places[index][text].append(place)
    return places
