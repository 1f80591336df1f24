"""A run's identity and its Orbax checkpoints, beside the head that it will become."""

from pathlib import Path
from typing import Any, Self

import jax
from jax.experimental import multihost_utils
from orbax.checkpoint import v1 as ocp

from jax_pruner import storage
from jax_pruner.errors import PrunerError
from jax_pruner.heads.manifest import MANIFEST, Architecture, StateSpec
from jax_pruner.hosts import require_shared
from jax_pruner.settings import Stored
from jax_pruner.training.config import Training


class Run(Stored):
    """All that decides the result. Checkpoints of one run never feed another."""

    FORMAT = "jax-pruner training run"
    VERSION = 2

    reads: StateSpec
    head: Architecture
    training: Training
    train_corpus: str
    valid_corpus: str


class Checkpoints:
    def __init__(self, folder: Path, run: Run) -> None:
        _claim(folder, run)
        folder = folder / "checkpoints"
        self._checkpointer = ocp.training.Checkpointer(
            str(folder) if storage.is_bucket(folder) else folder.resolve(),
            preservation_policy=ocp.training.preservation_policies.LatestN(2),
            cleanup_tmp_directories=True,
        )

    def restore(self, initial: Any) -> Any:
        """The newest complete checkpoint, in the structure of `initial`; or `initial` itself."""
        if self._checkpointer.latest is None:
            return initial
        return self._checkpointer.load(abstract_state=jax.device_get(initial))

    def save(self, step: int, state: Any) -> None:
        """Returns while the write goes on. State is replicated, so each host passes a copy."""
        self._checkpointer.save_async(step, jax.device_get(state), force=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._checkpointer.close()  # Waits for the last write.


def _claim(folder: Path, run: Run) -> None:
    path = folder / "run.json"
    if path.exists():
        if differences := Run.read(path).differences(run):
            raise PrunerError(
                f"{folder} holds another run ({'; '.join(differences)}): choose another folder"
            )
    elif (folder / MANIFEST).exists() or (folder / "checkpoints").exists():
        raise PrunerError(f"{folder} already holds a head or checkpoints: choose another folder")
    multihost_utils.sync_global_devices("folder checked")
    if jax.process_index() == 0:
        run.write(path)
    require_shared(path)
