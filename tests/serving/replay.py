"""A recording upstream on loopback, and agents that replay a chat through the official clients."""

import contextlib
import functools
import http.server
import json
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import anthropic
import openai

Chat = list[dict[str, Any]]
WORDS = ("Let ", "me ", "look.")


class Recorded(NamedTuple):
    method: str
    path: str
    headers: Any
    body: bytes


class Upstream(http.server.ThreadingHTTPServer):
    """Answers in either API after `seconds`, unless `answer` is given a handler of its own."""

    request_queue_size = 128

    def __init__(self, seconds: float = 0) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.seconds = f"http://127.0.0.1:{self.server_port}", seconds
        self.requests: list[Recorded] = []
        self.answer: Callable[[Handler, Recorded], None] = Handler.as_a_model
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class Handler(http.server.BaseHTTPRequestHandler):
    server: Upstream
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        request = Recorded(self.command, self.path, self.headers, body)
        self.server.requests.append(request)
        self.server.answer(self, request)

    do_GET = do_POST

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()

    def as_a_model(self, request: Recorded) -> None:
        is_anthropic = request.path.endswith("/messages")
        time.sleep(self.server.seconds)
        if not json.loads(request.body).get("stream"):
            text = "".join(WORDS)
            whole = {"choices": [{"message": {"content": text}}]}
            whole = {"content": [{"type": "text", "text": text}]} if is_anthropic else whole
            return self.reply(200, json.dumps(whole).encode())
        self.begin(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        kind = "content_block_delta"
        for word in WORDS:
            event = {"choices": [{"delta": {"content": word}}]}
            if is_anthropic:
                event = {"type": kind, "index": 0, "delta": {"type": "text_delta", "text": word}}
            self.chunk(
                (f"event: {kind}\n" * is_anthropic + f"data: {json.dumps(event)}\n\n").encode()
            )
        self.chunk(b"")

    def reply(self, status: int, body: bytes, headers: dict[str, str] | None = None) -> None:
        usual = {"Content-Type": "application/json", "Content-Length": str(len(body))}
        self.begin(status, usual | (headers or {}))
        self.wfile.write(body)

    def begin(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()

    def chunk(self, data: bytes) -> None:
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def log_message(self, *_: object) -> None:
        pass


def turns(chat: Chat) -> list[Chat]:
    """What an agent sends at each turn: the chat before each reply, and at its end."""
    ends = [index for index, message in enumerate(chat) if message["role"] == "assistant"]
    return [chat[:end] for end in ends + [len(chat)] * (chat[-1]["role"] != "assistant") if end]


def replay(api: str, url: str, chat: Chat, stream: bool) -> list[str]:
    """The model's replies."""
    if api == "openai":
        with openai.OpenAI(base_url=f"{url}/v1", api_key="secret", max_retries=0) as client:
            ask = functools.partial(client.chat.completions.create, model="m", stream=stream)
            return [
                "".join(event.choices[0].delta.content for event in reply)
                if stream
                else reply.choices[0].message.content
                for reply in (ask(messages=sent) for sent in turns(chat))
            ]
    with anthropic.Anthropic(base_url=url, api_key="secret", max_retries=0) as client:
        ask = functools.partial(client.messages.create, model="m", max_tokens=9, stream=stream)
        return [
            "".join(event.delta.text for event in reply) if stream else reply.content[0].text
            for reply in (ask(**in_blocks(sent)) for sent in turns(chat))
        ]


def in_blocks(chat: Chat) -> dict[str, Any]:
    """OpenAI's messages as Anthropic's."""
    messages: Chat = []
    for message in chat:
        role, text = message["role"], message.get("content") or ""
        blocks: Chat = [{"type": "text", "text": text}] if text else []
        if role == "tool":
            result = {"type": "tool_result", "tool_use_id": message["tool_call_id"]}
            role, blocks = "user", [result | {"content": text}]
        for call in message.get("tool_calls") or ():
            name, given = call["function"]["name"], json.loads(call["function"]["arguments"])
            blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": given})
        if messages and messages[-1]["role"] == role == "user" and message["role"] == "tool":
            messages[-1]["content"] += blocks
        elif role != "system":
            messages.append({"role": role, "content": blocks})
    system = "\n".join(message["content"] for message in chat if message["role"] == "system")
    return {"system": system, "messages": messages}


def outputs_in(messages: Chat) -> list[str]:
    """The tool outputs, in either API's messages."""
    blocks = [b for m in messages for b in (m["content"] if type(m["content"]) is list else [m])]
    return [b["content"] or "" for b in blocks if "tool_use_id" in b or "tool_call_id" in b]


def check_whole_once(chat: Chat, requests: list[Recorded]) -> list[str]:
    """Each output is whole in the first request that has it, and has one form in all later ones.

    Gives those later forms.
    """
    later: list[str] = []
    seen = 0
    for sent, request in zip(turns(chat), requests, strict=True):
        received = outputs_in(json.loads(request.body)["messages"])
        assert received[: len(later)] == later, "an output changed again"
        assert received[seen:] == outputs_in(sent)[seen:], "a new output was not whole"
        later, seen = received[:seen], len(received)
    return later


@contextlib.contextmanager
def serving(*options: object) -> Iterator[tuple[str, int]]:
    """Runs `jax-pruner serve` on a free port. Gives its URL and process id."""
    command = [sys.executable, "-m", "jax_pruner", "serve", "--port", "0", *map(str, options)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = []
            for line in process.stderr or ():
                if line.startswith("Serving on"):
                    break
                said.append(line)
            else:
                raise RuntimeError("".join(said))
            threading.Thread(target=sys.stderr.writelines, args=[process.stderr]).start()
            yield line.split()[-1], process.pid
        finally:
            process.terminate()
            process.wait()
