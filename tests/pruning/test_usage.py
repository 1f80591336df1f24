import numpy as np
import pytest

from jax_pruner.policy.usage import used_lines
from jax_pruner.trajectories import Call, Message

CODE = [
    "import os",
    "",
    "def total(items):",
    "    if not items:",
    "        return 0",
    "    else:",
    "        return sum(item.price for item in items)",
    "LIMIT = 10",
    "else:",
]
VIEWS = {
    "cat": "{line}\n",
    "cat -n": "{n:6}\t{line}\r\n",
    "grep -n": "shop/cart.py:{n}:{line}\n",
    "arrow": "{n:6}→{line}\n",
}


def bash(command):
    return Message("assistant", "", (Call("bash", {"command": command}),))


def edit(**arguments):
    return Message("assistant", "", (Call("edit", {"path": "shop/cart.py", **arguments}),))


def output_in(view):
    text = "".join(VIEWS[view].format(n=n, line=line) for n, line in enumerate(CODE, 1))
    return Message("tool", text, call=Call("bash", {"command": f"{view} shop/cart.py"}))


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(
    ("later", "lines"),
    [
        (edit(old_str="\n".join(CODE[4:7]), new_str="pass"), [5, 6, 7]),
        (edit(old_string="item.price", new_string="item.cost"), [7]),
        (edit(start_line=4, end_line=5, text="pass"), [4, 5]),
        (bash("sed -i 's/item\\.price/item.cost/' shop/cart.py"), [7]),
        (bash("sed -i '4,5d' shop/cart.py"), [4, 5]),
        (bash("sed -i '4,5d' shop/other.py"), []),
        (bash("apply_patch <<EOF\n@@\n-    if not items:\n+    if items == []:\nEOF"), [4]),
        (Message("assistant", "The fault is in `if not items`."), [4]),
        (Message("assistant", "I will look at `total` next."), []),
    ],
)
def test_lines_that_a_later_turn_quotes_or_edits(view, later, lines):
    used = used_lines([output_in(view), later], {0})[0]
    assert (np.flatnonzero(used) + 1).tolist() == lines


def test_an_earlier_turn_uses_nothing():
    assert not used_lines([edit(old_str=CODE[6]), output_in("cat")], {1})[1].any()
