import pytest

from jax_pruner.policy import guards
from jax_pruner.trajectories import read_trajectory
from tests import helpers

# Lines that start with ! must be protected, and no others.
LOGS = {
    "python": """
        !Traceback (most recent call last):
           File "run.py", line 9, in <module>
             main()
        !  File "app.py", line 3, in main
        !    fetch(url)
        !socket.timeout: timed out
         done""",
    "pytest": """
         tests/test_a.py::test_one PASSED
        !tests/test_a.py::test_two FAILED
        !E       assert 1 == 2
        !FAILED tests/test_a.py::test_two - assert 1 == 2
        !===== 1 failed, 60 passed in 0.31s =====
         ===== 60 passed, 3 xfailed in 0.31s =====""",
    "java": """
        !Exception in thread "main" java.lang.NullPointerException
        !\tat com.shop.Cart.total(Cart.java:41)
         \tat com.shop.Main.main(Main.java:7)
        ![ERROR] Tests run: 12, Failures: 1, Errors: 0
         [INFO] Tests run: 12, Failures: 0, Errors: 0""",
    "javascript": """
        !  1 failing
        !     Error: timeout of 2000ms exceeded
        !      at done (test/cart.js:12:5)
               at next (node:internal/timers:569:17)
        !Tests:       1 failed, 9 passed, 10 total
        !src/a.ts(4,38): error TS2304: Cannot find name 'x'.""",
    "go": """
         === RUN   TestTotal
        !--- FAIL: TestTotal (0.00s)
        !    cart_test.go:18: got 3, want 4
        !./cart.go:7:2: undefined: sum
        !panic: runtime error: index out of range""",
    "rust": """
        !error[E0308]: mismatched types
        ! --> src/main.rs:4:5
        !thread 'total' panicked at src/lib.rs:9:5:
        !attempt to divide by zero
        !test result: FAILED. 3 passed; 1 failed
         test result: ok. 4 passed; 0 failed""",
    "c": """
         a.c:3:9: warning: unused variable 'x'
        !a.c:8:1: error: expected ';'
        !make: *** [all] Error 1
        !bash: cmake: command not found""",
    "ruby": """
        !cart.rb:3:in 'total': divided by 0 (ZeroDivisionError)
        !5 examples, 1 failure
         5 examples, 0 failures""",
    "prefixes": """
        !2025-03-01T10:00:00.123Z ImportError: No module named 'yaml'
         2025-03-01 10:00:00,123 - app - INFO - started
        !2025-03-01 10:00:00,123 - app - ERROR - stopped
        !#8 1.52 error: could not compile
        !Downloading 40%\rOSError: disk full
        !\x1b[31m2 failed\x1b[0m""",
    "source code": """
         except ValueError as error:
             raise TypeError("Error: no")
         class ParseError(Exception):
         ERROR = 40
             ValueError: If the list is empty.
             Error: err,
         12\t    return fmt.Errorf("failed: %w", err)
         // error: handled below""",
}


@pytest.mark.parametrize("name", LOGS)
def test_errors_are_protected_and_mentions_of_them_are_not(name):
    marked = [line.removeprefix(" " * 8) for line in LOGS[name].split("\n")[1:]]
    lines = [f"{line[1:]}\n" for line in marked]
    found = zip(guards.error_lines(lines), marked, strict=True)
    assert [" !"[int(is_protected)] + line[1:] for is_protected, line in found] == marked


@pytest.mark.parametrize(
    ("text", "is_diff"),
    [
        ("--- a\n+++ b\n@@ -1,2 +1 @@ def f():\n", True),
        ("\x1b[36m@@ -1 +1 @@\x1b[m\n", True),
        ("@@@ -1,2 -1,2 +1,3 @@@\n", True),
        ('HUNK = "@@ -1 +1 @@"\n', False),
    ],
)
def test_diffs_are_known_by_their_hunks(text, is_diff):
    assert guards.holds_diff(text) == is_diff


@pytest.mark.parametrize(
    ("between", "command", "output", "is_repeat"),
    [(4, "ls", "a", True), (5, "ls", "a", False), (0, "dir", "a", False), (0, "ls", "b", False)],
)
def test_a_repeat_has_the_same_call_and_text_within_five_turns(between, command, output, is_repeat):
    others = [m for n in range(between) for m in helpers.turn(str(n), call_id=str(n))]
    chat = [*helpers.turn("a", "ls", "first"), *others, *helpers.turn(output, command, "last")]
    repeated = guards.repeated_outputs(read_trajectory(chat).messages)
    assert repeated == ({len(chat) - 1} if is_repeat else set())
