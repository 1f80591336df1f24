import numpy as np
import pytest

from jax_pruner.policy.guards.usage import used_lines
from jax_pruner.policy.reasons import Reason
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


def script(body):
    opening = "python - <<'EOF'\ns = open('shop/cart.py').read()"
    return bash(f"{opening}\n{body}\nopen('shop/cart.py', 'w').write(s)\nEOF")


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
        (edit(edits=[{"oldText": "LIMIT = 10", "newText": ""}]), [8]),
        (edit(diff="<<<<<<< SEARCH\nreturn 0\n    else:\n=======\n>>>>>>> REPLACE"), [5, 6]),
        (edit(command="insert", insert_line=3, new_str="pass"), [3]),
        (bash("sed -i -e 1d -e '8s/10/20/' shop/cart.py"), [1, 8]),
        (bash("sed -E -i 's/^LIMIT\\s*=\\s*[0-9]+/X/' shop/cart.py"), [8]),
        (bash('sed -i "s|sum(\\(.*\\))|max(\\1)|" shop/*.py'), [7]),
        (bash("sed -i '/if not/,/sum/d' shop/cart.py"), [4, 5, 6, 7]),
        (bash("bash -c \"sed -i '/if not/,+1d' shop/cart.py\""), [4, 5]),
        (bash("perl -pi -e 's/\\bos\\b/sys/' shop/cart.py"), [1]),
        (bash("head -n 3 shop/cart.py > t; tail -n +6 shop/cart.py >> t"), [3, 4, 5, 6]),
        (script('s = s.replace("items:\\n        return 0", "")'), [4, 5]),
        (script('old = "\\tLIMIT = \\x310"'), [8]),
        (script('s = re.sub(r"sum\\(item\\.\\w+", "", s)'), [7]),
        (script("del lines[3:4]"), [3, 4, 5]),
        (script("a = s.index('def total'); s = s[:a] + new"), [3, 4, 5, 6, 7]),
    ],
)
def test_lines_that_a_later_turn_quotes_or_edits(view, later, lines):
    used = used_lines([output_in(view), later], {0})[0]
    assert (np.flatnonzero(used) + 1).tolist() == lines


def test_an_earlier_turn_uses_nothing():
    assert not used_lines([edit(old_str=CODE[6]), output_in("cat")], {1})[1].any()


def printed(command, text):
    return Message("tool", text, call=Call("bash", {"command": command}))


@pytest.mark.parametrize(
    "command", ["sed -n '41,49p' shop/cart.py", "tail -n +41 shop/cart.py | head -9"]
)
def test_unnumbered_lines_count_from_the_start_of_their_range(command):
    messages = [printed(command, "\n".join(CODE)), bash("sed -i 43d shop/cart.py")]
    assert np.flatnonzero(used_lines(messages, {0})[0]).tolist() == [2]


@pytest.mark.parametrize(
    ("later", "is_rewritten"),
    [
        (bash("cat > /app/shop/cart.py <<'EOF'\npass\nEOF"), True),
        (bash("cat <<EOF | tee shop/cart.py\npass\nEOF"), True),
        (bash("cat <<EOF > new.py\npass\nEOF\nmv new.py shop/cart.py"), True),
        (bash("python -c \"open('shop/cart.py', 'w').write('')\""), True),
        (edit(command="create", file_text="pass"), True),
        (Message("assistant", "", (Call("Write", {"file_path": "cart.py", "content": ""}),)), True),
        (bash("cat >> shop/cart.py <<EOF\npass\nEOF"), False),
        (bash("cat > tests/cart.py <<EOF\npass\nEOF"), False),
        (bash("cp backup.py shop/cart.py"), False),
    ],
)
def test_a_file_that_is_later_rewritten_stays_whole(later, is_rewritten):
    used = used_lines([output_in("cat -n"), later], {0})[0]
    assert (used == Reason.REWRITTEN).all() == is_rewritten


@pytest.mark.parametrize(
    ("command", "lines"),
    [("cat /app/shop/tax.py", [1]), ("git show 4be1c07", [2]), ("kubectl logs web-5d", [3])],
)
def test_the_line_from_which_a_later_command_learned_a_name(command, lines):
    output = printed("look", "./old/tax.py\n./shop/tax.py\n4be1c07 Add tax\nweb-5d Running\n")
    assert np.flatnonzero(used_lines([output, bash(command)], {0})[0]).tolist() == lines
    assert not used_lines([Message("user", command), output, bash(command)], {1})[1].any()


@pytest.mark.parametrize(("path", "search"), [("src/big.c:", "-rn f ."), ("", "-n f src/big.c")])
def test_a_search_hit_stays_if_the_lines_around_it_are_opened(path, search):
    hits = "".join(f"{path}{n}0:    f()\n" for n in range(1, 30))
    output = Message("tool", hits, call=bash(f"grep {search}").calls[0])
    later = [bash("sed -n 195,215p src/big.c"), bash("sed -n 95,105p src/other.c")]
    assert 19 in (used := np.flatnonzero(used_lines([output, *later], [0])[0]))
    assert {*used} <= {0, 19}
