import ast
import json

import pytest

from jax_pruner.evaluation import edits
from jax_pruner.trajectories import read_trajectory
from tests import helpers
from tests.pruning.texts import noise

SOURCE = ["import os", "def limit(value):", "    return max(value, 10)", "", "SIZE = limit(3)"]
NUMBERED = "".join(f"{n:6}\t{line}\n" for n, line in enumerate(SOURCE, 1))
SCRIPT = """python - <<'END'
old = "def limit(value):\\n    return max(value, 10)"
open("app.py", "w").write(open("app.py").read().replace(old, ""))
END"""


def targets(arguments):
    call, _ = helpers.turn("", call_id="edit")
    call["tool_calls"][0]["function"]["arguments"] = json.dumps(arguments)
    shown = [*helpers.turn(NUMBERED, "cat -n src/app.py"), *helpers.turn("a\nb\n", "cat other.py")]
    return edits.edit_targets(read_trajectory([*shown, call]).messages)


@pytest.mark.parametrize(
    ("arguments", "lines"),
    [
        ({"path": "app.py", "old_str": "def limit(value):\n    return max"}, [1, 2]),
        ({"command": r"cd src && sed -i 's/max(value, [0-9]\+)/0/' app.py"}, [2]),
        ({"command": r"sed -Ei 's/limit\((value|3)\)/f()/' src/app.py"}, [1, 4]),
        ({"command": "sed -i '2,3d' src/app.py"}, [1, 2]),
        ({"command": SCRIPT}, [1, 2]),
        ({"patch": "--- a\n+++ b\n@@\n-SIZE = limit(3)\n+SIZE = 3\n"}, [4]),
        ({"command": "sed -n '2,3p' src/app.py"}, None),
        ({"command": "sed -i '2,3d' unseen.py"}, None),
        ({"command": "sed -i 's/unclosed"}, None),
    ],
)
def test_the_lines_that_an_edit_replaces_are_found(arguments, lines):
    assert targets(arguments) == ([(1, lines)] if lines else [])


def test_the_check_shares_no_code_with_the_guard():
    tree = ast.parse((helpers.ROOT / "jax_pruner/evaluation/edits.py").read_text())
    modules = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    assert {name for name in modules if name.startswith("jax_pruner")} == {
        "jax_pruner.trajectories"
    }


def test_eval_counts_lost_edits_and_harmed_outputs_in_both_modes(tiny_head, tmp_path):
    line = noise(40).splitlines()[20]
    messages = helpers.turn(noise(40), "cat notes.txt", kept_lines=[21])
    messages += helpers.turn("", f"sed -i 's/{line}/gone/' notes.txt", "edit")
    labelled = helpers.write_jsonl(tmp_path / "in.jsonl", [messages])
    figures = json.loads(helpers.run("eval", labelled, "--head", tiny_head, "--json").stdout)
    rows = {row["name"]: (row["edits_harmed"], row["outputs_harmed"]) for row in figures["methods"]}
    assert (figures["edits"], rows["Head"], rows["Head, past only"]) == (1, (0, 0), (1, 1))
