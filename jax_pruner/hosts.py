"""Starting JAX, on one machine or on every host of a pod."""

import importlib.util
import os
import sys
from pathlib import Path

import jax
from jax.experimental import multihost_utils

from jax_pruner.errors import PrunerError
from jax_pruner.storage import cache_folder


def start() -> tuple[int, int]:
    """Joins the other hosts, if the environment names any. Call before touching a device.

    Returns this host's number, and how many there are.

    JAX_PRUNER_PLATFORM=tpu joins the slice's hosts and fails unless JAX runs on TPUs.
    JAX_PRUNER_COORDINATOR=address:port, with JAX_PRUNER_HOST (from 0) and JAX_PRUNER_HOSTS,
    joins hosts by hand, listening on that address alone.
    """
    cache_compilations()
    platform = os.environ.get("JAX_PRUNER_PLATFORM", "").lower()
    if coordinator := os.environ.get("JAX_PRUNER_COORDINATOR"):
        host, hosts = (os.environ.get(f"JAX_PRUNER_{name}", "") for name in ("HOST", "HOSTS"))
        if not (host.isdecimal() and hosts.isdecimal() and int(host) < int(hosts)):
            raise PrunerError("JAX_PRUNER_COORDINATOR needs JAX_PRUNER_HOST < JAX_PRUNER_HOSTS")
        _reserve_stdout()
        jax.distributed.initialize(
            coordinator,
            int(hosts),
            int(host),
            coordinator_bind_address=coordinator,
            cluster_detection_method="deactivate",
        )
    elif platform == "tpu" and importlib.util.find_spec("libtpu"):
        jax.distributed.initialize()
    if jax.distributed.is_initialized():
        # Collectives are matched by a fingerprint that includes Python tracebacks. The host that
        # writes reaches the prefill through other calls, so with tracebacks all hosts would hang.
        jax.config.update("jax_traceback_in_locations_limit", 0)
    if platform and jax.default_backend() != platform:
        raise PrunerError(
            f"this job is meant for a {platform.upper()}, but JAX found only "
            f"{jax.default_backend()}: is its library installed, or is another process using it?"
        )
    return jax.process_index(), jax.process_count()


def _reserve_stdout() -> None:
    """Gloo logs to descriptor 1, amid results. Python gets a copy, and 1 is sent to stderr."""
    sys.stdout.flush()
    sys.stdout = os.fdopen(os.dup(1), "w", 1, sys.stdout.encoding, sys.stdout.errors)
    os.dup2(2, 1)


def cache_compilations() -> None:
    """Keeps compiled programs between runs, unless the user has chosen where to."""
    if jax.config.jax_compilation_cache_dir is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.02)


def forget_compiled(program: str) -> str:
    """Removes a damaged program from our own cache, and says what the user should know."""
    if (folder := jax.config.jax_compilation_cache_dir) != str(cache_folder() / "compiled"):
        return f"a compiled program in {folder} is damaged: delete the files named {program}-*"
    for path in Path(folder).glob(f"{program}-*"):
        path.unlink(missing_ok=True)
    return f"a compiled program in {folder} was damaged, so it is compiled again"


def require_shared(path: Path) -> None:
    """Waits for all hosts, and fails on each unless all can see a file that the first wrote."""
    multihost_utils.sync_global_devices("written")
    if not multihost_utils.process_allgather(path.exists()).all():
        raise PrunerError(f"some hosts cannot see {path.parent}: use a bucket or a shared disk")
