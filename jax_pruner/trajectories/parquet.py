"""Parquet files, one trajectory a row. Only changed strings are rebuilt, so all types are kept."""

import contextlib
import functools
import json
import operator
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from jax_pruner.errors import PrunerError
from jax_pruner.trajectories import limits
from jax_pruner.trajectories.model import JsonPath
from jax_pruner.trajectories.records import Record
from jax_pruner.trajectories.rewriting import Texts, by_first_step, by_string, rewrite_value

_BATCH_ROWS = 16
_ROW_GROUP_BYTES = 16 * 2**20


@dataclass(frozen=True, kw_only=True)
class TableRow(Record):
    batch: pa.RecordBatch
    index: int  # Within the batch.
    compression: str

    @property
    def place(self) -> str:
        return f"row {self.line}"

    @property
    def size(self) -> int:
        return self.batch.get_total_buffer_size() // len(self.batch)

    def literals(self, paths: Collection[JsonPath]) -> dict[JsonPath, str]:
        return {p: json.dumps(functools.reduce(operator.getitem, p, self.document)) for p in paths}


def read_table(stream: IO[bytes]) -> Iterator[TableRow]:
    if not stream.seekable():
        raise PrunerError("being Parquet, cannot be read from a pipe: name the file")
    number = 1
    try:
        file = pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
        plain = pa.schema([field.with_type(_plain(field.type)) for field in file.schema_arrow])
        for group in range(file.num_row_groups):
            codec = file.metadata.row_group(group).column(0).compression
            for batch in file.iter_batches(_BATCH_ROWS, [group], use_threads=False):
                for index in range(len(batch) if batch.nbytes > limits.MAX_CHARS else 0):
                    limits.check_size(batch.slice(index, 1).nbytes, f"row {number + index}")
                for index, row in enumerate(batch.cast(plain).to_pylist()):
                    yield TableRow("", number, row, batch=batch, index=index, compression=codec)
                    number += 1
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        cause = str(error).strip().splitlines()[0]
        raise PrunerError(f"row {number}: cannot be read as Parquet: {cause}") from error


@contextlib.contextmanager
def write_table(stream: IO[bytes], first: Any) -> Iterator[Callable[[Any, Texts], None]]:
    """Takes every row of a table in order, with the texts to change in it."""
    ready: list[pa.RecordBatch] = []
    strings: dict[JsonPath, str] = {}  # For the current batch, from its row down.
    size = 0

    def write(row: TableRow, texts: Texts) -> None:
        nonlocal size
        for path, inner in by_string(texts).items():
            old = functools.reduce(operator.getitem, path, row.document)
            strings[(row.index, *path)] = rewrite_value(old, inner)
        if row.index == len(row.batch) - 1:
            rows = _replaced(row.batch.to_struct_array(), strings)
            ready.append(pa.RecordBatch.from_struct_array(rows))
            strings.clear()
            size += rows.get_total_buffer_size()
        if size >= _ROW_GROUP_BYTES:
            flush()

    def flush() -> None:
        nonlocal size
        if ready:
            writer.write_table(pa.Table.from_batches(ready, first.batch.schema))
        ready.clear()
        size = 0

    codec = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4"}.get(first.compression, first.compression)
    with pq.ParquetWriter(stream, first.batch.schema, compression=codec) as writer:
        yield write
        flush()


def _replaced(array: Any, strings: Texts) -> Any:
    """The array with new strings or labels, whose paths start with an index into it."""
    if not strings:
        return array
    kind = array.type
    if any(len(path) == 1 for path in strings):
        values = array.to_pylist()
        for (row, *_), value in strings.items():
            values[row] = value
        return pa.array(values, kind)
    array = pa.concat_arrays([array])  # No longer a slice, so that offsets start at 0.
    nulls = array.is_null() if array.null_count else None
    if pa.types.is_struct(kind):
        by_name = by_first_step(
            {(name, row, *rest): s for (row, name, *rest), s in strings.items()}
        )
        children = [_replaced(array.field(n), by_name.get(f.name, {})) for n, f in enumerate(kind)]
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=nulls)
    if pa.types.is_fixed_size_list(kind):
        return _replaced(array.cast(pa.list_(kind.value_field)), strings).cast(kind)
    starts = array.offsets.to_pylist()
    items = {(starts[row] + item, *rest): s for (row, item, *rest), s in strings.items()}  # type: ignore[index]
    values = _replaced(array.values, items)
    return type(array).from_arrays(array.offsets, values, type=kind, mask=nulls)


def _plain(kind: pa.DataType) -> pa.DataType:
    """Python's times stop at microseconds. No reader needs them, so they are read as numbers."""
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_plain(field.type)) for field in kind])
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        inner = kind.value_field.with_type(_plain(kind.value_type))
        return pa.list_(inner) if pa.types.is_list(kind) else pa.large_list(inner)
    return pa.int64() if pa.types.is_temporal(kind) and kind.bit_width == 64 else kind
