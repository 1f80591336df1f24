"""`jax-pruner train`."""

import sys
from typing import Annotated

import typer

from jax_pruner.cli import options


def run(
    features: Annotated[
        list[str],
        typer.Argument(
            metavar="FEATURES...",
            help="Stores made by extract. One that is named twice counts twice.",
        ),
    ],
    output: Annotated[
        str, typer.Option("--output", "-o", help="A folder or bucket path for the head.")
    ],
    valid: options.Valid = None,
    config: options.Config = None,
    epochs: Annotated[int | None, typer.Option(min=1, help="Overrides the config.")] = None,
    layer: Annotated[
        list[int] | None, typer.Option(help="Which of the stores' layers to read; 0 for none.")
    ] = None,
    checkpoint_steps: Annotated[int, typer.Option(min=1, help="Steps between checkpoints.")] = 100,
    cache_gb: Annotated[float, typer.Option(min=0, help="Features to keep in RAM, per host.")] = 2,
) -> None:
    """Train a head on stored features. The same command resumes an interrupted run."""
    from jax_pruner.training.config import RunConfig

    settings = RunConfig.load(config, epochs=epochs, layers=layer or None)

    from jax_pruner import hosts
    from jax_pruner.training.corpus import open_corpus, settings_for
    from jax_pruner.training.trainer import Preempted, train

    hosts.start()
    settings = settings_for(features, settings)
    corpus = open_corpus(features, valid, settings, int(cache_gb * 2**30))
    try:
        manifest = train(corpus, settings, output, checkpoint_steps)
    except Preempted as stop:
        print(f"Saved at step {stop}; run the same command to resume", file=sys.stderr)
        raise typer.Exit(143) from stop
    scores = ", ".join(f"{name} {value:.3f}" for name, value in manifest.scores.items())
    print(f"Saved {output}: {scores}", file=sys.stderr)
