"""Prunes a chat request on its way upstream: all outputs but the newest turn's."""

import asyncio
import contextlib
import json
from typing import NamedTuple

from jax_pruner.policy import markers
from jax_pruner.policy.policy import Policy, unfolded
from jax_pruner.serving import failures
from jax_pruner.serving.limits import Busy
from jax_pruner.serving.service import Service, WantedOutputs
from jax_pruner.trajectories import Trajectory, read_trajectory
from jax_pruner.trajectories.rewriting import rewrite_source

PATHS = ("/chat/completions", "/v1/messages", "/v1/messages/count_tokens")


class _Chat(NamedTuple):
    source: str
    trajectory: Trajectory
    earlier: WantedOutputs
    newest: WantedOutputs


async def pruned(service: Service, body: bytes) -> bytes:
    """Every other byte stays as it is. Any failure but `Busy` gives `body` back."""
    try:
        with service.metrics.seconds.labels("proxy").time():
            return await _pruned(service, body)
    except Busy:
        raise
    except Exception as error:
        service.metrics.failures.labels("unreadable").inc()
        failures.report("not pruned", error)
        return body


async def _pruned(service: Service, body: bytes) -> bytes:
    chat = await asyncio.to_thread(_read, service, body)
    service.prepare(chat.earlier)  # A client that gives up will be back for them.
    results = await service.prune(chat.earlier)
    with contextlib.suppress(Busy):  # Then the next turn starts on them.
        service.prepare(chat.newest)
    outputs = {i: r.output for i, r in results.items() if r.output and not r.output.kept.all()}
    if not outputs:
        return body
    changes = chat.trajectory.changes({index: output.text for index, output in outputs.items()})
    body = (await asyncio.to_thread(rewrite_source, chat.source, changes)).encode()
    saved = sum(output.tokens_before - output.tokens_after for output in outputs.values())
    service.metrics.tokens_saved.labels("proxy").inc(max(saved, 0))
    return body


def _read(service: Service, body: bytes) -> _Chat:
    source = body.decode("utf-8-sig")
    trajectory = unfolded(read_trajectory(json.loads(source)))
    wanted = service.name(trajectory.messages, _candidates(trajectory, service.policy))
    turn = _newest_turn(trajectory)
    earlier = {index: key for index, key in wanted.keys.items() if index < turn}
    newest = {index: key for index, key in wanted.keys.items() if index > turn}
    return _Chat(source, trajectory, wanted._replace(keys=earlier), wanted._replace(keys=newest))


def _candidates(trajectory: Trajectory, policy: Policy) -> list[int]:
    """An output that holds a marker stops pruning from there on, and changes no earlier one."""
    outputs = trajectory.outputs.items()
    end = next((i for i, output in outputs if markers.is_in(output.text, policy.marker)), None)
    return policy.candidates(Trajectory(trajectory.messages[:end]))


def _newest_turn(trajectory: Trajectory) -> int:
    """The last assistant's turn that was answered: one at the end only starts the model's reply."""
    roles = [message.role for message in trajectory.messages]
    while roles and roles[-1] == "assistant":
        roles.pop()
    return max((index for index, role in enumerate(roles) if role == "assistant"), default=-1)
