"""Starting JAX, on one machine or on every host of a pod."""

import importlib.util
import os
import sys
from typing import NamedTuple

import jax
import platformdirs
from etils import epath
from jax.experimental import multihost_utils

from jax_pruner.errors import PrunerError


class Share(NamedTuple):
    """This host's part of a job: every `hosts`-th block of input, from block `host`."""

    host: int = 0
    hosts: int = 1

    def includes(self, block: int) -> bool:
        return block % self.hosts == self.host


def start() -> None:
    """Joins the other hosts, if the environment names any. Call before touching a device.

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
        # Collectives pair up by their program's fingerprint, which covers its Python tracebacks.
        # A host that reached a prefill by other calls, as the one that writes does, would hang all.
        jax.config.update("jax_traceback_in_locations_limit", 0)
    if platform and jax.default_backend() != platform:
        raise PrunerError(
            f"this job is meant for a {platform.upper()}, but JAX found only "
            f"{jax.default_backend()}: is its library installed, or is another process using it?"
        )


def _reserve_stdout() -> None:
    """Gloo logs to descriptor 1, amid results. Python gets a copy, and 1 is sent to stderr."""
    sys.stdout.flush()
    sys.stdout = os.fdopen(os.dup(1), "w", 1, sys.stdout.encoding, sys.stdout.errors)
    os.dup2(2, 1)


def cache_compilations() -> None:
    """Keeps compiled programs between runs, unless the user has chosen where to."""
    if jax.config.jax_compilation_cache_dir is None:
        folder = platformdirs.user_cache_path("jax-pruner") / "compiled"
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.02)


def require_shared(path: epath.Path) -> None:
    """Fails on every host unless all can see a file that the first has written."""
    multihost_utils.sync_global_devices("written")
    if not multihost_utils.process_allgather(path.exists()).all():
        raise PrunerError(f"some hosts cannot see {path.parent}: use a bucket or a shared disk")
