import itertools
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jax_pruner.lines import split_lines
from jax_pruner.policy.guards.long_json import split_points
from jax_pruner.policy.guards.structure import needed_lines, spread

# The line that starts with * is kept. It needs those that start with !, and no others.
TEXTS = {
    "python": """
        !class Cart:
             def size(self):
                 return 0
        !    def total(
                 self,
        !    ) -> int:
                 tax = 2
        !        for item in self.items:
        *            yield item""",
    "else": """
        !if (paid) {
        !  ship();
        !} else {
        *  remind();
         }""",
    "a condition's exit": """
        !func pay() {
        *\tif closed {
         \t\tlog()
        !\t\treturn
         \t}
         \tcharge()
         }""",
    "braces on their own lines": """
        !int total(void)
        !{
         #ifdef TAX
        *    tax();
         }""",
    "yaml": """
        !jobs:
           lint: {}
        !  steps:
           - name: one
        !  - name: two
        *    run: make""",
    "json": """
        !{
           "count": 2,
        !  "jobs": [
             {"name": "one"},
        !    {
        !      "name": "two",
               "owner": "me",
        *      "state": "stuck"
        !    }
        !  ]
        !}""",
    "git log": """
         commit 4be1c07aa
             Add tax
        !commit 90d2f11bb
         Author: A
        !Date:   today
        *    Round down""",
    "lint": """
         /app/a.js
           1:1  warning  Unexpected alert  no-alert
        !/app/b.js
        *  9:4  warning  Unexpected alert  no-alert""",
    "table": """
        !NAME   STATE   AGE
         one    up      1d
         two    up      2d
         three  up      3d
        *four   down    4d
         five   up      5d""",
    "sections": """
         [tool.one]
         size = 1
        ![tool.two]
        *size = 2""",
}


def with_needs(text, line):
    values = np.zeros(len(split_lines(text)))
    values[line] = np.inf
    return spread(values, needed_lines(text)) > 0


@pytest.mark.parametrize("name", TEXTS)
@pytest.mark.parametrize("form", ["{1}\n", "{:6}\t{}\r\n", "{}: {}\n"])
def test_a_kept_line_keeps_what_it_needs(name, form):
    marked = [line.removeprefix(" " * 8) for line in TEXTS[name].split("\n")[1:]]
    text = "".join(form.format(n, line[1:]) for n, line in enumerate(marked, 95))
    kept = with_needs(text, [line[0] for line in marked].index("*"))
    assert kept.tolist() == [line[0] != " " for line in marked]


def test_search_hits_far_apart_do_not_enclose_each_other():
    assert not len(needed_lines("a.py:3:def one():\na.py:90:    return 2\n"))


def test_a_hit_needs_the_heading_of_its_file():
    assert with_needs("a.py\n3:x\n\nb.py\n4:x\n90:x\n", 5).nonzero()[0].tolist() == [3, 5]


@given(st.lists(st.tuples(st.integers(0, 39), st.integers(0, 39))), st.permutations(range(40)))
def test_spreading_reaches_every_needed_line(pairs, order):
    pairs += [(n, n + 1) for n in range(30)]
    values, expected = np.array(order, np.float32), list(order)
    for _, (line, needed) in itertools.product(order, pairs):
        expected[needed] = max(expected[needed], expected[line])
    assert spread(values, np.array(pairs)).tolist() == expected
    assert values.tolist() == list(order)


def in_pieces(text):
    return [text[a:b] for a, b in itertools.pairwise([0, *split_points(text), len(text)])]


@pytest.mark.parametrize("separators", [(",", ":"), (", ", ": ")])
@pytest.mark.parametrize("label", ["", "Result: "])
def test_a_piece_of_long_json_keeps_its_keys_and_brackets(separators, label):
    jobs = [{"id": n, "note": 'a "}], b' * 5} for n in range(100)]
    pieces = in_pieces(label + json.dumps({"n": 1, "page": {"jobs": jobs}}, separators=separators))
    last = max(n for n, piece in enumerate(pieces) if '"id"' in piece)
    kept = itertools.compress(pieces, with_needs("\n".join(pieces), last))
    assert json.loads("".join(kept)) == {"page": {"jobs": jobs[-1:]}}


@pytest.mark.parametrize(
    "text",
    [
        "word " * 900,
        "[1, 2]",
        "[" + "1, " * 900,
        "[" * 9000 + "]" * 9000,
        "\n" * 8 + str([1] * 900),
    ],
    ids=["prose", "short", "invalid", "deep", "many lines"],
)
def test_what_is_not_split(text):
    assert split_points(text) == []


@given(
    st.recursive(
        st.integers() | st.text(max_size=5).map(lambda text: text * 90),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=3), inner),
        max_leaves=12,
    )
)
def test_pieces_are_never_empty_and_kept_ones_have_balanced_brackets(value):
    pieces = in_pieces(json.dumps([value, "x" * 2000, value]))
    assert all(pieces) and len(pieces) >= 3
    for line in range(len(pieces)):
        kept = list(itertools.compress(pieces, with_needs("\n".join(pieces), line)))
        assert sum(p.endswith(("[", "{")) for p in kept) == sum(p[0] in "]}" for p in kept)
