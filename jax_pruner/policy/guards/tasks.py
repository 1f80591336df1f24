"""What the people in a conversation have asked for, as the guards need to know it."""

import functools
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from jax_pruner.trajectories.model import Message

SHORT_TASK_CHARS = 1000
_INSPECTED_CHARS = 20_000
_THOUGHT_CHARS = 600
_RECENT_REQUESTS = 3
_LAST_LATIN = "\u024f"
_REMINDER = re.compile(r"<(system-reminder|environment_\w+)>.*?(?:</\1>|\Z)", re.DOTALL)
# Scaffolds send their complaints about a reply's format as if from the user.
_SCAFFOLD_NOTICE = re.compile(
    r"\A(?:ERROR: This action|--- Observation|\[Request interrupted|Please continue working)"
    r"|(?i:exactly one (?:action|command|tool)|format your (?:action|response)|no tool calls? found"
    r"|your (?:last |previous )?(?:response|output) (?:was not|did not|must))"
)
_WORD = re.compile(r"\w+")
_WORD_PART = re.compile(r"[A-Z]++(?![a-z])|[A-Z]?[a-z]++|[A-Z]|[^\W_A-Za-z]++")
_CODE_NAME = re.compile(r"`[\w.:]*?(\w++)(?:\(\))?`|\b(\w++)\(|\b(\w+?(?:_|[a-z][A-Z])\w++)")
_ENDING = re.compile(r"(?<=\w{3})(?:ing|ed|es|s|e)$")
_COMMON = """
    about add after all also and any are been before but can change check code could data does each
    error file find fix for from function get give has have how into its just last like line look
    make more most need new not now one only other our out please run see set should show since
    some sure take tell test than that the their them then there these they this use want was were
    what when where which while who why will with work would you your
"""


def stems(text: str) -> set[str]:
    """Words and the parts of names, in lower case and without their endings."""
    return {_ENDING.sub("", part.lower()) for part in _WORD_PART.findall(text) if len(part) > 2}


_COMMON_WORDS, _COMMON_STEMS = frozenset(_COMMON.split()), stems(_COMMON)


def code_names(text: str) -> set[str]:
    """The names that are written as code: quoted, called, or made of several words."""
    return {quoted or called or joined for quoted, called, joined in _CODE_NAME.findall(text)}


@dataclass(frozen=True)
class Task:
    """Every word of a short request is meant, whereas a long one mentions much in passing."""

    short: str = ""  # The latest short requests.
    long: str = ""  # The first long one.

    @functools.cached_property
    def words(self) -> set[str]:
        words = {word for word in _WORD.findall(self.short) if word.lower() not in _COMMON_WORDS}
        return {word for word in words if len(word) > 2} | code_names(self.short)

    @functools.cached_property
    def stems(self) -> set[str]:
        return stems(self.short) - _COMMON_STEMS

    @functools.cached_property
    def is_in_other_script(self) -> bool:
        """Then no guard can tell whether it asks about one line of a file or about all of it."""
        letters = [letter for letter in self.short if letter.isalpha()]
        return sum(letter > _LAST_LATIN for letter in letters) > len(letters) / 4

    @functools.cached_property
    def mentioned_names(self) -> set[str]:
        return code_names(self.long)


def contexts(
    messages: Sequence[Message], wanted: Collection[int]
) -> Iterator[tuple[int, Task, str]]:
    """Each wanted message's index, its task, and the last words of the turn that called for it."""
    task, thought = Task(), ""
    requests: list[str] = []
    wanted = set(wanted)
    for index, message in enumerate(messages):
        if index in wanted:
            yield index, task, thought
        if message.role == "assistant":
            thought = message.text[-_THOUGHT_CHARS:]
        elif message.role == "user" and (text := _REMINDER.sub("", message.text).strip()):
            if len(text) <= SHORT_TASK_CHARS:
                if (task.short or task.long) and _SCAFFOLD_NOTICE.search(text):
                    continue
                requests = [*requests, text][-_RECENT_REQUESTS:]
                task = Task("\n".join(requests), task.long)
            elif not task.long:
                task = Task(task.short, text[:_INSPECTED_CHARS])
