"""Scores a job's rows block by block. Hosts split the blocks, and a rerun skips finished ones."""

import collections
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import jax
from etils import epath

from jax_pruner import hosts
from jax_pruner.errors import PrunerError
from jax_pruner.pruning import blocks
from jax_pruner.pruning.job import Item, Result, read_items
from jax_pruner.pruning.ledger import Ledger, Results, load_block, save_block
from jax_pruner.pruning.pruner import Pruner
from jax_pruner.trajectories import Trajectory, paths
from jax_pruner.trajectories.files import Row

_SOURCE_PER_TEXT = 8  # A block is also cut when images and metadata make its source this large.


class _Block(NamedTuple):
    items: list[Item]
    rows: list[Row]  # Those that hold a trajectory.
    path: epath.Path | None  # In the ledger.
    is_done: bool


@dataclass
class Scoring:
    pruner: Pruner
    sources: Collection[str]
    output: str | None  # A file, beside which finished blocks are kept.
    score_all: bool = False
    on_item: Callable[[Item], object] = lambda item: None
    blocks_reused: int = 0

    def run(self, write: Callable[[Iterator[Result]], None], targets: Collection[str]) -> bool:
        """Calls `write` with all results in order, on the first host, and only there is true."""
        host, count = jax.process_index(), jax.process_count()
        if count > 1 and any(map(paths.is_stream, self.sources)):
            raise PrunerError("several hosts cannot all read one pipe: name the files")
        if self.output is None:  # With no place to leave blocks, every host scores them all.
            results = self._results(None)
            if host == 0:
                write(results)
            collections.deque(results, maxlen=0)
            return host == 0
        ledger = Ledger(self.output, f"{self.pruner.digest} {self.score_all}")
        if host > 0:
            self._score_share(ledger)
            ledger.wait_for_output()
            return False
        with ledger.opened(targets, count):
            if count > 1:
                self._score_share(ledger)
                ledger.wait_for_shares(count)
            write(self._results(ledger))
        return True

    def _score_share(self, ledger: Ledger) -> None:
        hosts.require_shared(ledger.running)
        for block, _ in self._score(ledger, self.pruner.reader.pipeline.prefiller.share):
            self.on_item(block.items[-1])
        ledger.finish_share(jax.process_index())

    def _results(self, ledger: Ledger | None) -> Iterator[Result]:
        editor = self.pruner.editor
        for block, scored in self._score(ledger, hosts.Share()):
            if block.is_done and block.path:
                scored = load_block(block.path, block.rows, editor)
                self.blocks_reused += 1
            results = iter(scored)
            for item in block.items:
                self.on_item(item)
                yield item, next(results) if item.row and item.row.trajectory else None

    def _score(self, ledger: Ledger | None, share: hosts.Share) -> Iterator[tuple[_Block, Results]]:
        def read() -> Iterator[_Block]:
            cut = blocks.in_blocks(read_items(self.sources), _size, self.pruner.block_chars)
            for number, items in enumerate(cut):
                if share.includes(number):
                    rows = [row for _, row, _ in items if row and row.trajectory]
                    path = ledger.path_of(number, rows) if ledger and rows else None
                    yield _Block(items, rows, path, path is not None and path.exists())

        def to_score(block: _Block) -> list[Trajectory]:
            return [row.trajectory for row in block.rows if row.trajectory and not block.is_done]

        ahead = blocks.one_ahead(read())
        for block, results in self.pruner.prune_blocks(ahead, to_score, self.score_all):
            if block.path and not block.is_done and self.pruner.reader.pipeline.prefiller.writes:
                save_block(block.path, results)
            yield block, results


def _size(item: Item) -> int:
    if item.row is None:
        return 0
    return max(blocks.chars_in(item.row.trajectory), item.row.record.size // _SOURCE_PER_TEXT)
