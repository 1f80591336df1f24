"""A loopback server that speaks both APIs, for the real clients to talk to."""

import http.server
import json
import threading

from tests import helpers


def right_answer(record):
    """Keeps the lines of `helpers.SIGNAL` words, as `helpers.labelled_trajectory` does."""
    kept = [int(n) for n, line in record["output"].items() if set(line.split()) & {*helpers.SIGNAL}]
    keep = [{"first": n, "last": n} for n in kept or [1]]
    return json.dumps({"reasoning": "Signal.", "keep": keep, "confidence": "confident"})


class Server(http.server.ThreadingHTTPServer):
    """`answer(record)` gives a reply's text, or a dict of the fields that are to be unusual."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.requests, self.answer = (
            f"http://127.0.0.1:{self.server_port}",
            [],
            right_answer,
        )
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def first(self, *answers):
        """Gives these answers, and right ones after them."""
        waiting = list(answers)
        self.answer = lambda record: waiting.pop(0) if waiting else right_answer(record)


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        record = json.loads(body["messages"][-1]["content"])
        self.server.requests.append({"headers": self.headers, "body": body, "record": record})
        answer = self.server.answer(record)
        answer = {"text": answer} if isinstance(answer, str) else answer
        text, is_cut = answer.get("text", right_answer(record)), answer.get("cut")
        written = answer.get("tokens", 50)
        if self.path.endswith("/v1/messages"):
            thinking = {"type": "thinking", "thinking": "Hm.", "signature": ""}
            reply = {
                "content": [thinking, {"type": "text", "text": text}],
                "stop_reason": "max_tokens" if is_cut else "end_turn",
                "usage": {"input_tokens": 1000, "output_tokens": written},
            }
        else:
            choice = {"message": {"content": text}, "finish_reason": "length" if is_cut else "stop"}
            usage = {"prompt_tokens": 1000, "completion_tokens": written}
            reply = {"choices": [choice], "usage": usage}
        payload = json.dumps(answer.get("body", reply)).encode()
        self.send_response(answer.get("status", 200))
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(payload)))
        self.send_header("Retry-After-Ms", "1")
        self.send_header("Location", f"{self.server.url}/moved{self.path}")
        self.end_headers()
        self.wfile.write(payload)

    def log_message(self, *arguments):
        pass
