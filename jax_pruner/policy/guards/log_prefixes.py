"""Sees through what CI services, build tools and loggers put before a line."""

import json
import re

from jax_pruner.policy.guards.listings import uncoloured

_INSPECTED_CHARS = 400
_MAX_JSON_CHARS = 20_000
_MAX_PREFIXES = 7
_TIME = r"\d\d:\d\d:\d\d[\d.,]*+(?:Z|\ ?[+-]\d\d:?\d\d|\ UTC|\ [AP]M)?"
_DATE = r"(?:\d{2,4}[-/.]\w{2,3}[-/.]\d{2,4}[T\ :]|(?:[A-Z][a-z]{2},?\ ){1,2}[\ \d]?\d\ )"
TIMESTAMP = re.compile(rf"\[?{_DATE}?{_TIME}", re.VERBOSE)
# Each takes at most one space after it, so that the line keeps its own indentation.
_PREFIX = re.compile(
    rf"""\ufeff?(?:
      [^\t]{{1,150}}+\t[^\t]{{1,150}}+\t\ufeff?(?=\d{{4}}-)  # gh run view --log
    | \[{_TIME}\][\ iWEF]:\s*+  # TeamCity
    | \[?{_DATE}?{_TIME}\]?(?:\ [-|]|:)?(?:\s|$)
    | \d\d[OE][+\ ] | std(?:out|err)\ [FP]\ ?  # GitLab, Kubernetes
    | \#\d++\ (?:\d++\.\d++(?:\ |$))? | \ ?=>\ (?:=>\ )?(?:\#\ )? | \d++\.\d{{1,3}}\   # Docker
    | [A-Za-z][\w.-]*+\ ++\|(?:\ |$)  # Compose
    | [@\w/.-]++:[A-Za-z][\w:-]*+(?<=:)(?:\ |$)  # Turborepo
    | [@\w/.-]++\ (?:build|test|lint|dev|start|typecheck|\w*install)[\w:-]*+(?<=:)(?:\ |$)  # pnpm
    | (?:[\w.-]++\ )?[\w./-]++\[[\w.]++\]:(?:\ |$) | [\w.-]++\ kernel:\  # syslog
    | \[[^\[\]]{{1,120}}+\]:?(?:\ |$) | \([\w .]{{1,60}}\ pid=\d++\)\ | remote:(?:\ |$)
    | (?:INFO|DEBUG|WARNING)(?::[\w.]++:|:?\ ) | [\w.]++\ -\ | \w++\.go:\d++:\ (?!\d)
    | \ *+\d++[\t→] | (?:[\w./-]++:)?\d++:(?!\d\d?:\d\d?[:\ ]|\d++\ )\ ?+ | \d++>  # Numbers
    )""",
    re.VERBOSE,
)
_LEVEL_KEYS = ("level", "severity", "levelname", "lvl", "log.level", "@l", "loglevel", "Level")
_MESSAGE_KEYS = ("message", "msg", "log", "Output", "text", "event", "MESSAGE")
_NUMBERED_LEVELS = {"40": "WARNING", "50": "ERROR", "60": "FATAL"}  # Pino and Bunyan.


def readings(line: str) -> list[str]:
    """The line as it is, then with one more prefix removed each time."""
    # A carriage return lets a message overwrite a progress bar, or the reverse.
    found = []
    parts = uncoloured(line).rstrip().split("\r")
    for part in parts if len(parts) < 4 else [parts[0], *parts[-3:]]:
        found.append(part[:_INSPECTED_CHARS].rstrip())
        for _ in range(_MAX_PREFIXES):
            if match := _PREFIX.match(part, 0, _INSPECTED_CHARS):
                part = part[match.end() :]
            elif (message := _json_message(part)) is not None:
                part = message
            else:
                break
            found.append(part[:_INSPECTED_CHARS].rstrip())
    return found


def _json_message(line: str) -> str | None:
    """A JSON log record, in the form "LEVEL: message"."""
    if not line.startswith('{"') or len(line) > _MAX_JSON_CHARS:
        return None
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return None
    level = next((str(record[key]).upper() for key in _LEVEL_KEYS if key in record), "")
    message = next((str(record[key]) for key in _MESSAGE_KEYS if key in record), "")
    if level:
        return f"{_NUMBERED_LEVELS.get(level, level)}: {message}"
    return uncoloured(message) or None
