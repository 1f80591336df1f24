import functools
import json

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jax_pruner.labelling import hindsight
from jax_pruner.lines import count_lines, split_lines
from jax_pruner.trajectories import read_trajectory
from tests import helpers

SOURCE = "class Store:\n" + "".join(
    f"    def step_{n}(self):\n        # Part {n}.\n\n        total_{n} = self.load_{n}()\n"
    for n in range(40)
)


scorer = functools.cache(hindsight.load_scorer)


def kept(output, *commands, call="cat store.py"):
    later = [m for n, c in enumerate(commands) for m in helpers.turn("", c, f"later{n}")]
    trajectory = read_trajectory([*helpers.turn(output, call), *later])
    ((_, mask),) = hindsight.kept_lines(scorer(), trajectory.messages, {1})
    return [line.strip() for line in np.array(split_lines(output), object)[mask]]


def test_a_line_edited_much_later_stays_with_its_headers():
    edit = "sed -i 's/total_17 = self.load_17()/pass/' store.py"
    lines = kept(SOURCE, "ls", "ls", "ls", edit)
    assert {"class Store:", "def step_17(self):", "total_17 = self.load_17()"} <= set(lines)
    assert sum(line.startswith(("total_", "#")) for line in lines) == 1


def test_headers_are_found_behind_line_numbers():
    numbered = "".join(f"{n:6}\t{line}" for n, line in enumerate(split_lines(SOURCE), 1))
    lines = kept(numbered, "sed -i '73d' notes.py", "echo 'x'\ntotal_17 = self.load_17()")
    assert {"1\tclass Store:", "70\t    def step_17(self):"} <= set(lines)


def test_the_file_and_the_hit_that_are_opened_stay():
    listing = "".join(f"src/part{n}.py\n" for n in range(100))
    assert kept(listing, "cat src/part41.py") == ["src/part41.py"]
    hits = "".join(f"{n}00:    call()\n" for n in range(1, 100))
    opened = kept(hits, "sed -n '4190,4230p' big.c", call="grep -n call big.c")
    assert opened == ["4200:    call()"]


def test_no_evidence_is_no_label():
    rows = [[*helpers.turn("noise\n" * 99), *helpers.turn(SOURCE, call_id="last")]]
    result = helpers.run(
        "label", "-o", "-", "--labeller", "hindsight", stdin=json.dumps(rows).encode()
    )
    assert result.returncode == 0
    assert "kept_lines" not in result.stdout


def test_agreement_is_with_labels_from_elsewhere(tmp_path):
    listing = "".join(f"src/part{n}.py\n" for n in range(1, 100))
    rows = [
        [*helpers.turn(listing, **label), *helpers.turn("", "cat src/part41.py", "next")]
        for label in ({"kept_lines": [41, 42]}, {"kept_lines": [1], "labelled_by": "hindsight"})
    ]
    source = helpers.write_jsonl(tmp_path / "in.jsonl", rows)
    result = helpers.run("label", source, "-o", "/dev/null", "--labeller", "hindsight", "--json")
    found = json.loads(result.stdout)["agreement"]
    assert found == {"outputs": 1, "precision": 1, "recall": 0.5, "f1": 2 / 3}


@given(st.lists(st.sampled_from([*' \t\r\n\n"1:}é', "def f(", "a.py", '"""', "12,90"]), min_size=1))
def test_any_text_gets_a_decision_for_each_line(pieces):
    text = "".join(pieces)
    trajectory = read_trajectory([*helpers.turn(text), *helpers.turn("", text, "next")])
    ((_, mask),) = hindsight.kept_lines(scorer(), trajectory.messages, {1})
    assert mask.shape == (count_lines(text),)
