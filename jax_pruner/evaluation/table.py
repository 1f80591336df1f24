"""A comparison's figures as Markdown, aligned so that it also reads well in a terminal."""

import re
from collections.abc import Mapping
from typing import Any

_TABLES = (
    {
        "tokens_removed": "Tokens removed",
        "recall": "Recall",
        "recall_behind_head": "Behind the head by",
    },
    {
        "outputs_harmed": "Outputs that lose a needed line",
        "edits_harmed": "Edits that lose their target",
    },
    {"precision": "Precision", "f1": "F1", "output_f1": "F1 per output"},
    {"auc": "AUC", "best_f1": "Best F1"},
    {"error_recall": "Error lines kept", "used_recall": "Used lines kept"},
    {
        "prompt_tokens_saved": "Prompt tokens saved",
        "cached_cost_saved": "Cached cost saved",
        "arrival_cost_saved": "If pruned on arrival",
    },
)
_HEADING = (
    "Trajectories: {trajectories:,}. Labelled outputs: {outputs:,}, of {tokens_before:,} tokens. "
    "Threshold: {threshold}.\n"
    "Lines: {lines:,}, of which {labelled_lines:,} are labelled keep, {error_lines:,} are errors "
    "and {used_lines:,} are used later. Edits of these lines: {edits:,}.\n"
    "Cumulative prompt tokens: {prompt_tokens_before:,} -> {prompt_tokens_after:,}.\n"
    "Figures are percentages, with 95% bootstrap intervals over trajectories."
)


def describe(figures: Mapping[str, Any]) -> str:
    tables = (_table(columns, figures["methods"]) for columns in _TABLES)
    return "\n\n".join([_HEADING.format_map(figures), *tables])


def _table(columns: Mapping[str, str], methods: list[dict[str, Any]]) -> str:
    rows = [["", *columns.values()]]
    for method in methods:
        name = re.sub(r"[\\|<*`\[]", r"\\\g<0>", method["name"])
        rows.append([name, *(_cell(method[key], method["intervals"][key]) for key in columns)])
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def _cell(value: float | None, interval: tuple[float, float] | None) -> str:
    if value is None:
        return "-"
    if interval is None or interval[0] == interval[1]:
        return f"{100 * value:.1f}"
    return f"{100 * value:.1f} ({100 * interval[0]:.1f} to {100 * interval[1]:.1f})"
