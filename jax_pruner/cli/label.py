"""`jax-pruner label`: its arguments."""

import json
import sys
from typing import Annotated, Literal

import typer

from jax_pruner.cli import options
from jax_pruner.errors import PrunerError

_DEFAULT_MODEL = "claude-sonnet-5-5"


def run(
    output: Annotated[
        str, typer.Option("--output", "-o", help="A JSONL file. Labels already in it stay.")
    ],
    inputs: options.Inputs = None,
    labeller: Annotated[
        Literal["anthropic", "openai", "hindsight"],
        typer.Option(case_sensitive=False, help="openai is any compatible API; hindsight is free."),
    ] = "anthropic",
    min_lines: Annotated[int, typer.Option(min=1, help="Skip shorter outputs.")] = 15,
    max_lines: Annotated[int, typer.Option(min=1, help="Skip longer outputs.")] = 500,
    code_only: Annotated[
        bool, typer.Option("--code-only", help="As the paper: 30% code, and no error dumps.")
    ] = False,
    sample: Annotated[
        int | None,
        typer.Option(min=1, help="Label so many outputs, varied in language, repository and size."),
    ] = None,
    model: Annotated[
        str | None, typer.Option(help=f"Default for anthropic: {_DEFAULT_MODEL}.")
    ] = None,
    base_url: Annotated[
        str | None, typer.Option(help="Another address. It gets no key without --api-key-env.")
    ] = None,
    api_key_env: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Default: ANTHROPIC_API_KEY or OPENAI_API_KEY."),
    ] = None,
    prompt: Annotated[
        str | None, typer.Option(metavar="FILE", help="Your own guidance on what to keep.")
    ] = None,
    extra_body: Annotated[
        str | None, typer.Option(metavar="JSON", help="More fields for each request.")
    ] = None,
    price: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="IN OUT", help="Dollars for a million input and output tokens."),
    ] = None,
    concurrency: Annotated[int, typer.Option(min=1, max=512, help="Requests at a time.")] = 8,
    retries: Annotated[int, typer.Option(min=0, help="After a rate limit or server error.")] = 5,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the estimate and the first prompt, and stop.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Accept the estimate.")] = False,
    as_json: options.Json = False,
) -> None:
    """Mark the lines of tool outputs that are worth keeping, for extract and eval.

    A language model is asked only once you accept the estimated cost. Run a stopped job again, and
    it resumes. Exits with 1 if requests failed or rows were broken, and with 2 on any other error.
    """
    from jax_pruner.labelling import job
    from jax_pruner.labelling.selection import Selection

    selection, paid = Selection(min_lines, max_lines, code_only, sample), None
    if labeller != "hindsight":
        if labeller == "openai" and not model:
            raise PrunerError("--labeller openai needs --model")
        endpoint = job.endpoint_for(
            labeller, model or _DEFAULT_MODEL, base_url, api_key_env, extra_body
        )
        instructions = job.instructions_from(prompt)
        paid = job.PaidRun(endpoint, instructions, price, concurrency, retries, dry_run, yes)
    elif model or base_url or api_key_env or prompt or extra_body or price or dry_run:
        raise PrunerError("--labeller hindsight asks no model, so it takes no model's options")
    figures = job.label_files(options.or_pipe(inputs), output, selection, paid)
    if as_json:
        print(json.dumps(figures), file=sys.stderr if output == "-" else sys.stdout)
    if figures.get("stopped"):
        raise PrunerError(f"stopped, and the same command resumes: {figures['stopped']}")
    raise typer.Exit(1 if figures.get("failed") or figures["left_out"] else 0)
