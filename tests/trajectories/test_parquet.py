import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from jax_pruner import PrunerError
from jax_pruner.trajectories import limits
from jax_pruner.trajectories.files import open_writer, read_rows
from tests.trajectories import samples

ROWS = 40


def table_of(sample, case, list_type=pa.list_):
    """With columns whose types would not survive a trip through Python."""
    table = pa.Table.from_pylist([sample([case(f"one {n}"), case("two")]) for n in range(ROWS)])
    fields = [
        field.with_type(list_type(field.type.value_type)) if pa.types.is_list(field.type) else field
        for field in table.schema
    ]
    others = {
        "at": pa.array(range(ROWS), pa.timestamp("ns", "UTC")),
        "reward": pa.array([0.1, None] * (ROWS // 2), pa.float32()),
        "tags": pa.array([[("a", 1)]] * ROWS, pa.map_(pa.string(), pa.int8())),
        "split": pa.array(["train"] * ROWS).dictionary_encode(),
    }
    table = table.cast(pa.schema(fields))
    for name, column in others.items():
        table = table.append_column(name, column)
    return table.replace_schema_metadata({"origin": "test"})


@pytest.mark.parametrize("list_type", [pa.list_, pa.large_list])
@pytest.mark.parametrize(
    "sample",
    [
        *(samples.openai, samples.responses, samples.messages_as_a_string, samples.atif),
        *(samples.sharegpt, samples.swe_agent_text, samples.openhands_output),
    ],
)
def test_only_tool_text_changes_and_types_are_kept(sample, list_type, tmp_path):
    source, target, expected = (str(tmp_path / f"{name}.parquet") for name in "abc")
    pq.write_table(table_of(sample, str, list_type), source, row_group_size=25, compression="zstd")
    pq.write_table(table_of(sample, str.upper, list_type), expected)
    rows = list(read_rows(source))
    with open_writer(target, rows[0].record) as write:
        for record, trajectory, *_ in rows:
            texts = {index: output.text.upper() for index, output in trajectory.outputs.items()}
            write(record, trajectory.changes(texts))
    assert pq.read_table(target).equals(pq.read_table(expected), check_metadata=True)
    assert pq.read_metadata(target).row_group(0).column(0).compression == "ZSTD"


def test_a_row_over_the_limit_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CHARS", 2**20)
    rows = [samples.openai(["x" * size]) for size in (10, 2**21)]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "in.parquet")
    with pytest.raises(PrunerError, match=r"row 2: .* over the limit"):
        list(read_rows(str(tmp_path / "in.parquet")))


def test_a_result_may_not_be_named_as_another_format(tmp_path):
    pq.write_table(table_of(samples.openai, str), tmp_path / "in.parquet")
    first = next(read_rows(str(tmp_path / "in.parquet"))).record
    with pytest.raises(PrunerError, match="misnamed"), open_writer(f"{tmp_path}/out.jsonl", first):
        pass
