"""Items of OpenAI's Responses API: a list of them, a request, a response, or a NeMo Gym rollout."""

from typing import Any

from jax_pruner.trajectories.formats import chat, fields
from jax_pruner.trajectories.formats.fields import as_dict, as_list, as_text, text_of, texts_in
from jax_pruner.trajectories.formats.transcript import Transcript
from jax_pruner.trajectories.model import JsonPath, Trajectory

_REQUEST, _RESPONSE = "responses_create_params", "response"


def is_entry(item: dict[str, Any]) -> bool:
    return as_text(item.get("type")).endswith(("_call", "_call_output"))


def read(document: Any) -> Trajectory | None:
    transcript, outer = Transcript(joins_turns=True), as_dict(document)
    if found := fields.find_list(document, ("messages",), is_entry):
        _add_items(transcript, *found)
        return transcript.finish(document)
    request_at, response_at = (
        (key,) if as_dict(outer.get(key)) else () for key in (_REQUEST, _RESPONSE)
    )
    request = outer[_REQUEST] if request_at else outer
    response = outer[_RESPONSE] if response_at else outer
    asked, answered = request.get("input"), as_list(response.get("output"))
    items = map(as_dict, [*as_list(asked), *answered])
    if "messages" in outer or not any(is_entry(item) or chat.is_entry(item) for item in items):
        return None
    metadata = as_dict(request.get("metadata"))
    if instructions := as_text(request.get("instructions")):
        transcript.say("system", instructions)
    if task := as_text(asked or metadata.get("problem_statement")):
        transcript.say("user", task)
    _add_items(transcript, as_list(asked), (*request_at, "input"))
    _add_items(transcript, answered, (*response_at, "output"))
    return transcript.finish(document, metadata.get("instance_id"), request.get("tools"))


def add_item(transcript: Transcript, item: dict[str, Any], path: JsonPath) -> None:
    kind = as_text(item.get("type"))
    if chat.is_entry(item):
        chat.add_message(transcript, item, path)
    elif kind == "reasoning":
        transcript.say("assistant", text_of(item.get("summary"), item.get("content")))
    elif kind.endswith("_call"):
        described = {"name": kind.removesuffix("_call"), "arguments": item.get("action")}
        call = fields.read_call(item if item.get("name") else described)
        transcript.say("assistant", "", [(item.get("call_id"), call)])
    elif kind.endswith("_call_output"):
        texts = texts_in(item.get("output"), (*path, "output"))
        transcript.answer(texts, item.get("call_id"), labels=fields.read_labels(item))
    elif item.get("object") == "response":  # mini-swe-agent keeps these among its messages.
        _add_items(transcript, as_list(item.get("output")), (*path, "output"))


def _add_items(transcript: Transcript, items: list[Any], path: JsonPath) -> None:
    for index, item in enumerate(items):
        add_item(transcript, as_dict(item), (*path, index))
