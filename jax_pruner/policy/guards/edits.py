"""Reads what a call changes: which text, which lines and which files."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from jax_pruner.policy.guards import calls
from jax_pruner.policy.guards.listings import FILE_NAME
from jax_pruner.trajectories.model import Call

_LAST_LINE = 10**9
_MAX_PATTERN_CHARS = 2000
_REPLACED_KEY = re.compile(
    r"old_?(?:str|string|text|content|code)?|search|find|to_replace|target_?content", re.IGNORECASE
)
_CONTENT_KEY = re.compile(r"contents?|file_text|text", re.IGNORECASE)
_EDITING_TOOL = re.compile(r"edit|replace|insert|patch|delete")
_WRITING_TOOL = re.compile(r"write|create|save")
_SEARCH_BLOCK = re.compile(r"^(?:<{5,9}|-{7})(?: SEARCH)? ?\n?", re.MULTILINE)
_EDIT_COMMAND = re.compile(r"^edit (\d{1,9}):(\d{1,9})", re.MULTILINE)
_REPLACED_FILE = re.compile(r"^\*\*\* (?:Add|Delete) File: (.+)", re.MULTILINE)
_HEREDOC = re.compile(r"""<<-? ?['"]?([A-Za-z_]\w*+)""")
_IN_PLACE = re.compile(r"-[A-Za-z0]{0,4}i\S*|--in-place\S*")
_ADDRESS = r"\d{1,9}+|\$|/(?:[^/\\\n]|\\.){1,500}+/"
_SED_COMMAND = re.compile(
    rf"""(?:^|(?<=[;{{\n]))[ ]*+
    (?:(?P<first>{_ADDRESS})(?:,(?P<last>\+?(?:{_ADDRESS})))?)?[ !]*+
    (?: s(?P<mark>[^\w\s\\])(?P<old>(?:\\.|(?!(?P=mark))[^\\]){{0,2000}}+)(?P=mark)
      | [aic](?:\\\n|[^\n])*+ | [dryDN{{] )""",
    re.VERBOSE,
)
# An escaped character, or what stands for text that cannot be known.
_REGEX_PART = re.compile(
    r"\\(?P<escaped>[^\w(){}<>+?|])(?![*?])|(?P<unknown>\[\^?\]?(?:\[:\w+:\]|[^\]]){0,80}+\]"
    r"|\\?\{[\d,]*+\\?\}|\(\?[:=!]|(?:\\.|[^)])\\?[*?]|\\.|[.^$()*+?])",
    re.DOTALL,
)
_LITERAL = re.compile(
    r'''(?P<raw>\br)?(?:"""(?P<a>(?s:.*?))(?:"""|\Z)|\'\'\'(?P<b>(?s:.*?))(?:\'\'\'|\Z)'''
    r"""|"(?P<c>(?:[^"\\\n]++|\\.)*+)"?|'(?P<d>(?:[^'\\\n]++|\\.)*+)'?|`(?P<e>[^`]*+)`)"""
)
_WRITES = re.compile(r"\.write(?:lines|_text|FileSync|File)?\(|writeFile|inplace=|Set-Content")
_READS = re.compile(r"\.read(?:lines|_text)?\(|readFile|fileinput|Get-Content")
_REPLACES = re.compile(r"(?:\.replace(?:All)?|(?P<regex>\bre\.(?:subn?|compile)|\.g?sub!?))\(\s*$")
_OPENS = re.compile(r"(?:open|Path|Sync)\($")
_JS_REGEX = re.compile(r"\.replace(?:All)?\(\s*+/((?:[^/\\\n]|\\.){1,500}+)/")
_OPENED_TO_WRITE = re.compile(
    r"""open\(['"]([^'"\n]{1,300}+)['"], ?['"]w|Path\(['"]([^'"\n]{1,300}+)['"]\)\.write_text"""
)
_INDEXED_LINES = re.compile(
    r"lines(?:\[|\.(?:insert|pop|splice)\()(\d{1,9}+)(?: ?: ?(\d{1,9}+))?"
    r"|lines\[:(\d{1,9}+)\][^\n]{0,200}?lines\[(\d{1,9}+):"
    r"|\b(?:start|first)\w{0,12} = (\d{1,9}+)[^\n]{0,200}+\n\s*+(?:end|last)\w{0,12} = (\d{1,9})"
    r"|\b(?:i|idx|NR) ?(?:==|>=) ?(\d{1,9}+)(?: ?(?:&&|and) ?\w++ ?<=? ?(\d{1,9}))?"
)
_SPLICE = re.compile(r"head -(?:n ?)?(\d{1,9})|tail -n ?\+(\d{1,9})")
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|.)", re.DOTALL)
_CONTROLS = {"n": "\n", "t": "\t", "r": "\r"}


class Target(NamedTuple):
    """Lines of a file that an edit changes. Each end is a line number, or pieces of its line."""

    first: int | tuple[str, ...]
    last: int | tuple[str, ...] | None = None  # After a searched line, a number counts from it.
    whole_block: bool = False  # Whether the block that the line opens changes too.


@dataclass
class Edits:
    fragments: set[str] = field(default_factory=set)  # Replaced text, in whatever file.
    targets: list[tuple[set[str], Target]] = field(default_factory=list)  # With names of files.
    rewritten: set[str] = field(default_factory=set)  # Paths.
    moves: list[tuple[str, str]] = field(default_factory=list)  # From one path to another.


def read_edits(call: Call) -> Edits:
    edits, tool, command = Edits(), call.name.lower(), calls.command_of(call)
    paths = calls.paths_of(call)
    files = set(map(calls.file_name, paths))
    for key, text in calls.strings_in(call.arguments):
        if _REPLACED_KEY.fullmatch(key):
            edits.fragments |= {text, unescaped(text)}
        elif _CONTENT_KEY.fullmatch(key) and _WRITING_TOOL.search(f"{tool} {command[:20]}"):
            edits.rewritten.update(paths)
        if "\n=======" in text:
            blocks = _SEARCH_BLOCK.split(text)[1:]
            edits.fragments.update(block.partition("\n=======")[0] for block in blocks)
        edits.rewritten.update(_REPLACED_FILE.findall(text) if "*** " in text else ())
        _read_script(text, edits)
    if _EDITING_TOOL.search(tool) and command != "view":
        ranges = calls.argument_range(call)
        line = str(call.arguments.get("insert_line", call.arguments.get("line")))[:9]
        for first, last in [*ranges, *([(int(line), int(line))] if line.isdecimal() else [])]:
            edits.targets.append((files, Target(first, first if last == _LAST_LINE else last)))
    for first_text, last_text in _EDIT_COMMAND.findall(command):
        edits.targets.append((set(), Target(int(first_text), int(last_text))))
    _read_shell(command, edits)
    return edits


def unescaped(text: str) -> str:
    """The value of a string as Python, JSON or a shell would write it."""
    return _ESCAPE.sub(_escaped_character, text) if "\\" in text else text


def without_heredocs(command: str) -> str:
    kept, end = [], None
    for line in command.split("\n") if "<<" in command else [command]:
        if end is None:
            kept.append(line)
            end = match[1] if (match := _HEREDOC.search(line)) else None
        elif line.strip() == end:
            end = None
    return "\n".join(kept)


def _escaped_character(match: re.Match[str]) -> str:
    code = match[1]
    return chr(int(code[1:], 16)) if len(code) > 1 else _CONTROLS.get(code, code)


def _read_shell(command: str, edits: Edits) -> None:
    steps = calls.shell_steps(without_heredocs(command))
    if re.search(r"^\s*(?:sed|perl) -\w*i", command[:100_000].partition("<<")[2], re.MULTILINE):
        steps += calls.shell_steps(command.partition("<<")[2])  # A script to be run later.
    for program, *words in steps:
        if program in ("find", "docker", "kubectl") and "sed" in words:
            program, *words = words[words.index("sed") :]
        operands = [word for word in words if word and word[0] not in "-<>"]
        if program in ("sed", "gsed", "perl", "ed", "ex") and (
            ">" in words or any(map(_IN_PLACE.fullmatch, words))
        ):
            files = {calls.file_name(w) for w in operands[1:] if not re.search(r"[*${ ]", w)}
            for script in operands:
                _read_sed(script, files, edits)
        is_typed = program in ("echo", "printf") or (program == "cat" and "<<" in words)
        if is_typed and ">" in words[:-1]:
            edits.rewritten.add(words[words.index(">") + 1])
        elif program == "tee" and "-a" not in words and "<<" in command:
            edits.rewritten.update(operands[:1])
        elif program in ("mv", "cp") and len(operands) == 2:
            edits.moves.append((operands[0], operands[1]))
    if ">" in command and "tail" in command and len(found := _SPLICE.findall(command)) == 2:
        first, last = sorted(int(head or tail) for head, tail in found)
        edits.targets.append((set(FILE_NAME.findall(command)), Target(first, last)))


def _read_sed(script: str, files: set[str], edits: Edits) -> None:
    for match in _SED_COMMAND.finditer(script):
        first, last = match["first"], match["last"]
        if first and first != "$":
            ends = _addresses(last) if last else [None]
            edits.targets += [(files, Target(a, b)) for a in _addresses(first) for b in ends[:1]]
        for pattern in match["old"], first[1:-1] if first and first[0] == "/" else None:
            _read_pattern(pattern or "", files, edits)


def _addresses(address: str) -> list[int | tuple[str, ...]]:
    if address.startswith("/"):
        return [*_literal_pieces(address[1:-1])] or [("}",)]
    return [int(address) if address.lstrip("+").isdecimal() else _LAST_LINE]


def _read_pattern(pattern: str, files: set[str], edits: Edits) -> None:
    # Brackets and bars are literal in some dialects, so the pattern also counts as plain text.
    plain = unescaped(re.sub(r"\\[b<>]", "", pattern.strip("^$")).replace(".*", "\n")).split("\n")
    edits.fragments.update(piece for piece in plain if len(piece.strip()) >= 8)
    for line in pattern[:_MAX_PATTERN_CHARS].split("\\n"):
        edits.targets += [(files, Target(pieces)) for pieces in _literal_pieces(line)]


def _literal_pieces(pattern: str) -> Iterator[tuple[str, ...]]:
    """For each alternative, text that any match holds. Running the pattern could take for ever."""
    for alternative in re.split(r"\\\||(?<![ |])\|(?![ |])", pattern):
        text = _REGEX_PART.sub(lambda match: match["escaped"] or "\n", alternative)
        if pieces := tuple(filter(None, map(str.strip, text.split("\n")))):
            yield pieces


def _read_script(text: str, edits: Edits) -> None:
    """Edits by a program in Python, JavaScript, awk or the like."""
    writes = _WRITES.search(text) is not None or ("awk" in text and "mv " in text)
    if not writes and ".replace(" not in text:
        return
    if not _READS.search(text):
        edits.rewritten.update(a or b for a, b in _OPENED_TO_WRITE.findall(text))
    changes_file = writes and bool(_READS.search(text) or "awk" in text)
    files = set(FILE_NAME.findall(text))
    splices = changes_file and re.search(r"\[\w*+ ?:[ \w+]*+\]", text) is not None
    inline = [step[-1] for step in calls.shell_steps(without_heredocs(text)) if "(" in step[-1]]
    for source in [text, *inline]:
        for match in _LITERAL.finditer(source):
            before = source[max(match.start() - 60, 0) : match.start()]
            written = match[match.lastgroup or 0]
            value = written if match["raw"] else unescaped(written)
            if FILE_NAME.fullmatch(calls.file_name(value)) and _OPENS.search(before):
                continue
            use = _REPLACES.search(before)
            if use and use["regex"]:
                _read_pattern(written, files, edits)
            elif (use or changes_file) and len(value.strip()) >= 8:
                edits.fragments.add(value)
            if changes_file and (use or splices) and "\n" not in value.strip() and value.strip():
                is_header = splices and " " in value.strip()
                if use or is_header:
                    edits.targets.append((files, Target((value.strip(),), None, is_header)))
    if changes_file:
        for pattern in _JS_REGEX.findall(text):
            _read_pattern(pattern, files, edits)
        for groups in _INDEXED_LINES.findall(text):
            numbers = [int(number) for number in groups if number]
            # A script may count from 0 or from 1.
            edits.targets.append((files, Target(numbers[0], numbers[-1] + 1)))
