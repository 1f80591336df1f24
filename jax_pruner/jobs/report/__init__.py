"""One self-contained HTML page of what pruning saved, and of the lines that it dropped.

The policy is run here at each stop of the page's slider, so the page holds no second copy of it.
"""

import base64
import contextlib
import hashlib
import json
import string
from collections.abc import Callable, Iterator
from importlib import resources
from pathlib import PurePath
from typing import Any

import numpy as np

from jax_pruner.lines import split_lines
from jax_pruner.policy.editor import Editor
from jax_pruner.policy.reasons import Reason
from jax_pruner.policy.results import PrunedOutput, PrunedTrajectory
from jax_pruner.trajectories import Message
from jax_pruner.trajectories.files import Row, open_output

THRESHOLDS = [step / 20 for step in range(21)]
# A page has to open in a browser. Totals and the table of tools cover the whole job regardless.
MAX_TRAJECTORIES = 2000
MAX_TEXT_CHARS = 16 * 2**20
_MAX_TOOLS = 200


@contextlib.contextmanager
def save_report(path: str, editor: Editor) -> Iterator[Callable[[Row, PrunedTrajectory], None]]:
    report = _Report(editor)
    with open_output(path) as stream:
        yield report.add
        stream.write(report.page())


class _Report:
    """Token counts are lists: before pruning, as written, and then at each of the `THRESHOLDS`."""

    def __init__(self, editor: Editor) -> None:
        self._editor, self._count, self._other_tokens, self._chars = editor, 0, 0, 0
        self._tools: dict[str, dict[str, Any]] = {}
        self._trajectories: list[dict[str, Any]] = []

    def add(self, row: Row, pruned: PrunedTrajectory) -> None:
        trajectory, message_tokens = pruned.trajectory, pruned.scores.message_tokens
        editable = self._editor.editable(trajectory, pruned.scores)
        versions = [{}, pruned.shortened] + [
            {
                i: editor.edit_output(trajectory.messages[i].text, o, False)
                for i, o in editable.items()
            }
            for editor in map(self._editor.at_threshold, THRESHOLDS)
        ]
        self._count += 1
        self._other_tokens += pruned.statistics.other_tokens
        self._chars += sum(len(output.text) for output in trajectory.outputs.values())
        outputs, results = [], pruned.outputs
        for index, output in trajectory.outputs.items():
            tokens = [
                v[index].tokens_after if index in v else message_tokens[index] for v in versions
            ]
            self._add_to_tool(output, tokens)
            outputs.append({"message": index, "tokens": tokens})
            if self._chars > MAX_TEXT_CHARS:
                continue
            outputs[-1] |= _text_of(output, [version.get(index) for version in versions])
            if index in editable and editable[index].is_finite:
                scores, guarded = (
                    editable[index].scores,
                    np.flatnonzero(np.isinf(editable[index].values)),
                )
                outputs[-1] |= {"scores": scores.tolist(), "guarded": guarded.tolist()}
            outputs[-1]["reasons"] = results[index].reasons.tolist()
        if self._count <= MAX_TRAJECTORIES:
            turns = [
                i for i, message in enumerate(trajectory.messages) if message.role == "assistant"
            ]
            self._trajectories.append(
                {
                    "name": trajectory.task_id or PurePath(row.place).name,
                    "place": row.place,
                    "notes": list(pruned.problems()),
                    "messageTokens": message_tokens,
                    "turns": turns,
                    "results": pruned.statistics.outputs,
                    "outputs": outputs,
                }
            )

    def _add_to_tool(self, output: Message, tokens: list[int]) -> None:
        name = (output.call and output.call.name[:100]) or "(unknown)"
        if name not in self._tools and len(self._tools) >= _MAX_TOOLS:
            name = "(others)"
        tool = self._tools.setdefault(name, {"name": name, "outputs": 0, "tokens": 0})
        tool["outputs"] += output.part == 0
        tool["tokens"] += np.array(tokens)

    def page(self) -> str:
        data = {
            "threshold": self._editor.policy.threshold,
            "budget": self._editor.policy.budget,
            "thresholds": THRESHOLDS,
            "reasons": {reason.value: reason.description for reason in Reason},
            "count": self._count,
            "otherTokens": self._other_tokens,
            "tools": [tool | {"tokens": tool["tokens"].tolist()} for tool in self._tools.values()],
            "trajectories": self._trajectories,
        }
        html, style, script = (
            resources.files(__name__).joinpath(f"page.{kind}").read_text(encoding="utf-8")
            for kind in ("html", "css", "js")
        )
        return string.Template(html).substitute(
            style=style,
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            # With no `<`, text can neither end the script element nor open a comment in it.
            data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        )


def _text_of(output: Message, versions: list[PrunedOutput | None]) -> dict[str, Any]:
    lines = split_lines(output.text)
    dropped = np.zeros(len(lines), int)  # One bit for each version.
    for bit, version in enumerate(versions):
        dropped |= ~version.kept * (1 << bit) if version else 0
    return {
        "call": " ".join(str(output.call or "tool output")[:300].split()),
        "lines": [line.rstrip("\r\n") for line in lines],
        "dropped": dropped.tolist(),
    }
