import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT

# The scripts get no other programs, so a real gcloud on this machine is out of their reach.
TOOLS = "bash cat cp dirname flock gzip mkdir mktemp nohup rm sleep tail tar true".split()  # noqa: SIM905
LABELLED = "gs://bucket/it's $(touch hacked) here.jsonl"

pytestmark = pytest.mark.skipif(not shutil.which("flock"), reason="workers run Linux")


class Cloud:
    def __init__(self, folder):
        self.folder = folder
        self.settings = {
            "FAKE_CLOUD": str(folder),
            "PATH": str(folder / "bin"),
            "PROJECT": "project",
            "ZONE": "us-east5-b",
            "ACCELERATOR": "v6e-16",
            "SPOT": "1",
            "LABELLED": LABELLED,
            "RUN": "gs://bucket/run/",
            "CONFIG": str(ROOT / "configs/qwen3-coder-next.yaml"),
            "POLL_SECONDS": "0.1",
        }
        fake = Path(__file__).with_name("fake_cloud.py")
        subprocess.run([sys.executable, fake, "install"], env=self.settings, check=True)
        for tool in TOOLS:
            (folder / "bin" / tool).symlink_to(shutil.which(tool))

    def run(self, script, *arguments, **settings):
        command = [self.folder / "bin/bash", ROOT / "tpu_scripts" / script, *arguments]
        environment = self.settings | settings
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)

    def calls(self, *containing):
        log = self.folder / "calls.jsonl"
        calls = map(json.loads, log.read_text().splitlines()) if log.exists() else []
        return [call for call in calls if set(containing) <= set(call["words"])]


@pytest.fixture
def cloud(tmp_path):
    return Cloud(tmp_path)


def test_a_preempted_slice_is_replaced_and_the_same_job_resumes(cloud):
    (cloud.folder / "preempt").touch()
    result = cloud.run("slice.sh", "train")
    assert result.returncode == 0, result.stderr
    assert "gs://bucket/run/head" in result.stdout
    assert len(cloud.calls("create", "--spot", "--runtime-version=v2-alpha-tpuv6e")) == 2
    assert not (cloud.folder / "state").exists()
    assert len(cloud.calls("extract", LABELLED, "gs://bucket/run/features")) == 4
    assert {call["platform"] for call in cloud.calls("jax-pruner", "train")} == {"tpu"}
    assert cloud.calls("uv", "jax[tpu]")


def test_a_failed_job_shows_its_log_and_frees_the_slice(cloud):
    (cloud.folder / "break").touch()
    result = cloud.run("slice.sh", "train", SPOT="0")
    assert result.returncode == 2
    assert "the labels are wrong" in result.stdout
    assert len(cloud.calls("create")) == 1
    assert not cloud.calls("--spot")
    assert not (cloud.folder / "state").exists()


def test_gke_runs_the_same_job(cloud):
    for command in ("train", "logs", "delete"):
        result = cloud.run("gke.sh", command, VALID="gs://bucket/valid.jsonl")
        assert result.returncode == 0, result.stderr
    assert cloud.calls("cluster", "create", "--spot")
    assert cloud.calls("extract", LABELLED)
    assert cloud.calls("train", "--valid", "gs://bucket/run/valid-features")
    assert cloud.calls("kubectl", "--follow")
    assert cloud.calls("cluster", "delete")


@pytest.mark.parametrize(
    ("script", "command", "printed"),
    [
        ("slice.sh", "train", "queued-resources create jax-pruner"),
        ("slice.sh", "logs", "--worker=0"),
        ("gke.sh", "train", "xpk workload create"),
    ],
)
def test_a_dry_run_prints_and_calls_nothing(cloud, script, command, printed):
    result = cloud.run(script, "--dry-run", command)
    assert result.returncode == 0, result.stderr
    assert printed in result.stdout
    assert not cloud.calls()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"ZONE": ""}, "set ZONE"),
        ({"RUN": "/tmp/run"}, "must be a gs:// path"),
        ({"CONFIG": "absent.yaml"}, "not a file"),
        ({"ACCELERATOR": "tpu7x-8"}, "use gke.sh"),
        ({"NAME": "a; b"}, "NAME takes"),
    ],
)
def test_bad_settings_stop_before_anything_is_created(cloud, settings, cause):
    result = cloud.run("slice.sh", "train", **settings)
    assert result.returncode == 2
    assert cause in result.stderr
    assert not cloud.calls("create")
