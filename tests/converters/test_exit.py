import subprocess
import sys


def test_an_export_leaves_without_a_report_of_leaks(tiny_head, tmp_path):
    arguments = ["convert", "export", tiny_head, tmp_path / "out", "--to", "pt2"]
    command = [sys.executable, "-m", "jax_pruner", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "leaked" not in done.stderr
