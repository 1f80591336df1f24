"""`jax-pruner eval`."""

import json
from typing import Annotated

import typer

from jax_pruner.cli import options


def run(
    inputs: options.Labelled,
    head: options.Head = None,
    backbone: options.BackboneCopy = None,
    allow_other_weights: options.AllowOtherWeights = False,
    threshold: options.Threshold = 0.5,
    precision: options.Precision = None,
    save_scores: options.SaveScores = None,
    scores: options.Scores = None,
    against: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[NAME=]FILE",
            help="Another pruner's output, or line scores. May be repeated, also with one name.",
        ),
    ] = None,
    baselines: Annotated[
        bool, typer.Option(help="Compare with random, first and last lines, masking and BM25.")
    ] = True,
    plot: Annotated[
        str | None, typer.Option(metavar="FILE", help="Plot tokens removed against recall.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Measure a head against labelled lines, beside other ways to remove as many tokens."""
    from jax_pruner.evaluation import table
    from jax_pruner.evaluation.job import EvalJob

    options.check_no_model(scores, head, precision, save_scores)
    if plot:
        options.check_plot_name(plot)
    model = options.model(head, backbone, precision, allow_other_weights)
    job = EvalJob(inputs, threshold, model, scores, save_scores, against or (), baselines, plot)
    figures = job.run()
    print(json.dumps(figures) if as_json else table.describe(figures))
    if unscored := figures["outputs"] - figures["outputs_scored"]:
        typer.echo(f"note: AUC and best F1 leave out unscored outputs: {unscored:,}", err=True)
    if plot:
        from jax_pruner.evaluation.plot import save_plot

        save_plot(plot, figures)
