import json

import pytest

from jax_pruner.policy.guards.failures import MAX_ERRORS, MAX_WARNINGS, error_lines, warning_lines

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
    "python in a library": """
        !Traceback (most recent call last):
        !  File "app.py", line 3, in main
        !    json.loads(text)
           File "/usr/lib/python3.14/json/__init__.py", line 9, in loads
             return decode(s)
        !  File "/usr/lib/python3.14/json/decoder.py", line 3, in decode
        !    raise JSONDecodeError
        !json.decoder.JSONDecodeError: Expecting value""",
    "pytest's comparison": """
        !________ test_sum ________
             def test_sum():
        !>       assert total == [1, 3]
        !E       At index 1 diff: 2 != 3
        !tests/test_a.py:4: AssertionError""",
    "eslint": """
         /app/a.js
           1:1  warning  Unexpected alert  no-alert
        !/app/b.js
           2:1  warning  Unexpected alert  no-alert
        !  9:4  error    'x' is not defined  no-undef
        !✖ 3 problems (1 error, 2 warnings)""",
    "kotlin and dotnet": """
         w: file:///app/Cart.kt:3:9 Variable 'x' is never used
        !e: file:///app/Cart.kt:8:5 Unresolved reference: sum
        !* What went wrong:
        !Could not resolve all files.
        !/app/Cart.cs(4,9): error CS0103: The name 'x' does not exist
        !    1 Error(s)
             0 Error(s)""",
    "jest": """
        !  ● cart › adds tax
        !    expect(received).toEqual(expected)
        !    - Expected  - 1
        !    + Received  + 1
               Object {
        !    -   "tax": 2,
        !    +   "tax": 3,
               }
        !      at Object.toEqual (cart.test.js:9:20)""",
    "rspec": """
        !Failures:
        !  1) Cart adds tax
        !     Failure/Error: expect(tax).to eq(2)
        !       expected: 2
        !            got: 3
        !     # ./spec/cart_spec.rb:9:in 'block'
         Finished in 0.1 seconds""",
    "phpunit": """
        !There was 1 failure:
        !1) CartTest::testTax
        !Failed asserting that two strings are equal.
         @@ @@
        !-'two'
        !+'three'
        !/app/tests/CartTest.php:9""",
    "cargo test": """
        !---- cart::tax stdout ----
        !thread 'cart::tax' panicked at src/cart.rs:9:5:
        !assertion `left == right` failed
        !  left: 2
        ! right: 3
         note: run with `RUST_BACKTRACE=1`""",
    "go test -v": """
         === RUN   TestTax
        !    cart_test.go:9: got 3, want 2
        !--- FAIL: TestTax (0.00s)
         === RUN   TestSum""",
    "carets": """
        !a.c:8:5: error: unknown type
        !    8 |     strng name;
        !      |     ^~~~~
         a.c:9:5: note: declared here""",
    "places further down": """
        !│ Error: Invalid reference
         │
        !│   on main.tf line 3:
        !panic: no stock
         goroutine 1 [running]:
         main.sum()
        !\t/app/cart.go:9 +0x1d""",
    "other tools": """
        !F401 [*] `os` imported but unused
        ! --> a.py:1:8
         done
        !/usr/bin/ld: cannot find -lcart
        !fail: Shop.Cart[0]
        !web.service: Failed with result 'exit-code'.""",
    "git": """
         Auto-merging a.txt
        !CONFLICT (content): Merge conflict in a.txt
        !CONFLIT (contenu) : Conflit de fusion dans a.txt
        !a.c:3:1: Fehler: unbekannter Typ
        !错误：找不到文件""",
    "loggers": """
        !2025-03-01 10:00:00.123 [main] ERROR c.s.Cart - no stock
         2025-03-01 10:00:00.123 [main] INFO  c.s.Cart - 0 ERROR lines
        !2025-03-01T10:00:00.123Z\terror\tcart/sum.go:9\tno stock
        !E0301 10:00:00.123456       1 sum.go:9] no stock
        !time="2025-03-01T10:00:00Z" level=error msg="no stock"
        !ERROR:root:no stock
        !{"time": 1, "level": "error", "msg": "no stock"}
        !{"level":50,"msg":"no stock"}
         {"level":"info","msg":"no error"}
        !##[error]Process completed with exit code 2.""",
}
PREFIXES = {
    "none": "",
    "github": "2025-03-01T10:00:00.1234567Z ",
    "gh run view": "test (3.14)\tRun the tests\t2025-03-01T10:00:00.1234567Z ",
    "gitlab": "2025-03-01T10:00:00.123456Z 01O \x1b[0K",
    "jenkins": "[2025-03-01T10:00:00.123Z] ",
    "buildkite": "\x1b_bk;t=1740823200000\x07",
    "docker": "#12 3.141 ",
    "compose": "\x1b[36mweb-1  |\x1b[0m ",
    "turbo": "@shop/web:test: ",
    "pnpm": "packages/web test: ",
    "kubectl": "[pod/web-5d/app] 2025-03-01T10:00:00.123456789Z ",
    "syslog": "Mar  1 10:00:00 host web[41]: ",
    "go": "2025/03/01 10:00:00 ",
    "cat -n": "    41\t",
    "progress": "10%\r" * 500,
}


def marks(name, write):
    marked = [line.removeprefix(" " * 8) for line in LOGS[name].split("\n")[1:]]
    found = zip(error_lines([write(line[1:]) + "\n" for line in marked]), marked, strict=True)
    return [" !"[int(is_kept)] + line[1:] for is_kept, line in found], marked


@pytest.mark.parametrize("name", LOGS)
def test_errors_are_protected_and_mentions_of_them_are_not(name):
    for prefix in PREFIXES.values():
        found, marked = marks(name, prefix.__add__)
        assert found == marked, prefix


@pytest.mark.parametrize("name", ["python", "go", "jest"])
def test_errors_inside_json_records(name):
    found, marked = marks(name, lambda line: json.dumps({"log": line + "\n", "stream": "stderr"}))
    assert found == marked


def test_of_thousands_of_errors_the_ends_and_the_rare_ones_stay():
    lines = [f"ERROR: request {n} timed out\n" for n in range(5000)]
    lines[2500] = "ERROR: the disk is full\n"
    kept = error_lines(lines)
    assert kept[[0, 2500, -1]].all() and kept.sum() <= MAX_ERRORS


@pytest.mark.parametrize(
    "line",
    [
        "a.c:3:9: warning: unused variable 'x'",
        "/app/Cart.cs(4,9): warning CS0168: unused",
        "app.py:3: DeprecationWarning: use sum",
        "npm warn deprecated left-pad@1.0.0",
        "[WARNING] Using platform encoding",
        "2025-03-01 10:00:00 app WARN slow query",
        "    2 Warning(s)",
    ],
)
def test_warnings(line):
    assert warning_lines(["    warnings.warn('no')\n", line]).tolist() == [False, True]


def test_warnings_are_limited():
    kept = warning_lines([f"a.c:{n}:1: warning: unused v{n}\n" for n in range(500)])
    assert 0 < kept.sum() <= MAX_WARNINGS
