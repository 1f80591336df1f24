"""A run's metrics, as JSONL and for TensorBoard. Only the first host writes."""

import json
import math
from pathlib import Path

import jax
from tensorboardX import SummaryWriter

from jax_pruner import storage


class Journal:
    def __init__(self, folder: Path, resumed_step: int) -> None:
        """Forgets what an interrupted run logged after its last checkpoint."""
        self._path, self._rows, self._board = folder / "metrics.jsonl", [], None
        if jax.process_index() == 0:
            earlier = self._path.read_text().splitlines() if self._path.exists() else []
            self._rows = [row for row in earlier if json.loads(row)["step"] <= resumed_step]
            self._board = SummaryWriter(str(folder / "tensorboard"), purge_step=resumed_step + 1)

    def log(self, step: int, split: str, **values: float) -> None:
        if self._board is None:
            return
        finite = {name: value for name, value in values.items() if math.isfinite(value)}
        self._rows.append(
            json.dumps({"step": step, "split": split, **dict.fromkeys(values), **finite})
        )
        for name, value in finite.items():
            self._board.add_scalar(f"{split}/{name}", value, step)

    def flush(self) -> None:
        if self._board is not None:
            with storage.staged(self._path) as draft:  # A bucket cannot append.
                draft.write_text("".join(f"{row}\n" for row in self._rows))
            self._board.flush()

    def close(self) -> None:
        if self._board is not None:
            self._board.close()
