"""Asks a language model for labels, several at a time, and knows when to stop."""

import collections
import functools
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent import futures
from dataclasses import dataclass, field
from typing import NamedTuple

from jax_pruner.labelling import prompt
from jax_pruner.labelling.chats import Label
from jax_pruner.labelling.context import steps
from jax_pruner.labelling.corpus import Entry, Key
from jax_pruner.labelling.costs import Price, Tokens
from jax_pruner.labelling.endpoints import Endpoint, RequestFailed

OVERRUN = 2  # No request starts once so many times the estimate is spent.
_ATTEMPTS = 3  # At a usable reply.
_FAILURES_IN_A_ROW = 10


class Question(NamedTuple):
    key: Key
    text: str
    lines: int


def questions(entries: Iterable[Entry], keys: Collection[Key]) -> Iterator[Question]:
    for name, _, trajectory, unlabelled in entries:
        wanted = {index for index in unlabelled if (name, index) in keys}
        for index, step in steps(trajectory.messages, wanted) if wanted else ():
            yield Question((name, index), prompt.question(step), len(step.shown_lines))


def estimate(asked: Iterable[Question], instructions: str) -> Tokens:
    each = (Tokens.expected(instructions, question.text) for question in asked)
    return functools.reduce(Tokens.plus, each, Tokens())


@dataclass
class Labeller:
    endpoint: Endpoint
    instructions: str
    price: Price | None
    accepted: Tokens  # The estimate that the user saw.
    save: Callable[[Key, Label], object]  # Called from worker threads.
    say: Callable[[str], object]
    spent: Tokens = field(default_factory=Tokens)
    failures: collections.Counter[str] = field(default_factory=collections.Counter)  # By cause.
    stopped: str | None = None  # Why, if it gave up early.
    _streak: int = 0
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def run(self, asked: Iterable[Question], concurrency: int, tick: Callable[[], object]) -> None:
        """If interrupted, it starts nothing more, and saves the replies that are on their way."""
        running: set[futures.Future[None]] = set()

        def wait_until_under(limit: int) -> None:
            while len(running) >= limit:
                for done in futures.wait(running, return_when=futures.FIRST_COMPLETED).done:
                    running.remove(done)
                    done.result()
                    tick()

        with futures.ThreadPoolExecutor(concurrency) as pool:
            try:
                for question in asked:
                    wait_until_under(concurrency)
                    if not self._may_ask():
                        break
                    running.add(pool.submit(self._label, question))
                wait_until_under(1)
            except BaseException:
                self.stopped = "interrupted"
                self.say("Stopping once the replies on their way are saved. Run again to resume.")
                raise

    def _label(self, question: Question) -> None:
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                label = self._attempt(question)
            except RequestFailed as error:
                return self._fail(str(error), error.is_hopeless)
            except prompt.BadReply as error:
                if attempt == _ATTEMPTS or not self._may_ask():
                    return self._fail(str(error))
            else:
                self._streak = 0
                self.save(question.key, label | {"labelled_by": self.endpoint.model})
                break
        return None

    def _attempt(self, question: Question) -> Label:
        text, unfinished, tokens = self.endpoint.ask(self.instructions, question.text)
        with self._lock:
            self.spent = self.spent.plus(
                tokens or Tokens.expected(self.instructions, question.text)
            )
        if unfinished:
            raise prompt.BadReply(f"the reply stopped early ({unfinished})")
        return prompt.read_reply(text, question.lines)

    def _may_ask(self) -> bool:
        if self.spent.cost(self.price) > OVERRUN * self.accepted.cost(self.price):
            self.stopped = self.stopped or f"the cost passed {OVERRUN} times the estimate"
        return not self.stopped

    def _fail(self, cause: str, is_hopeless: bool = False) -> None:
        with self._lock:
            self.failures[cause] += 1
            self._streak += 1
            if is_hopeless:
                self.stopped = self.stopped or cause
            elif self._streak >= _FAILURES_IN_A_ROW:
                self.stopped = self.stopped or f"{self._streak} outputs failed in a row: {cause}"
