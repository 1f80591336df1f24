"""Arguments that several commands take, and their checks."""

import sys
from pathlib import PurePath
from typing import Annotated, Literal

import typer

from jax_pruner.errors import PrunerError

Inputs = Annotated[
    list[str] | None,
    typer.Argument(metavar="IN...", help="Files, folders or globs. Default: stdin."),
]
Labelled = Annotated[
    list[str], typer.Argument(metavar="LABELLED...", help="Trajectories with kept_lines.")
]
Valid = Annotated[
    str | None, typer.Option(help="A store to validate on. Default: a tenth of the tasks.")
]
Head = Annotated[str | None, typer.Option(help="default, light, or a head's folder or Hub name.")]
BackboneCopy = Annotated[
    str | None, typer.Option(help="Another place to find the head's backbone: a name or folder.")
]
AllowOtherWeights = Annotated[
    bool,
    typer.Option("--allow-other-weights", help="Accept a fine-tuned copy of the head's backbone."),
]
Precision = Annotated[
    Literal["float32", "bfloat16", "int8"] | None,
    typer.Option(case_sensitive=False, help="Default: what the head or the config says."),
]
Threshold = Annotated[
    float, typer.Option(min=0, max=1, help="Keep lines that score this or more; 0 keeps all.")
]
Config = Annotated[str | None, typer.Option(help="A YAML file of settings, as in configs/.")]
SaveScores = Annotated[
    str | None, typer.Option(metavar="FILE", help="Save line scores, to use them again.")
]
Scores = Annotated[
    str | None, typer.Option(metavar="FILE", help="Use saved scores, and run no model.")
]
Hindsight = Annotated[
    bool,
    typer.Option(help="Use the agent's later turns. Without it, prune as a live pruner would."),
]
Json = Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")]
ExcludeTool = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="Leave this tool's outputs whole. May be repeated."),
]
Marker = Annotated[
    str, typer.Option(help="Stands for dropped lines; may hold {n}, {first} and {last}.")
]


def model(
    head: str | None, backbone: str | None, precision: str | None, allow_other_weights: bool
) -> dict[str, object]:
    """The arguments of `Pruner.from_pretrained`."""
    places = {"head": head, "backbone": backbone}
    return places | {"precision": precision, "allow_other_weights": allow_other_weights}


def names_in(lists: list[str] | None) -> list[str]:
    """An option may be repeated, or separate its names with commas."""
    return [name.strip() for names in lists or () for name in names.split(",")]


def or_pipe(inputs: list[str] | None) -> list[str]:
    if not inputs and sys.stdin.isatty():
        raise PrunerError("name a file, or pipe one in")
    return inputs or ["-"]


def check_plot_name(path: str) -> None:
    if PurePath(path).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise PrunerError(f"the plot's name must end in .png, .svg or .pdf: {path}")


def check_no_model(scores: str | None, *model_options: str | None) -> None:
    if scores and any(model_options):
        raise PrunerError(
            "--scores runs no model, so it takes no --head, --precision or --save-scores"
        )
