"""Tokens removed against recall, for each method of a comparison."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from jax_pruner import storage

_MARKERS = "osv^DPX<>"


@matplotlib.rc_context({"text.parse_math": False, "svg.hashsalt": "jax-pruner"})
def save_plot(path: str, figures: Mapping[str, Any]) -> None:
    """A line for each method's settings, and a point with intervals for its row of the table."""
    figure = Figure((7.5, 5), dpi=150, layout="constrained")
    axes, handles = figure.subplots(), []
    for number, method in enumerate(figures["methods"]):
        style: dict[str, Any] = {"color": f"C{number}", "zorder": 3 if number == 0 else 2}
        axes.plot(*zip(*method["curve"], strict=True), lw=2.4 if number == 0 else 1.2, **style)
        x, y = method["tokens_removed"], method["recall"]
        handles += axes.plot(x, y, _MARKERS[number % len(_MARKERS)], **style)
        if interval := method["intervals"]["recall"]:
            axes.plot([x, x], interval, marker="_", lw=1, **style)
    axes.legend(handles, [method["name"] for method in figures["methods"]], loc="lower left")
    axes.set(xlim=(0, 1), ylim=(0, 1.01), xlabel="Tokens removed, markers counted")
    axes.set(ylabel="Recall of labelled lines", title=f"{figures['outputs']:,} labelled outputs")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    with storage.staged(path) as draft:
        figure.savefig(draft, format=PurePath(path).suffix[1:])
