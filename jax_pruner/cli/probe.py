"""`jax-pruner probe`."""

import json
from typing import Annotated

import typer

from jax_pruner.cli import options


def run(
    features: Annotated[str, typer.Argument(metavar="FEATURES", help="A store made by extract.")],
    valid: options.Valid = None,
    plot: Annotated[
        str | None, typer.Option(help="A PNG, SVG or PDF file. Default: FEATURES/probe.png.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Fit a linear probe at each stored layer, to see which is worth training on."""
    plot = plot or f"{features.rstrip('/')}/probe.png"
    options.check_plot_name(plot)

    from jax_pruner.training import probe

    aucs = probe.auc_by_layer(features, valid)
    best = max(aucs, key=aucs.__getitem__)
    if as_json:
        print(json.dumps({"auc": aucs, "best_layer": best, "plot": plot}))
    else:
        rows = [f"{layer:>5}  {auc:.3f}{'  best' * (layer == best)}" for layer, auc in aucs.items()]
        print("layer  line AUC", *rows, f"Plot: {plot}", sep="\n")
    probe.plot(aucs, plot)
