"""`jax-pruner eval`."""

import json
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from jax_pruner.cli import options
from jax_pruner.errors import PrunerError

if TYPE_CHECKING:
    from jax_pruner.backbones import Precision
    from jax_pruner.encoding.tokenizer import Tokenizer
    from jax_pruner.evaluation.sample import LineScores
    from jax_pruner.trajectories import Trajectory

ByOutput = list["LineScores | None"]


def run(
    inputs: options.Labelled,
    head: options.Head = None,
    backbone: options.BackboneCopy = None,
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
    from jax_pruner.evaluation import pruned_files, table
    from jax_pruner.evaluation.comparison import Comparison
    from jax_pruner.evaluation.sample import Sample
    from jax_pruner.pruning.policy import Policy
    from jax_pruner.trajectories.files import read_labelled

    options.check_no_model(scores, head, precision, save_scores)
    policy, others = Policy(threshold), [_named(argument) for argument in against or ()]
    if plot:
        options.check_plot_name(plot)
    files = _check_files(inputs, [scores, *(path for _, path in others)], [save_scores, plot])
    trajectories = list(read_labelled(files))
    scored, pruned = _read_others(others, trajectories)  # Faults show before the long prefill.
    if scores:
        tokenizer, lines = _saved_scores(scores, trajectories, backbone)
    else:
        tokenizer, lines = _new_scores(trajectories, head, backbone, precision, save_scores)

    sample = Sample.measure(trajectories, tokenizer)
    comparison = Comparison(sample, lines, policy, curves=bool(plot))
    if baselines:
        comparison.add_baselines()
    for name, theirs in scored:
        comparison.add_scores(name, theirs)
    for name, runs in pruned.items():
        comparison.add_pruned(name, [pruned_files.outcomes(sample, texts) for texts in runs])
    figures = comparison.figures()
    print(json.dumps(figures) if as_json else table.describe(figures))
    if unscored := figures["outputs"] - figures["outputs_scored"]:
        typer.echo(f"note: AUC and best F1 leave out unscored outputs: {unscored:,}", err=True)
    if plot:
        from jax_pruner.evaluation.plot import save_plot

        save_plot(plot, figures)


def _named(argument: str) -> tuple[str, str]:
    from etils import epath

    name, _, path = argument.partition("=")
    return (name, path) if path and not epath.Path(argument).exists() else ("", argument)


def _check_files(inputs: list[str], reads: list[str | None], writes: list[str | None]) -> list[str]:
    """The labelled files. None of what is read may be written."""
    from jax_pruner.trajectories import paths

    if paths.PIPE in (*reads, *writes):
        raise PrunerError("only the labelled trajectories can be piped")
    named = ([*filter(None, names)] for names in (reads, writes))
    return list(paths.pair_with_outputs(inputs, os.devnull, *named))


def _read_others(
    others: Sequence[tuple[str, str]], trajectories: Sequence["Trajectory"]
) -> tuple[list[tuple[str, ByOutput]], dict[str, list[list[str]]]]:
    """Line scores and pruned texts, with the names of their rows."""
    from jax_pruner.cli.show import printable
    from jax_pruner.evaluation import pruned_files, score_files

    scored = []
    pruned: dict[str, list[list[str]]] = {}
    for name, path in others:
        if score_files.kind_of(path):
            file = score_files.ScoreFile(path)
            scored.append((printable(name or file.name or path), file.read(trajectories)))
        else:
            texts = pruned_files.read_texts(path, trajectories)
            pruned.setdefault(printable(name or path), []).append(texts)
    return scored, pruned


def _saved_scores(
    path: str, trajectories: Sequence["Trajectory"], backbone: str | None
) -> tuple["Tokenizer", ByOutput]:
    from jax_pruner.encoding.tokenizer import Tokenizer
    from jax_pruner.evaluation.score_files import ScoreFile
    from jax_pruner.hub import ModelFiles

    file = ScoreFile(path)
    files = ModelFiles.open(backbone) if backbone else file.backbone()
    return Tokenizer(files.json("tokenizer.json")), file.read(trajectories)


def _new_scores(
    trajectories: Sequence["Trajectory"],
    head: str | None,
    backbone: str | None,
    precision: "Precision | None",
    path: str | None,
) -> tuple["Tokenizer", ByOutput]:
    from jax_pruner import Pruner, hosts
    from jax_pruner.evaluation import score_files
    from jax_pruner.progress import progress_bar

    hosts.start()
    pruner = Pruner.from_pretrained(head, backbone=backbone, precision=precision)
    lines: ByOutput = []
    saving = score_files.save(path or os.devnull, None, pruner.backbone_files())
    with saving as save, progress_bar("eval", len(trajectories), "trajectory") as bar:
        for trajectory, scores in pruner.score(trajectories, lambda t: t, lambda t: t.labelled):
            if isinstance(scores, PrunerError):
                raise scores
            scores = {index: scores[index].astype(float) for index in trajectory.labelled}
            save(trajectory, scores)
            lines += scores.values()
            bar.update()
    return pruner.reader.encoder.tokenizer, lines
