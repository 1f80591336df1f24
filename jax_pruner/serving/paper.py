"""`POST /prune`, as the clients of SWE-Pruner Pro (arXiv 2607.18213) call it."""

import asyncio
import json
import time
from dataclasses import replace
from typing import Any

import numpy as np
import pydantic
from fastapi import Response

from jax_pruner.errors import PrunerError
from jax_pruner.policy.newest import NewestOutput
from jax_pruner.policy.reasons import Reason
from jax_pruner.policy.results import PrunedOutput
from jax_pruner.serving import failures
from jax_pruner.serving.replies import refuse, reply
from jax_pruner.serving.service import Service, WantedOutputs


class PruneRequest(pydantic.BaseModel):
    """Other fields are ignored."""

    tool_response: str
    history: list[Any] | None = None
    tool_call: dict[str, Any] | None = None
    threshold: float | None = pydantic.Field(None, ge=0, le=1)


async def answer(service: Service, body: bytes) -> Response:
    started = time.perf_counter()
    try:
        request = PruneRequest.model_validate(await asyncio.to_thread(json.loads, body))
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        return refuse(422, f"{'.'.join(map(str, first['loc'])) or 'the body'}: {first['msg']}")
    except (ValueError, RecursionError) as error:
        return refuse(400, f"the body is not JSON: {error}")
    text = request.tool_response
    threshold = service.policy.threshold if request.threshold is None else request.threshold
    try:
        newest, wanted = await asyncio.to_thread(_read, service, request, threshold)
        problem = None
    except PrunerError as error:
        service.metrics.failures.labels("unreadable").inc()
        newest, wanted = NewestOutput.read(text, []), WantedOutputs([], {})
        problem = failures.report("not pruned", error)
    outputs = {}
    for index, result in (await service.prune(wanted)).items():
        result = await service.at_threshold(wanted.messages[index].text, result, threshold)
        problem = problem or result.error
        if result.output:
            outputs[index] = result.output
    fields = await asyncio.to_thread(_describe, service, newest, {} if problem else outputs)
    seconds = time.perf_counter() - started
    saved = fields["original_tokens"] - fields["pruned_tokens"]
    service.metrics.tokens_saved.labels("prune").inc(max(saved, 0))
    service.metrics.seconds.labels("prune").observe(seconds)
    return reply(fields | {"latency_ms": round(1000 * seconds, 1), "error_msg": problem})


def _read(
    service: Service, request: PruneRequest, threshold: float
) -> tuple[NewestOutput, WantedOutputs]:
    newest = NewestOutput.read(request.tool_response, request.history or [], request.tool_call)
    wanted = newest.candidates(replace(service.policy, threshold=threshold))
    return newest, service.name(newest.trajectory.messages, wanted)


def _describe(
    service: Service, newest: NewestOutput, outputs: dict[int, PrunedOutput]
) -> dict[str, Any]:
    pruned, kept, tokens_before, tokens_after, reasons = newest.joined(
        outputs, service.policy, service.tokenizer
    )
    return {
        "pruned_code": pruned,
        "kept_lines": (np.flatnonzero(kept) + 1).tolist(),
        "kept_reasons": [Reason(value).name.lower() for value in reasons[kept].tolist()],
        "original_lines": len(kept),
        "kept_line_count": int(kept.sum()),
        "original_chars": len(newest.text),
        "pruned_chars": len(pruned),
        "original_tokens": tokens_before,
        "pruned_tokens": tokens_after,
        "backend": "ours",  # Or the client would credit the `pruner_backend` that it asked for.
    }
