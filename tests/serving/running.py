"""A server in a thread, and a client for it."""

import json
import socket
import threading
import time

import httpx2

from jax_pruner.serving import app
from jax_pruner.serving.limits import Limits
from jax_pruner.serving.service import Service
from jax_pruner.serving.upstream import Upstream
from tests.pruning.texts import chat


class Running:
    def __init__(self, pruner, upstream, key=None, **limits):
        self.service = Service(pruner, Limits(**limits))
        self._socket = app.bind("127.0.0.1", 0)
        self._socket.listen()
        self.address = self._socket.getsockname()
        self.url = f"http://127.0.0.1:{self.address[1]}"
        self.http = httpx2.Client(base_url=self.url, timeout=120, trust_env=False, verify=False)
        routes = app.create_app(self.service, upstream and Upstream(upstream), key)
        self._server = app.create_server(routes)
        self._thread = threading.Thread(target=self._server.run, args=[[self._socket]])

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.http.close()
        self._server.should_exit = True
        self._thread.join()

    def post(self, path, document, **how):
        return self.http.post(path, content=json.dumps(document), **how)

    def prune(self, text, **fields):
        return self.post("/prune", request_for(text) | fields)

    def complete(self, messages, **how):
        return self.post("/v1/chat/completions", {"messages": messages}, **how)

    def open(self, target, body=b"", length=None):
        """Sends a request just as it is spelled, and leaves its socket open."""
        connection = socket.create_connection(self.address, timeout=60)
        head = f"POST {target} HTTP/1.1\r\nHost: localhost\r\n"
        connection.sendall(f"{head}Content-Length: {length or len(body)}\r\n\r\n".encode() + body)
        return connection

    def status_of(self, *request, **how):
        with self.open(*request, **how) as connection:
            return int(connection.recv(64).split()[1])

    def metric(self, name, **labels):
        return self.service.metrics.registry.get_sample_value(f"jax_pruner_{name}", labels) or 0


def request_for(text):
    *history, _ = chat(text)
    return {"history": history, "tool_call": history[-1]["tool_calls"][0], "tool_response": text}


def wait_for(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.01)
    raise TimeoutError
