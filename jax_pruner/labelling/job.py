"""The `label` job, which tells its user what it will cost and what it did."""

import json
import math
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import typer

from jax_pruner.errors import PrunerError
from jax_pruner.jobs.terminal import printable
from jax_pruner.labelling import costs, endpoints, hindsight, llm, prompt
from jax_pruner.labelling.chats import Label
from jax_pruner.labelling.corpus import Key, LabelSet
from jax_pruner.labelling.destination import Destination
from jax_pruner.labelling.selection import Selection
from jax_pruner.progress import counted, progress_bar
from jax_pruner.storage import to_path
from jax_pruner.trajectories import paths

Figures = dict[str, Any]


@dataclass(frozen=True)
class PaidRun:
    endpoint: endpoints.Endpoint
    instructions: str
    price: costs.Price | None
    concurrency: int
    retries: int
    dry_run: bool
    yes: bool

    def __post_init__(self) -> None:
        if not all(0 <= dollars < math.inf for dollars in self.price or ()):
            raise PrunerError("--price takes two numbers, each 0 or more")


def endpoint_for(
    kind: str, model: str, base_url: str | None, key_variable: str | None, extra_body: str | None
) -> endpoints.Endpoint:
    try:
        extra = json.loads(extra_body or "{}")
    except ValueError:
        extra = None
    if not isinstance(extra, dict) or not isinstance(extra.get("output_config", {}), dict):
        raise PrunerError("--extra-body must be a JSON object of request fields")
    if fixed := sorted(extra.keys() & {"model", "messages", "system", "stream", "n"}):
        raise PrunerError(f"--extra-body cannot set {fixed[0]!r}")
    maker = endpoints.Anthropic if kind == "anthropic" else endpoints.OpenAI
    return maker(model, base_url, key_variable, extra)


def instructions_from(path: str | None) -> str:
    try:
        guidance = to_path(path).read_bytes().decode("utf-8-sig") if path else prompt.GUIDANCE
    except UnicodeDecodeError:
        raise PrunerError(f"{path} is not UTF-8 text") from None
    if not guidance.strip():
        raise PrunerError(f"{path} is empty")
    return prompt.instructions(guidance.replace("\r\n", "\n"))


def label_files(
    inputs: Sequence[str], output: str, selection: Selection, paid: PaidRun | None
) -> Figures:
    destination, sources = Destination(output), paths.expand(inputs, skip=[output])
    if paid and not (destination.is_local_file or paid.dry_run):
        raise PrunerError("paid labels are saved as they arrive, so -o must name a local file")
    for source in sources:
        paths.pair_with_outputs([source], output)  # Refuses to replace an input.
    with destination.runner.claimed(output), tempfile.TemporaryFile() as spool:
        corpus = LabelSet(spool)
        corpus.read(sources, _say)
        destination.resume(corpus)
        wanted, resumed = selection.choose(corpus) - corpus.labels.keys(), len(corpus.labels)
        figures = {
            "outputs": len(corpus.given),
            "already_labelled": resumed + sum(n is not None for n in corpus.given.values()),
            "selected": len(wanted),
            "left_out": corpus.faults,
        }
        _say(
            f"{counted(len(corpus.given), 'tool output')}: "
            f"{figures['already_labelled']:,} already labelled, {len(wanted):,} to label"
        )
        if paid is None:
            figures |= _with_hindsight(corpus, wanted)
        elif wanted:
            figures |= _with_model(corpus, wanted, paid, destination)
        labelled = len(corpus.labels) - resumed
        if not (paid and paid.dry_run) and (labelled or not figures.get("stopped")):
            destination.write(corpus)
            _say(f"Labelled {counted(labelled, 'output')}, into {output}")
    return figures | {"labelled": labelled}


def _with_hindsight(corpus: LabelSet, wanted: set[Key]) -> Figures:
    compared, agreement = hindsight.label(corpus, wanted)
    if not compared:
        return {}
    shown = ", ".join(f"{name} {value:.3f}" for name, value in agreement.items())
    _say(f"Hindsight against the input's labels, on {counted(compared, 'output')}: {shown}")
    return {"agreement": {"outputs": compared} | agreement}


def _with_model(
    corpus: LabelSet, wanted: set[Key], paid: PaidRun, destination: Destination
) -> Figures:
    endpoint, instructions = paid.endpoint, paid.instructions
    price = paid.price or costs.PRICES.get(endpoint.model)
    estimate = llm.estimate(llm.questions(corpus, wanted), instructions)
    _say(
        f"{counted(len(wanted), 'request')} with their text to {endpoint.model} at {endpoint.host}"
    )
    _say(f"Estimate: {estimate.describe(price)}. The job stops at {llm.OVERRUN} times that.")
    figures = {"estimate": _costed(estimate, price)}
    if paid.dry_run:
        first = next(llm.questions(corpus, wanted))
        _say(*f"\n{instructions}\n\n{first.text}".split("\n"))
        return figures
    endpoint.prepare(paid.retries)
    if not paid.yes and not (_can_ask() and typer.confirm("Send them?", err=True)):
        raise PrunerError("nothing was sent; --yes accepts the estimate")

    def save(key: Key, label: Label) -> None:
        destination.record(key, label)
        corpus.labels[key] = label

    labeller = llm.Labeller(endpoint, instructions, price, estimate, save, _say)
    with progress_bar("label", len(wanted), "output") as bar:
        labeller.run(llm.questions(corpus, wanted), paid.concurrency, bar.update)
    _say(f"Used {labeller.spent.describe(price)}")
    for cause, count in labeller.failures.most_common(5):
        _say(f"{counted(count, 'output')} left unlabelled: {cause}")
    return figures | {
        "used": _costed(labeller.spent, price),
        "failed": labeller.failures.total(),
        "stopped": labeller.stopped and printable(labeller.stopped),
    }


def _can_ask() -> bool:
    return sys.stdin.isatty()


def _costed(tokens: costs.Tokens, price: costs.Price | None) -> Figures:
    dollars = price and round(tokens.cost(price), 4)
    return {"input_tokens": tokens.read, "output_tokens": tokens.written, "dollars": dollars}


def _say(*lines: str) -> None:
    print(*map(printable, lines), sep="\n", file=sys.stderr)
