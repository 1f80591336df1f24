import contextlib
import copy
import dataclasses
import threading

import pytest

from jax_pruner import Pruner
from jax_pruner.encoding.windows import Window
from tests.serving.replay import Upstream
from tests.serving.running import Running


@pytest.fixture(scope="session")
def pruners(tiny_head, tiny_line_head, tiny_chat_head):
    """By the head's kind, and with ` history` for that window rule."""
    loaded = {"token": tiny_head, "line": tiny_line_head, "chat": tiny_chat_head}
    loaded = {kind: Pruner.from_pretrained(folder) for kind, folder in loaded.items()}
    return loaded | {f"{kind} history": reading_history(p) for kind, p in loaded.items()}


def reading_history(pruner):
    window, scorer = Window("history"), pruner.scorer
    reads = pruner.manifest.reads.model_copy(update={"window": window})
    scorer = dataclasses.replace(scorer, encoder=dataclasses.replace(scorer.encoder, window=window))
    manifest = pruner.manifest.model_copy(update={"reads": reads})
    return dataclasses.replace(pruner, scorer=scorer, manifest=manifest)


@pytest.fixture
def upstream():
    with Upstream() as server:
        yield server


@pytest.fixture
def serve(pruners, upstream):
    """Starts a server on loopback, in a thread, with empty caches."""
    with contextlib.ExitStack() as stack:

        def start(kind="token", url=upstream.url, **settings):
            return stack.enter_context(Running(pruners[kind], url, **settings))

        yield start


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def hold():
    """Makes a server's device wait until the event that this gives is set."""
    released = threading.Event()

    def install(server):
        batcher = server.service.batcher
        batcher.source, read = copy.copy(batcher.source), batcher.source.read
        batcher.source.read = lambda windows: released.wait(60) and read(windows)
        return released

    yield install
    released.set()
