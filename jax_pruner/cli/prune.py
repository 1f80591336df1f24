"""`jax-pruner prune`: its arguments, and what it prints at the end."""

import json
import os
import sys
import time
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from jax_pruner.cli import options
from jax_pruner.policy import markers
from jax_pruner.progress import counted

if TYPE_CHECKING:
    from jax_pruner.policy.results import Statistics

Output = Annotated[
    str | None,
    typer.Option("--output", "-o", help="A file, or a folder for several. Default: stdout."),
]


def _file(text: str) -> typer.models.OptionInfo:
    return typer.Option(metavar="FILE", help=text)


def run(
    inputs: options.Inputs = None,
    output: Output = None,
    head: options.Head = None,
    backbone: options.BackboneCopy = None,
    allow_other_weights: options.AllowOtherWeights = False,
    precision: options.Precision = None,
    threshold: Annotated[
        float | None,
        typer.Option(
            min=0, max=1, help="Keep lines that score this or more. Default: 0.5; 0 with --budget."
        ),
    ] = None,
    budget: Annotated[
        int | None, typer.Option(min=1, help="Fit each trajectory into this many tokens.")
    ] = None,
    tokenizer: Annotated[
        str | None,
        typer.Option(help="The model whose tokens --budget counts. Default: the backbone."),
    ] = None,
    chat_template: Annotated[str | None, _file("A Jinja template for --budget.")] = None,
    keep_last: Annotated[int, typer.Option(min=0, help="Leave the last N outputs whole.")] = 0,
    exclude_tool: options.ExcludeTool = None,
    hindsight: options.Hindsight = True,
    keep_used: Annotated[
        bool | None,
        typer.Option(
            "--keep-used/--no-keep-used",
            help="Keep lines that later turns quote, edit or use. Default: with hindsight.",
        ),
    ] = None,
    marker: options.Marker = markers.PAPER,
    history: Annotated[
        Literal["original", "pruned"],
        typer.Option(case_sensitive=False, help="What the backbone reads before each output."),
    ] = "original",
    save_scores: options.SaveScores = None,
    scores: options.Scores = None,
    sidecar: Annotated[str | None, _file("Save the original text, for restore.")] = None,
    report: Annotated[str | None, _file("Write an HTML page of savings and lines.")] = None,
    show: Annotated[bool, typer.Option("--show", help="Print kept and dropped lines.")] = False,
    as_json: options.Json = False,
) -> None:
    """Shorten the tool outputs in agent trajectories.

    Exits with 1 if some rows were broken or over the budget, or some files were skipped, and
    with 2 on any other error. Run a stopped job again, and it resumes.
    """
    started = time.perf_counter()

    from jax_pruner.jobs.pruning import PruneJob
    from jax_pruner.policy.policy import Policy
    from jax_pruner.storage import to_path
    from jax_pruner.trajectories.paths import PIPE, is_stdout, pair_with_outputs

    options.check_no_model(scores, head, precision, save_scores)
    policy = Policy(
        threshold,  # type: ignore[arg-type]
        budget=budget,
        tokenizer=tokenizer,
        chat_template=chat_template
        and to_path(chat_template).read_bytes().decode("utf-8-sig", "replace"),
        keep_last=keep_last,
        exclude_tools=options.names_in(exclude_tool),
        keep_used=keep_used,
        marker=marker,
        history=history,
        hindsight=hindsight,
    )
    only_views = show or ((report or save_scores) and sys.stdout.isatty())
    output = output or (os.devnull if only_views else PIPE)
    reads = [path for path in (scores, chat_template) if path]
    writes = [path for path in (save_scores, sidecar, report) if path]
    is_piped = any(map(is_stdout, (output, *writes)))
    job = PruneJob(
        targets=pair_with_outputs(options.or_pipe(inputs), output, reads, writes),
        policy=policy,
        model=options.model(head, backbone, precision, allow_other_weights),
        scores=scores,
        save_scores=save_scores,
        sidecar=sidecar,
        report=report,
        show=show,
        is_stdout_taken=is_piped or as_json,
    )
    if not job.run():
        return  # The first host speaks for the job.
    counts, work = job.statistics, job.work
    seconds, is_estimate = time.perf_counter() - started, bool(scores and not budget)
    if as_json:
        figures = counts.as_dict() | work | {"estimated": is_estimate, "seconds": round(seconds, 2)}
        print(json.dumps(figures), file=sys.stderr if is_piped else sys.stdout)
    else:
        print(_summary(counts, seconds, is_estimate), file=sys.stderr)
    raise typer.Exit(1 if counts.broken_rows or counts.skipped_files or counts.over_budget else 0)


def _summary(counts: "Statistics", seconds: float, is_estimate: bool) -> str:
    def change(before: int, after: int) -> str:
        removed = 1 - after / before if before else 0
        return f"{before:,} -> {'about ' * is_estimate}{after:,} tokens ({removed:.1%} removed)"

    notes = {
        "Already pruned, and left as they were": counts.already_pruned,
        "Warning: outputs left whole because their scores were not finite": (
            counts.outputs_with_bad_scores
        ),
        "Trajectories still over the budget": counts.over_budget,
        "Broken rows, passed through unchanged": counts.broken_rows,
        "Files skipped": counts.skipped_files,
    }
    lines = [
        f"Shortened {counts.outputs_shortened:,} of {counted(counts.outputs, 'tool output')} "
        f"in {counted(counts.trajectories, 'trajectory')}, in {seconds:.1f} s",
        f"Tool output: {change(counts.tool_tokens_before, counts.tool_tokens_after)}",
        f"All text:    {change(counts.tokens_before, counts.tokens_after)}",
        *(f"{note}: {count:,}" for note, count in notes.items() if count),
    ]
    return "\n".join(lines)
