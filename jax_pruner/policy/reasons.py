"""Why a line was kept."""

import enum
from typing import Self


class Reason(enum.IntEnum):
    """Score files store these values, so they never change. 0 stands for no reason."""

    description: str

    def __new__(cls, value: int, description: str = "") -> Self:
        member = int.__new__(cls, value)
        member._value_, member.description = value, description
        return member

    SHORT = 1, "the output is short"
    DIFF = 2, "part of a diff"
    REPEAT = 3, "the agent asked for it again"
    INSTRUCTIONS = 4, "instructions, a plan or a report"
    ERROR = 5, "an error or its details"
    WARNING = 6, "a warning in a run without errors"
    NOTICE = 7, "says that the output is partial, or how the command ended"
    NAMED = 8, "named by the task or the call"
    REQUESTED = 9, "in a short range that was asked for"
    ROW = 10, "a row or a search hit that may answer the task"
    USED = 11, "a later turn quotes, edits or uses it"
    REWRITTEN = 12, "part of a file that gets rewritten"
    STRUCTURE = 13, "a kept line needs it"
    SCORE = 14, "scored at or above the threshold"
    SMALL_GAP = 15, "in a gap too small for a marker"
    SMALL_SAVING = 16, "cutting the output would save too little"
    EXEMPT = 17, "the settings exempt the output"
    UNSCORED = 18, "the output has no usable scores"
    LONG_JSON = 19, "a long line of JSON"
    WRAPPER = 20, "part of the scaffold's wrapper"
    PROSE = 21, "part of a document in running text"
    UNREAD_TASK = 22, "the task is in a script that the guards cannot read"
