"""How tools word their errors and warnings.

Patterns match from the start of a line, so that source code which mentions an error does not.
"""

import re

# A line that any pattern below starts from holds one of these, in lower case.
ERROR_WORDS = (
    *("err", "fail", "fatal", "panic", "exception", "traceback", "exit", "interrupt", "not ok"),
    *("found", "exist", "caused by", "undefined", "***", "critical", "severe", "denied", "no such"),
    *("sh: ", "fault", "___", ".go:", "assert", "conflict", "killed", "abort", "timed out", "e: "),
    *("e  ", "●", "✕", "✖", "✗", "✘", "\u00d7", "❌", 'file "', "went wrong", "rejected", "---- "),
    *("konflikt", "fehl", "conflit", "échec", "échou", "falló", "ошибка", "错误", "失败", "冲突"),
    *("エラー", "失敗", "오류", "e0", "e1", "f0", "f1", 'level":', "emerg", "crit]", "! "),
    *(": e", ": f", "refused", "out of memory", "ld: ", "--> "),
    *("invalid ", "data race", " lost in ", "uninitialised", "deadlock", "sanitizer", " line "),
)
WARNING_WORDS = ("warn", "wrn", "w: ", ": w", ": c", ".py:", 'level":4')
ERROR = re.compile(
    r"""
    # Exceptions: Python, Java, JavaScript, Ruby, C#, PHP and R.
      (?:Uncaught\ |Unhandled\ exception\.\ )?(?:[\w$]++\.)*(?:[A-Z][\w$]*)?
        (?:Error|Exception|Exit|Interrupt|DoesNotExist|NotFound)(?:\ \[\w+\])?(?::|$)
    | \s++(?:[A-Za-z]\w*+\.)+[A-Z]\w*(?:Error|Exception|Failure)(?:\ ?:\ |\ at\ )
    | \s++(?:Assertion|Type|Reference|Syntax|Range)Error(?:\ \[\w+\])?:
        \ (?:[Ee]xpect|Cannot|\S++\ is)
    | [\s+|]*+(?:Exception\ Group\ )?Traceback\ \(most\ recent\ call\ last\)
    | Exception\ in\ thread\b | Caused\ by: | \S+:\d+:in\ .*\(\S*Error\)$ | \*\*\ \(\S+\)\ \S
    | (?:PHP\ )?(?:Fatal|Parse)\ error: | Error\ (?:in\ .{1,200}\ :|from\ server|response\ from)
    # Compilers, linters, linkers and build tools.
    | \s*+\S+?(?::\d+(?::\d+)?|\(\d+(?:,\d+)*\))(?:\ ?:|\ -)\ (?i:(?:fatal\ )?error)\b
    | \S+\.go:\d+:\d+:\ | \S+:\d+:\ \w*(?:Error|Exception)$ | \S+:\ .*undefined\ reference\ to\b
    | \S+:\d+:\d+:\ (?:[EF]\d{3,4}\b|[EF]:\ ) | \s++\d++:\d++\s++error\s | [eE]:\ (?!\ *=)\S+\ \S
    | (?:[\w./-]++\ ?:\ )?(?:fatal\ error|error|fatal|panic)(?:\[[\w/-]+\]|\ [A-Z]+\d+)?:[ ]
    | \S*make(?:\[\d+\])?:\ \*\*\* | npm\ (?:ERR!|error\b) | CMake\ Error\b | \s*+ERR_PNPM_
    | BUILD\ FAIL(?:ED|URE) | thread\ '.*'.*\ panicked\ at\b | error\ [A-Z@]\S*+\ [a-z]
    | \*\ What\ went\ wrong: | >\ Task\ \S++\ FAILED | Execution\ failed\ for\ | Build\ FAILED
    | ninja:\ build\ stopped | │\ Error:\ | !\ (?:LaTeX\ Error|Undefined\ control|Emergency)
    | \ !\ \[(?:remote\ )?rejected\] | Failed\ to\ [a-z]+\b
    | \s++\d++:\d++\s++✖ | (?:\S*/)?ld:\ (?!warning) | error\ during\ build
    # CI services, logs and shells.
    | \#\#\[error\] | ::error\b | \#\#vso\[task.logissue\ type=error | Finished:\ FAILURE
    | (?:🚨|❌)\ ?\S | [EF][01]\d{3}\ \d\d:\d\d | (?:\w++=(?:"[^"]*+"|\S*+)\ ){0,4}
        (?:level|lvl|severity)="?(?i:error|fatal|crit|panic)
    | \ ?\[?(?:ERROR|ERRO|FATAL|CRITICAL|SEVERE|PANIC)(?:[\]:\[\t]|\ (?!\ *=))
    | \[(?:\w*:)?(?i:error|crit|emerg|fatal)\] | \s++Error:\ \w+Error:
    | [\w./-]++:\ .*\ failed\ with\ (?:exit|result|status)\b
    | [\w./-]++:\ .*(?:not\ found|No\ such\ file\ or\ directory|Permission\ denied
        |Connection\ refused)$
    | [\w./-]*sh:\ (?:-c:\ )?(?:line\ )?\d+:\ | \s*+ELIFECYCLE\b | curl:\ \(\d+\)
    | (?:fail|crit):\ [\w.]++\[\d | [EF],\ \[\d{4}- | [a-z][\w.]*+\ (?:ERROR|FATAL)\ \w
    | \S+\.service:\ Failed\b
    | Segmentation\ fault\b | Killed$ | Aborted\b | Out\ of\ memory: | ==\d+==\ ?ERROR
    | \S++\ .{0,200}Assertion\ .*\ failed\.$
    | \*{3}\ (?:ERROR|Error|FATAL)\b | \S.{0,200}\ at\ \S+\.(?:p[lm]|t)\ line\ \d++\.$
    | \#\ Looks\ like\ you | \#\ ++Failed\ test
    # Git, and the words for an error in other languages.
    | (?:CONFLICT|KONFLIKT|CONFLIT|CONFLICTO|CONFLITO|КОНФЛИКТ)\ \( | 冲突[(\uff08]
    | Automatic\ merge\ failed | La\ fusion\ automatique\ a\ échoué | Fusión\ automática\ falló
    | [A-ZÄÖÜ][\w\ -]{0,80}\ fehlgeschlagen\b | 自动合并失败
    | (?:\S++\ )?(?i:fehler|erreur|errore|erro|ошибка|错误|エラー|오류)\ ?[:\uff1a]
    # Test runners.
    | E\ {2,}\S | \s++FAIL(?:ED)?:?\ ++[\w/] | \s?FAIL(?:ED|URE|URES)?(?:[:!\t]|\ (?!\ *=)|$)
    | \S+::\S+\ (?:FAILED|ERROR)\b | \S++\ >\ .*\ FAILED$ | \s++Failed\ \S++\ \[
    | _{3,}+\ \S.*\ _{3,}$ | \s*+---\ FAIL: | .*\ \.\.\.\ (?:FAIL|FAILED|ERROR)$
    | test\ result:\ FAILED | \s*+[●✕✖✗✘\u00d7]\ (?!Console|\S+\.service|.*\(0\ errors)
    | \s*+not\ ok\ \d | \[\ +FAILED\ +\] | ----\ \S++\ stdout\ ---- | \S+:\d+:\ Failure$
    | [=\s]*+(?:Tests?(?:\ Suites|\ Files)?:?\s++)?(?:\d++\ \w++,\ )*(?:Found\ )?[1-9]\d*+[ ]
        (?:failed|failing|failures?|errors?|Error\(s\))(?!\w)
    | Tests(?:\ run)?:\ \d+,.*(?:Failures|Errors):\ [1-9] | Failed!\ ++- | ERRORS!
    | There\ (?:was|were)\ \d++\ (?:failure|error) | Failures:$ | \s*+(?:Failure|Error)/Error:
    | Failed\ asserting\ | assertion\ (?:`.*`\ )?failed | \s++\d++\)\ (?:Failure|Error):$
    | =+\ tests\ finished:.*\ [1-9]\d*\ (?:failed|exceptions?) | .*\ \[FAIL\]$ | .*\*\*\*Failed
    | \d+%\ tests\ passed,\ [1-9] | \d+\ tests\ completed,\ [1-9]
    """,
    re.VERBOSE,
)
# Valgrind, the sanitizers and the JVM. Such a report goes on to the next blank line.
REPORT = re.compile(
    r"(?:==\d++== ?)?(?:Invalid (?:read|write|free)|Possible data race|Use of uninitialised"
    r"|Conditional jump|This conflicts with|Mismatched free"
    r"|[\d,]++ .*(?:definitely|indirectly) lost in"
    r"|(?:ERROR|WARNING): \w+Sanitizer|Found \w++ Java-level deadlock)"
)
EMPTY_REPORT_LINE = re.compile(r"(?:==\d++==)?$")
# How shells and CI services echo the command or step that they are about to run.
COMMAND_WORDS = ("+ ", "$ ", "run ", "starting: ", "=>", "step ", "[command]", "running ")
COMMAND = re.compile(
    r"\s*+(?:\+{1,3} [\w./]|\$ [\w./]|(?:##\[group\]|::group::)?Run \S|RUN \S|Starting: \S"
    r"|=++>++ \w|Step \d++(?:/\d++ ?)?: \S|\[command\]\S|Running command )"
)
WARNING = re.compile(
    r"""
      \s*+\S+?(?::\d+(?::\d+)?|\(\d+(?:,\d+)*\))?(?:\ ?:|\ -)\ (?:[Ww]arning|[A-Z]\w+Warning)\b
    | (?:[Ww]arning|[A-Z]\w+Warning)(?:\[[\w/-]+\]|\ [A-Z]+\d+)?:\ | \s++\d++:\d++\s++warning\s
    | \ ?\[?WARN(?:ING)?(?:[\]:\[\t]|\ (?!\ *=)) | \[warn(?:ing)?\]
    | npm\ (?i:warn)\b | [wW]:\ \S+\ \S
    | \#\#\[warning\] | ::warning\b | CMake\ (?:Deprecation\ )?Warning | warning\ \S++\ ?[>:]
    | \(node:\d+\)\ .*Warning: | \S+:\d+:\d+:\ (?:[A-Z]{1,4}\d{3,4}\b|[CW]:\ )
    | (?:\S++\ ){0,3}level="?warn
    | [=\s✖⚠]*+(?:\d++\ \w++(?:,\ |\ \())*[1-9]\d*+\ (?i:warnings?)\b
    """,
    re.VERBOSE,
)
# In a line with a timestamp, the first such word is the line's level.
LEVEL = re.compile(
    r"\b(?:(?P<error>ERROR|ERR|FATAL|FTL|CRITICAL|SEVERE|PANIC)|(?P<warning>WARN(?:ING)?|WRN)"
    r"|INFO?|DEBUG|TRACE|NOTICE)\b(?! *=)|\t(?P<tabbed>error|fatal)\t"
)
PYTHON_FRAME = re.compile(r'(\s*+(?:\| +)?)File ".*", line \d+')
STACK_ENTRY = re.compile(
    r"\s++at \S.*(?:\)|:\d+|:line \d+)$|\s*+--> \S+:\d+|\s++\S+\.go:\d+(?:: | \+0x|$)"
    r"|\s++from \S+:\d+:in |\s*+(?:[#\u276f] )?[\w./\\-]+\.\w+:\d+(?::\d+|:in .*)?$"
)
LIBRARY = re.compile(
    r"site-packages|dist-packages|/lib/python|<frozen|node_modules|node:|\(internal/|/gems/"
    r"|at (?:app//)?(?:java|jdk|sun|kotlin|System|org\.(?:junit|gradle|assertj|springframework))\."
    r"|/src/runtime/"
)
# Only a stack entry after it tells this from a docstring's "ValueError: if it is empty".
INDENTED_ERROR = re.compile(r"\s++[\w.]*(?:Error|Exception)\b")
# These end a line whose message comes on the next.
MESSAGE_FOLLOWS = re.compile(
    r"thread '.*:$|\* What went wrong|CMake Error.*:$|Caused by:$|\s*+Error Message:|.*: Failure$"
    r"|\s*+\d++\) \S|\s*+● |\S++ > .* FAILED$"
)
# Ruff names only the rule, and gives the place on the next line.
LINT_RULE = re.compile(r"[A-Z]{1,5}\d{3,4} \S")
# Go's panics and Terraform's errors give their place some lines further down.
PLACE_FOLLOWS = re.compile(r"panic: |fatal error: |│ Error: ")
PLACE = re.compile(r"\s++\S+\.go:\d+|│\s++on \S++ line \d")
# After one of these, a numbered line names a failed test.
FAILURE_LIST = re.compile(r"\s*+(?:\d++ (?:failing|failed)|There (?:was|were) \d|Failures:$)")
NUMBERED_FAILURE = re.compile(r"\s{0,4}\d{1,4}\) \S")
TEST_FAILURE = re.compile(
    r"\s*+(?:\d++\) |● |not ok |--- FAIL|---- |Failed |FAIL[: ]|Failure/|thread '|assertion )"
    r"|.{0,80}(?:Assertion\w*|ComparisonFailure|: Failure$)"
)
ASSERTION_DETAIL = re.compile(
    r"\s*+(?:[-+](?![-+]{3})\s*+\S|>\s*+\d++ \||Error(?: Trace| Message)?:|Which is:|Value of:"
    r"|(?i:expected|received|actual|got|want|left|right|but was|to (?:be )?equal)\b[\w ]{0,30}:)"
)
PASSED = re.compile(r"\s*+(?:[✓✔√]|ok\b|PASS|--- PASS|=== RUN|\[ +(?:OK|RUN) +\]|Ran \d|Tests?:)")
CARET = re.compile(r"[\s|]*+[~-]*+(?:\^|~~)[\^~-]*+(?: .*)?$")
