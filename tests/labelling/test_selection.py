import collections

from jax_pruner.labelling.corpus import Entry
from jax_pruner.labelling.selection import Selection
from jax_pruner.trajectories import read_trajectory
from tests import helpers


def entry(name, outputs, file="a.py"):
    messages = [
        m for n, o in enumerate(outputs) for m in helpers.turn(o, f"cat {n}/{file}", f"{n}")
    ]
    trajectory = read_trajectory({"instance_id": name, "messages": messages})
    return Entry(name, {}, trajectory, frozenset(trajectory.outputs))


def code(lines):
    return "".join(f"value_{n} = load({n})\n" for n in range(lines))


def test_filters():
    outputs = {
        "short": code(14),
        "code": code(15),
        "copy": code(15),
        "long": code(501),
        "log": "compiling a thing\n" * 30,
        "dump": '  File "a.py", line 3, in f\n    return g(x)\n' * 15 + "KeyError: 1\n",
        "diff": "@@ -1,20 +1,20 @@\n" + code(20),
    }

    def chosen(**settings):
        keys = Selection(**settings).choose([entry("task", outputs.values())])
        return {list(outputs)[index // 2] for _, index in keys}

    assert chosen() == {"code", "log", "dump"}
    assert chosen(code_only=True) == {"code"}
    assert chosen(min_lines=1, max_lines=14) == {"short"}


def test_a_sample_is_spread_and_grows_by_adding():
    outputs = [code(n) for n in (*range(15, 25), 50, 100, 300)]
    entries = [entry(f"big__repo-{n}", outputs) for n in range(6)]
    entries += [entry("small__repo-1", outputs), entry("other__repo-1", outputs, "a.go")]
    sample = Selection(sample=16).choose(entries)
    by_repository = collections.Counter(name.split("_")[0] for name, _ in sample)
    assert by_repository == {"other": 8, "big": 4, "small": 4}
    assert {index // 2 for name, index in sample if name.startswith("small")} > {10, 11, 12}
    assert sample < Selection(sample=17).choose(entries)
