"""`jax-pruner eval`."""

import json

from jax_pruner.cli import options


def run(
    inputs: options.Labelled,
    head: options.Head = None,
    backbone: options.BackboneCopy = None,
    threshold: options.Threshold = 0.5,
    precision: options.Precision = None,
    as_json: options.Json = False,
) -> None:
    """Measure a head against labelled lines."""
    from jax_pruner.trajectories.files import read_labelled

    trajectories = list(read_labelled(inputs))

    from jax_pruner import Policy, Pruner, hosts
    from jax_pruner.evaluation.quality import evaluate
    from jax_pruner.progress import progress_bar

    hosts.start()
    policy = Policy(threshold)
    pruner = Pruner.from_pretrained(head, backbone=backbone, precision=precision, policy=policy)
    with progress_bar("eval", len(trajectories), "trajectory") as bar:
        figures = evaluate(pruner, trajectories, bar.update)
    if as_json:
        print(json.dumps(figures))
        return
    for name, value in figures.items():
        print(f"{name:<16}{value:>10,}" if isinstance(value, int) else f"{name:<16}{value:>10.3f}")
