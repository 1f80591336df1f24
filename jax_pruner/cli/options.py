"""Arguments that several commands take."""

from typing import Annotated, Literal

import typer

Labelled = Annotated[
    list[str], typer.Argument(metavar="LABELLED...", help="Trajectories with kept_lines.")
]
Features = Annotated[str, typer.Argument(metavar="FEATURES", help="A store made by extract.")]
Valid = Annotated[
    str | None, typer.Option(help="A store to validate on. Default: a tenth of the tasks.")
]
Head = Annotated[
    str | None, typer.Option(help="A head's folder or Hub name. Default: the packaged head.")
]
BackboneCopy = Annotated[
    str | None, typer.Option(help="Another place to find the head's backbone: a name or folder.")
]
Precision = Annotated[
    Literal["float32", "bfloat16", "int8"] | None,
    typer.Option(case_sensitive=False, help="Default: what the head or the config says."),
]
Threshold = Annotated[
    float, typer.Option(min=0, max=1, help="Keep lines that score this or more; 0 keeps all.")
]
Config = Annotated[str | None, typer.Option(help="A YAML file of settings, as in configs/.")]
Json = Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")]
ExcludeTool = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="Leave this tool's outputs whole. May be repeated."),
]
Marker = Annotated[
    str, typer.Option(help="Stands for dropped lines; may hold {n}, {first} and {last}.")
]


def names_in(lists: list[str] | None) -> list[str]:
    """An option may be repeated, or separate its names with commas."""
    return [name.strip() for names in lists or () for name in names.split(",")]
