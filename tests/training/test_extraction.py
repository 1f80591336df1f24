import json
import shutil
import signal

import numpy as np
import pytest

from jax_pruner import Pruner, PrunerError, load_backbone
from jax_pruner.heads.features import probabilities
from jax_pruner.heads.manifest import Architecture
from jax_pruner.training import extraction
from jax_pruner.training.config import RunConfig
from jax_pruner.training.corpus import open_corpus
from jax_pruner.training.features import FeatureStore
from jax_pruner.trajectories.files import read_labelled
from tests import helpers
from tests.training import staged_run

STAGED = staged_run.__name__


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_stored_states_are_those_that_pruning_reads(
    tiny_features, tiny_head, tiny_corpus, tiny_backbone
):
    pruner, trajectory = Pruner.from_pretrained(tiny_head), next(read_labelled([str(tiny_corpus)]))
    index, output = next(iter(trajectory.labelled.items()))
    states, lines, labels, _ = FeatureStore(tiny_features, [2])[0]
    assert np.flatnonzero(labels).tolist() == [line - 1 for line in output.kept_lines]

    (segment,) = pruner.scorer.encoder.encode(trajectory.messages, [index])
    last_layer = load_backbone(tiny_backbone)(segment.token_ids[None])[0, segment.lines >= 0]
    np.testing.assert_allclose(
        FeatureStore(tiny_features, [3])[0].states[:, 0], last_layer, atol=4e-3
    )

    logits = np.asarray(pruner.head(states[:, 0], np.array(len(labels))))
    votes = [np.sort(logits[lines == n])[((lines == n).sum() - 1) // 2] for n in range(len(labels))]
    ((_, scores),) = pruner.score([trajectory], lambda t: t)
    np.testing.assert_allclose(scores[index], probabilities(np.array(votes)), atol=2e-3)


def test_the_papers_rows_are_read_with_their_own_line_numbers(tiny_backbone, tmp_path):
    row = {
        "instance_id": "task",
        "history": [{"role": "user", "content": "Find it."}, *helpers.turn("earlier\n")],
        "tool_call": {"name": "bash", "arguments": {"command": "cat notes"}},
        "tool_response": "a\fb\rc\nd\r\ne\u2028f\ng",
        "kept_frags": [3, 6],
    }
    path = helpers.write_jsonl(tmp_path / "rows.jsonl", [row])
    assert (
        helpers.run("extract", path, "-o", tmp_path / "f", "--backbone", tiny_backbone).returncode
        == 0
    )
    store = FeatureStore(tmp_path / "f")
    assert [entry.task for entry in store.entries] == ["task"]
    assert store[0].labels.tolist() == [True, False, True, False]


def test_killed_runs_resume_to_the_same_bytes(
    sharded_features, extract_arguments, tmp_path, monkeypatch
):
    points = [
        ("SIGKILL@safetensors.numpy.save@20", -signal.SIGKILL),  # Within the second shard.
        ("SIGTERM@safetensors.numpy.save@3", 143),
        ("SIGKILL@jax_pruner.storage.write_json@2", -signal.SIGKILL),  # Records, but no index.
    ]
    for point, status in points:
        helpers.finish(
            helpers.start(point, *extract_arguments, tmp_path, module=STAGED), status=status
        )
        with pytest.raises(PrunerError, match="unfinished"):
            FeatureStore(tmp_path)
    done = (tmp_path / "shard-00000.layer-2.array_record").stat().st_mtime_ns
    monkeypatch.setattr(extraction, "SHARD_CHARS", staged_run.SHARD_CHARS)
    assert helpers.run(*extract_arguments, tmp_path).returncode == 0
    assert contents(tmp_path) == contents(sharded_features)
    assert (tmp_path / "shard-00000.layer-2.array_record").stat().st_mtime_ns == done


def test_two_hosts_with_uneven_shares_agree_with_one(sharded_features, extract_arguments, tmp_path):
    expected = FeatureStore(sharded_features)
    assert expected.manifest.shards % 2 == 1 < expected.manifest.shards
    helpers.finish(*helpers.start_hosts(*extract_arguments, tmp_path, module=STAGED))
    found = FeatureStore(tmp_path)
    assert found.entries == expected.entries
    for index in range(len(found)):
        np.testing.assert_allclose(found[index].states, expected[index].states, atol=0.05)


def test_other_settings_or_labels_are_not_mixed_in(sharded_features, extract_arguments, tmp_path):
    before = contents(sharded_features)
    result = helpers.run(*extract_arguments, sharded_features, "--layer", 1)
    assert result.returncode == 2
    assert "layers" in result.stderr
    other = helpers.write_jsonl(tmp_path / "other.jsonl", [helpers.labelled_trajectory(99)])
    assert (
        "corpus is"
        in helpers.run("extract", other, *extract_arguments[2:], sharded_features).stderr
    )
    assert contents(sharded_features) == before


@pytest.mark.parametrize("name", ["shard-00001.layer-2.array_record", "shard-00001.json"])
def test_a_damaged_store_is_refused(sharded_features, tmp_path, name):
    folder = shutil.copytree(sharded_features, tmp_path / "store")
    (folder / name).write_bytes((folder / name).read_bytes()[:100])
    with pytest.raises(PrunerError, match=r"damaged|cannot be read"):
        FeatureStore(folder)


def test_the_probe_scores_each_layer_and_draws_them(tiny_features, tmp_path):
    result = helpers.run("probe", tiny_features, "--plot", tmp_path / "probe.png", "--json")
    aucs = json.loads(result.stdout)["auc"]
    assert list(aucs) == ["2", "3"]
    assert min(aucs.values()) > 0.95
    assert (tmp_path / "probe.png").read_bytes().startswith(b"\x89PNG")


def test_a_job_meant_for_a_tpu_does_not_run_on_a_cpu(extract_arguments, tmp_path, monkeypatch):
    monkeypatch.setattr("jax.distributed.initialize", lambda: None)
    monkeypatch.setenv("JAX_PRUNER_PLATFORM", "tpu")
    result = helpers.run(*extract_arguments, tmp_path)
    assert result.returncode == 2
    assert "meant for a TPU, but JAX found only cpu" in result.stderr


def test_a_store_of_lines_is_small_and_still_serves_the_papers_head(
    tiny_corpus, tiny_backbone, tiny_features, tmp_path
):
    options = ["--backbone", tiny_backbone, "--layer", 2, "--precision", "float32"]
    assert helpers.run("extract", tiny_corpus, "-o", tmp_path / "lines", *options).returncode == 0
    lines, tokens = FeatureStore(tmp_path / "lines"), FeatureStore(tiny_features, [2])
    np.testing.assert_array_equal(lines[5].states, tokens[5].by("line").states)
    assert 3 * lines[5].states.nbytes < tokens[5].states.nbytes

    config = RunConfig(head=Architecture(kind="token"))
    derived = open_corpus([str(tmp_path / "lines")], None, config).train.examples[0][0].store
    np.testing.assert_array_equal(derived[5].states, tokens[5].states)
