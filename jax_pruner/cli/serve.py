"""`jax-pruner serve`."""

import logging
import sys
from typing import Annotated

import typer

from jax_pruner.cli import options
from jax_pruner.errors import PrunerError
from jax_pruner.policy import markers
from jax_pruner.serving.limits import MIB, Limits


def run(
    upstream: Annotated[
        str | None,
        typer.Option(metavar="URL", help="An OpenAI or Anthropic API to pass pruned requests to."),
    ] = None,
    head: options.Head = None,
    backbone: options.BackboneCopy = None,
    allow_other_weights: options.AllowOtherWeights = False,
    precision: options.Precision = None,
    threshold: options.Threshold = 0.5,
    exclude_tool: options.ExcludeTool = None,
    marker: options.Marker = markers.PAPER,
    host: Annotated[str, typer.Option(help="Any but loopback needs an API key.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8001,
    api_key: Annotated[
        str | None, typer.Option(envvar="JAX_PRUNER_API_KEY", help="What clients must send.")
    ] = None,
    max_body_mb: Annotated[
        int, typer.Option(min=1, help="A larger request gets 413.")
    ] = Limits.body_bytes // MIB,
    max_queue: Annotated[
        int, typer.Option(min=1, help="Requests that may wait for scores; more get 429.")
    ] = Limits.queue,
    cache_mb: Annotated[
        int, typer.Option(min=1, help="Memory for scores and pruned text.")
    ] = Limits.result_bytes // MIB,
    prefix_cache_mb: Annotated[
        int, typer.Option(min=0, help="Device memory for chats' state, if the head reads history.")
    ] = Limits.prefix_bytes // MIB,
) -> None:
    """Prune inside an agent's loop: POST /prune, and with --upstream a proxy for its model."""
    from jax_pruner.policy.policy import Policy
    from jax_pruner.scoring.pretrained import Pruner

    try:
        from jax_pruner.serving import access, app
        from jax_pruner.serving.service import Service
        from jax_pruner.serving.upstream import Upstream
    except ModuleNotFoundError as error:
        raise PrunerError(f"serve needs {error.name}: pip install 'jax-pruner[serve]'") from error

    access.check_binding(host, api_key)
    policy = Policy(threshold, exclude_tools=options.names_in(exclude_tool), marker=marker)
    limits = Limits(max_body_mb * MIB, max_queue, cache_mb * MIB, prefix_cache_mb * MIB)
    target = None if upstream is None else Upstream(upstream)
    with app.bind(host, port) as bound:
        logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
        print("Loading the model, and compiling", file=sys.stderr)
        pruner = Pruner.from_pretrained(
            head,
            backbone=backbone,
            precision=precision,
            policy=policy,
            allow_other_weights=allow_other_weights,
        )
        service = Service(pruner, limits)
        service.compile()
        bound.listen()
        name = f"[{host}]" if ":" in host else host
        print(f"Serving on http://{name}:{bound.getsockname()[1]}", file=sys.stderr)
        app.create_server(app.create_app(service, target, api_key)).run([bound])
