"""Keeps the search hits and the rows that may answer the task."""

import collections
import re
from collections.abc import Iterable, Iterator

from jax_pruner.lines import count_lines
from jax_pruner.policy.guards.calls import Request
from jax_pruner.policy.guards.listings import read_listing
from jax_pruner.policy.guards.tables import Table, find_tables, notable_members, notable_rows
from jax_pruner.policy.guards.tasks import Task, code_names, stems

SHORT_LINES, SHORT_CHARS = 60, 5000
# Without a short task to say that they matter, only smaller tables stay whole.
UNASKED_LINES, UNASKED_CHARS = 20, 1500
MAX_FILES = 200
MAX_TABLES = 10
MAX_MENTIONS = 12  # A word that more rows hold picks out none of them.
_MAX_HISTORY_LINES = 100
_PHRASE_CHARS = 80  # In a long task, a name must follow "every use" this closely.
_EVERY_USE = re.compile(
    r"\b(?:every|all|any|remaining)(?: (?:the|other|of|its))* "
    r"(?:use|usage|reference|caller|call site|occurrence|place|hit|match)e?s?\b",
    re.IGNORECASE,
)
_REFERENCE_TOOL = re.compile(r"references|usages|callers")
_FILE_LISTERS = {"ls", "find", "tree", "fd", "dir"}
_REPORTERS = {"du", "df", "ps", "top", "free", "ss", "netstat", "lsof", "psql", "mysql", "kubectl"}
_SOURCE_FILE = re.compile(r"\.(?:py|[cm]?[jt]sx?|go|rs|java|kt|rb|php|c|cc|cpp|h|hpp|cs|sh|swift)$")
_OPEN_ITEM = re.compile(r"(?:[-*]|\d+\.)? ?(?:\[ \]|☐) \S")
_GIT_STATUS = re.compile(r"\bgit (?:-C \S+ )?status\b")
_JSON = re.compile(r'\s*+(?:\{\s*+"|\[\s*+[{"])')
_LISTING_TOOL = re.compile(r"(?:^|_)(?:list|ls|glob|query|sql)")
_LISTING_COMMAND = re.compile(
    r"\bgit (?:log|branch|tag|stash list|reflog|ls-files)|\b(?:list|ls|ps|freeze|outdated)\b"
    r"|\bkubectl (?:-\S+ \S+ )?(?:get|top)\b"
)
_ASKS_FOR_ITEMS = re.compile(
    r"\b(?:which|where|list|how many|every|each|all|any|find the|what(?:'s| is| are) (?:in|left)"
    r"|(?:larg|bigg|small|old|new|lat)est)\b",
    re.IGNORECASE,
)
_PATH_FIRST = re.compile(r"[^\s:]*[./][^\s:]*+(?=:|$)")
_BARE_PATH = re.compile(r"[^\s:/]*+/[^\s:]*+$")
_WORD = re.compile(r"\w{3,}")


def is_short_answer(text: str, request: Request, task: Task, thought: str) -> bool:
    """Whether the output is a search, a listing or a table that is small enough to stay whole."""
    lines = count_lines(text)
    if len(text) > SHORT_CHARS:
        return False
    if _GIT_STATUS.search(request.command) and len(request.steps) <= 3:
        return lines <= SHORT_LINES
    if _is_asked_listing(request, task):
        return lines <= (_MAX_HISTORY_LINES if "git log" in request.command else SHORT_LINES)
    if lines > SHORT_LINES:
        return False
    if _seeks_every_use(request, task, thought):
        return True
    if _JSON.match(text) and _ASKS_FOR_ITEMS.search(task.short):
        return True
    is_small = lines <= UNASKED_LINES and len(text) <= UNASKED_CHARS
    if not (task.short or is_small) or _lists_files(request):
        return False
    is_report = task.short or any(step[0] in _REPORTERS for step in request.steps)
    tables = [
        table for table in _data_tables(text, request) if is_report or table.header is not None
    ]
    return sum(len(table.rows) + 1 for table in tables) >= 0.6 * lines


def answering_rows(text: str, request: Request, task: Task, thought: str) -> Iterator[int]:
    """The lines to keep of a search, a listing or a table that is too long to stay whole."""
    if _seeks_every_use(request, task, thought):
        yield from _first_hits(text)
    is_listing = _is_asked_listing(request, task)
    is_report = any(step[0] in _REPORTERS for step in request.steps[-3:])
    if not (task.short or is_report) or (_lists_files(request) and not is_listing):
        return
    tables = _data_tables(text, request)
    for table in tables[:MAX_TABLES]:
        yield from notable_rows(text, table)
    if _JSON.match(text):
        yield from notable_members(text)
    if len(open_items := _open_items(text)) > 1:
        yield from open_items[:MAX_FILES]
    if not is_source(text, request):
        yield from mentions(text, range(count_lines(text)), task)
    if _ASKS_FOR_ITEMS.search(task.short):
        yield from _odd_paths(text)


def _odd_paths(text: str) -> list[int]:
    """In a list of paths, those under a top folder that holds few of them."""
    codes, folders = read_listing(text).codes, collections.defaultdict(list)
    for index, code in enumerate(codes):
        if _BARE_PATH.match(code, 0, 500):
            folders[tuple(code.lstrip("./").split("/")[:-1][:2])].append(index)
    is_list = sum(map(len, folders.values())) >= 0.8 * len(codes)
    odd = [index for paths in folders.values() if len(paths) <= MAX_MENTIONS for index in paths]
    return odd[:MAX_FILES] if is_list else []


def is_source(text: str, request: Request) -> bool:
    is_read = bool(request.read_paths) and all(map(_SOURCE_FILE.search, request.read_paths))
    return is_read or text.startswith("[File: ")


def _open_items(text: str) -> list[int]:
    codes = read_listing(text).codes
    return [index for index, code in enumerate(codes) if _OPEN_ITEM.match(code)]


def _data_tables(text: str, request: Request) -> list[Table]:
    return [] if is_source(text, request) else find_tables(text)


def _seeks_every_use(request: Request, task: Task, thought: str) -> bool:
    if request.search_terms is None:
        return False
    if _REFERENCE_TOOL.search(request.tool) or _EVERY_USE.search(f"{thought}\n{task.short}"):
        return True
    terms = set(_WORD.findall(re.sub(r"\\[a-z]", " ", request.search_terms)))
    if mentioned := terms & task.mentioned_names:
        for phrase in _EVERY_USE.finditer(task.long):
            if mentioned & code_names(task.long[phrase.end() : phrase.end() + _PHRASE_CHARS]):
                return True
    return bool(terms & task.words)


def _lists_files(request: Request) -> bool:
    return any(step[0] in _FILE_LISTERS for step in request.steps)


def _is_asked_listing(request: Request, task: Task) -> bool:
    if not task.short or request.read_paths:
        return False
    if _lists_files(request) or _LISTING_TOOL.search(request.tool):
        return _ASKS_FOR_ITEMS.search(task.short) is not None
    return _LISTING_COMMAND.search(request.command) is not None


def _first_hits(text: str) -> list[int]:
    """The first hit in each file, whether paths start each line or head each group."""
    lines, _, _, numbers, paths = read_listing(text)
    first: dict[str, int] = {}
    heading = ""
    for index, line in enumerate(lines):
        if paths[index]:
            if line[len(paths[index])] == ":":
                first.setdefault(paths[index], index)
        elif numbers[index]:
            first.setdefault(heading, index)
        elif match := _PATH_FIRST.match(line, 0, 300):
            first.setdefault(match[0], index)
            heading = f"{match[0]}:"
    return list(first.values())[:MAX_FILES]


def mentions(text: str, rows: Iterable[int], task: Task) -> Iterator[int]:
    """The lines that hold a word of the task which few lines hold."""
    holders = collections.defaultdict(list)
    lowered = text.lower()
    if present := [stem for stem in task.stems if stem in lowered]:
        lines = read_listing(text).lines
        for row in rows:
            if any(map(lines[row].lower().__contains__, present)):
                for stem in stems(lines[row]) & task.stems:
                    holders[stem].append(row)
    for holding in holders.values():
        if len(holding) <= MAX_MENTIONS:
            yield from holding
