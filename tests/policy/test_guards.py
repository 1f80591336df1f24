import itertools
import json

import pytest

from jax_pruner.lines import split_lines
from jax_pruner.policy import guards
from jax_pruner.policy.guards.long_json import split_points
from jax_pruner.policy.reasons import Reason
from jax_pruner.trajectories import Call, Message, read_trajectory
from tests import helpers

PROSE = "Some words that say little.\n" * 40
LONG_TASK = "The totals are wrong. " * 100


def chat(text, call, task="Mend it."):
    call = Call("bash", {"command": call}) if isinstance(call, str) else call
    return [
        Message("user", task),
        Message("assistant", "", (call,)),
        Message("tool", text, call=call),
    ]


def whole(*arguments):
    return guards.whole_outputs(chat(*arguments)).get(2)


def kept(text, *arguments):
    reasons = guards.guarded_lines(chat(text, *arguments), [2])[2]
    return "".join(line for line, reason in zip(split_lines(text), reasons, strict=True) if reason)


def numbered(text, form="{:6}\t{}"):
    return "".join(form.format(n, line) for n, line in enumerate(split_lines(text), 1))


@pytest.mark.parametrize(
    "text",
    [
        "--- a\n+++ b\n@@ -1,2 +1 @@ def f():\n",
        "\x1b[36m@@ -1 +1 @@\x1b[m\n",
        "@@@ -1,2 -1,2 +1,3 @@@\n",
        "3,4c3\n< a\n< b\n---\n> c\n",
        "*** a\n--- b\n***************\n*** 1,3 ****\n! a\n",
        "-a = 1\n+a = 2\n b = 1\n-c = 1\n+c = 2\n",
    ],
)
@pytest.mark.parametrize("form", ["{1}", "{:6}\t{}", "{}:{}", "{:4}→{}", "{}: {}", "{} | {}"])
def test_diffs_stay_whole(text, form):
    assert whole(numbered(text + "end\n", form), "cat change") == Reason.DIFF


@pytest.mark.parametrize("text", ['HUNK = "@@ -1 +1 @@"\n', "- one\n- two\n- three\n"])
def test_what_only_looks_like_a_diff(text):
    assert whole(text, "cat notes") is None


@pytest.mark.parametrize(
    ("between", "command", "output", "is_repeat"),
    [(4, "ls", "a", True), (5, "ls", "a", False), (0, "dir", "a", False), (0, "ls", "b", False)],
)
def test_a_repeat_has_the_same_call_and_text_within_five_turns(between, command, output, is_repeat):
    others = [m for n in range(between) for m in helpers.turn(str(n), call_id=str(n))]
    chat = [*helpers.turn("a", "ls", "first"), *others, *helpers.turn(output, command, "last")]
    repeated = guards.whole_outputs(read_trajectory(chat).messages)
    assert repeated == ({len(chat) - 1: Reason.REPEAT} if is_repeat else {})


@pytest.mark.parametrize(
    "call",
    [
        "cat AGENTS.md",
        "cd app && sed -n 1,200p .claude/skills/release/SKILL.md",
        Call("Read", {"file_path": "/app/CLAUDE.md"}),
        Call("read_file", {"target_file": "docs/plans/tax.md"}),
        Call("shell", {"command": ["bash", "-lc", "cat PLAN.md"]}),
        *(Call(name, {}) for name in ("load_skill", "AskUserQuestion", "Agent", "TodoWrite")),
    ],
)
def test_instructions_stay_whole(call):
    assert whole(PROSE, call) == Reason.INSTRUCTIONS


def test_a_file_stays_whole_if_the_task_is_to_follow_or_rewrite_it():
    assert whole(PROSE, "cat deploy.md", "Follow deploy.md.") == Reason.INSTRUCTIONS
    assert whole(PROSE, "cat app.ini", "Convert app.ini to TOML.") == Reason.REWRITTEN
    assert whole(PROSE, "cat README.md", "Convert app.ini to TOML.") is None


@pytest.mark.parametrize(
    "call",
    [
        "sed -n '101,125p' a.py",
        "awk 'NR>=101 && NR<=125' a.py",
        "head -125 a.py | tail -25",
        Call("Read", {"file_path": "a.py", "offset": 101, "limit": 25}),
        Call("editor", {"command": "view", "path": "a.py", "view_range": [101, 125]}),
        Call("read_file", {"path": "a.py", "startLine": 101, "endLine": 125}),
    ],
)
def test_a_short_range_stays_whole(call):
    assert whole("x = 1\n" * 25, call, LONG_TASK) == Reason.REQUESTED


@pytest.mark.parametrize("call", ["LANG=C man sort | head -90", "sort --help", "perldoc -f sort"])
def test_a_manual_stays_whole_for_a_short_question(call):
    options = "".join(f"  -{n}, --level={n}\n" for n in range(90))
    assert whole(options, call, "How do I order by size?") == Reason.PROSE
    assert whole(options, call, LONG_TASK) is None


def test_a_data_file_stays_whole_if_the_task_cannot_be_read():
    entries = 'msgid "a"\nmsgstr "b"\n' * 50
    assert whole(entries, "cat de.po", "Проверь все переводы.") == Reason.UNREAD_TASK
    assert whole(entries, "cat de.po", "Vérifie ça.") is None
    assert whole(entries, "cat de.py", "Проверь все переводы.") is None


def test_a_scaffolds_complaint_is_no_task():
    messages = chat("x = 1\n" * 50, "sed -n 1,50p a.py", LONG_TASK)
    for said, is_whole in ("Give exactly one action.", False), ("Now look at tax.", True):
        later = [messages[0], Message("user", said), *messages[1:]]
        assert bool(guards.whole_outputs(later)) == is_whole


FUNCTIONS = [
    "@cache\ndef NAME(\n    price,\n) -> int:\n# Rounds down.\n    rate = 2\n\n    return rate\n",
    "func (c *Cart) NAME(price int) int {\n\trate := 2\n\treturn rate\n}\n",
    "export const NAME = async (price) => {\n  return 2;\n};\n",
    "    public static List<Integer> NAME(int price) throws IOException {\n        go();\n    }\n",
    "NAME(int price)\n{\n    return 2;\n}\n",
    "int NAME(int price,\n         int rate)\n{\n    return 2;\n}\n",
    "pub async fn NAME<T>(price: T) -> u32 {\n    2\n}\n",
    "  def NAME(price)\n    2\n  end\n",
    "NAME() {\n  echo 2\n}\n",
]


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("form", ["{1}", "{:6}\t{}"])
@pytest.mark.parametrize(
    ("call", "task"),
    [
        ("cat cart", "Why is add_tax wrong?"),
        ("cat cart", "How is the tax worked out?"),
        ("cat cart", "`add_tax` is wrong. " + LONG_TASK),
        ("grep -A 500 add_tax cart", LONG_TASK),
        (Call("show", {"symbol": "Cart.add_tax"}), LONG_TASK),
    ],
)
def test_a_named_function_stays_whole(function, form, call, task):
    names = [*(f"other{n}" for n in range(20)), "add_tax", "last"]
    text = numbered("".join(function.replace("NAME", name) for name in names), form)
    size = function.count("\n")
    assert kept(text, call, task) == "".join(split_lines(text)[20 * size : 21 * size])


@pytest.mark.parametrize(
    "notice",
    [
        "<response clipped><NOTE>Search the file to see more.</NOTE>",
        "(120 more lines below)",
        "[... 300 lines truncated ...]",
        "... and 12 more files",
        "(Results are truncated. Use a narrower path.)",
        "[Showing lines 1-40 of 900]",
        "Output truncated at 30000 characters",
        "x" * 900 + "<response clipped>",
        "Process exited with code 2",
        "You are currently rebasing branch 'tax' on '4be1c07'.",
    ],
)
def test_notices_stay(notice):
    assert kept(f"{PROSE}{notice}\n    exit(1)\n{PROSE}", "run") == notice + "\n"


def test_warnings_stay_only_without_errors():
    warning, error = "a.c:1:1: warning: unused\n", "a.c:2:1: error: unknown\n"
    assert kept(PROSE + warning, "make") == warning
    assert kept(PROSE + warning + error, "make") == error


def test_a_search_for_a_name_in_the_task():
    hits = [f"src/m{n // 10}.py:{n * 7 + 1}:    use(old_rate)\n" for n in range(300)]
    search = Call("Grep", {"pattern": r"\bold_rate\b"})
    assert whole("".join(hits[:30]), search, "Remove old_rate.") == Reason.ROW
    assert kept("".join(hits), search, "Remove old_rate.") == "".join(hits[::10])
    assert whole("".join(hits[:30]), search, LONG_TASK) is None
    assert whole("".join(hits[:30]), search, LONG_TASK + "Mend all uses of old_rate.") == Reason.ROW


@pytest.mark.parametrize("form", ["{:12}  {:10}  {}", "{},{},{}", "| {} | {} | {} |", "{}\t{}\t{}"])
def test_a_short_table_stays_whole_and_a_long_one_keeps_what_stands_out(form):
    rows = [form.format(f"job-{n}", "Running", f"{100 + n % 50}M") + "\n" for n in range(300)]
    rows[0] = form.format("NAME", "STATE", "MEMORY") + "\n"
    rows[70] = form.format("job-70", "Stuck", "120M") + "\n"
    rows[140] = form.format("job-140", "Running", "3G") + "\n"
    rows[210] = form.format("mailer", "Running", "120M") + "\n"
    task = "Is the mailer healthy?"
    assert whole("".join(rows[:40]), "status", task) == Reason.ROW
    lines = split_lines(kept("".join(rows), "status", task))
    assert {rows[n] for n in (0, 70, 140, 210)} <= {*lines} and len(lines) < 20


def test_a_long_line_of_json_among_others_stays():
    line = json.dumps([{"n": n} for n in range(500)]) + "\n"
    assert kept(PROSE + line, "fetch") == line


def test_system_messages_and_later_ones_change_nothing():
    messages = chat("def add_tax():\n    pass\n", "cat a.py", LONG_TASK)
    messages = [Message("system", "Mend add_tax."), *messages, Message("user", "Mend add_tax.")]
    assert not guards.guarded_lines(messages, [3])[3].any()


@pytest.mark.parametrize(("path", "reason"), [("a.py", Reason.REQUESTED), ("b.py", None)])
def test_a_narrower_second_read_stays_whole(path, reason):
    first = chat("x = 1\n" * 300, "cat a.py", LONG_TASK)
    second = chat("x = 1\n" * 70, f"sed -n 101,170p {path}")[1:]
    assert guards.whole_outputs(first + second).get(4) == reason


@pytest.mark.parametrize("indent", [None, 2])
def test_long_json_keeps_its_odd_and_extreme_records(indent):
    jobs = [{"id": n, "state": "up", "size": 100 + n % 7} for n in range(300)]
    jobs[70]["state"], jobs[140]["size"] = "stuck", 9000
    text = json.dumps({"jobs": jobs}, indent=indent)
    text = "\n".join(text[a:b] for a, b in itertools.pairwise([0, *split_points(text), None]))
    lines = kept(text, "fetch jobs", "What is wrong?")
    assert "stuck" in lines and "9000" in lines and lines.count("\n") < 20


def test_a_row_that_looks_like_code_does_not_end_a_table():
    rows = [f"{900 + n + n // 3}  app  {n % 9}.0  worker\n" for n in range(200)]
    rows[99] = "1032  app  97.0  python -c loop()\n"
    assert rows[99] in kept("PID  USER  CPU  COMMAND\n" + "".join(rows), "ps aux", LONG_TASK)


def test_open_items_of_a_list_stay():
    text = "- [x] Done\n" * 90 + "- [ ] Add tax\n- [ ] Ship\n"
    assert kept(text, "gh issue view 4", "Finish up.") == "- [ ] Add tax\n- [ ] Ship\n"


def essay(paragraphs):
    openings = itertools.cycle(["Tenants", "Nobody", "Each party", "Whoever", "Owners", "A guest"])
    words = ("".join(letters) for letters in itertools.product("bcdfg", "aeiou", "lmnrs", "aeiou"))
    lines = (
        f"{word} {who} may keep a key to the shed, if asked.\n"
        for word, who in zip(words, openings, strict=False)
    )
    return [next(lines) + next(lines) + "\n" for _ in range(paragraphs)]


def test_a_document_stays_whole_and_a_long_one_keeps_the_paragraph_that_is_asked_about():
    assert whole("".join(essay(30)), "cat lease") == Reason.PROSE
    assert (
        whole("".join(f"Compiling the module that is number {n}.\n" for n in range(70)), "make")
        is None
    )
    parts, asked = essay(300), "Pets are welcome in the garden.\nThey must be kept on a lead.\n"
    text = "".join([*parts[:150], asked, "\n", *parts[150:]])
    assert whole(text, "cat lease", "May I have pets?") is None
    assert kept(text, "cat lease", "May I have pets?") == asked


def test_a_long_list_of_paths_keeps_those_in_unusual_folders():
    docs = "".join(f"/usr/share/doc/page{n}.gz\n" for n in range(150))
    assert kept(f"{docs}/usr/bin/tool\n{docs}", "rpm -ql it", "Where is it?") == "/usr/bin/tool\n"


@pytest.mark.parametrize("command", ["+ ./race --all", "$ ./race --all", "##[group]Run ./race"])
def test_a_failure_keeps_its_command_and_a_report_its_body(command):
    report = ["==7== Invalid read of size 4", "==7==    at 0x1: main (a.c:3)", "==7==  Address 0x0"]
    lines = ["+ cc a.c", "done", command, "==7== Memcheck", *report, "==7== ", "==7== HEAP SUMMARY"]
    stamped = {line: f"[test : run] {line}\n" for line in lines}
    assert kept("".join(stamped.values()), "cat log") == "".join(
        map(stamped.get, [command, *report])
    )
