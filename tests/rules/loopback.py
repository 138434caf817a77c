"""A stand-in for the Messages API on loopback. It writes and reads rules from the prompts alone."""

import json
import os
import re
import threading
import time
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "test-key-not-a-real-one"


class Api:
    def __init__(self):
        self.calls = []
        """The prompts that were answered, and so paid for."""
        self.script = lambda kind, number: None
        """Given `write` or `read` and its count so far: None, an HTTP status, or a change to the reply."""
        self.delay = self.busy = self.most_busy = self.written = 0
        self.counts = Counter()
        self.lock = threading.Lock()

    def answer(self, body, key):
        prompt = body["messages"][0]["content"]
        kind = "write" if "statements" in body["output_config"]["format"]["schema"]["properties"] else "read"
        with self.lock:
            self.counts[kind] += 1
            fault = 401 if key != KEY else self.script(kind, self.counts[kind])
            if isinstance(fault, int):
                return fault, {"type": "error", "error": {"type": "error", "message": f"no, {key}"}}
            self.calls.append(prompt)
            reply = {"stop_reason": "end_turn", "answer": getattr(self, kind)(prompt)}
            self.busy += 1
            self.most_busy = max(self.most_busy, self.busy)
        time.sleep(self.delay)
        with self.lock:
            self.busy -= 1
        reply |= fault(reply["answer"]) if fault else {}
        return 200, {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": body["model"] + "-dated",
            "stop_reason": reply["stop_reason"],
            "content": [{"type": "text", "text": reply.get("text", json.dumps(reply["answer"]))}],
            "usage": {"input_tokens": 10, "output_tokens": 3},
        }

    def write(self, prompt):
        (when, queue), (_, other) = re.findall(r'An item that "(.+)" joins the queue "(.+)"\.', prompt)
        count = int(re.search(r"to write: (\d+)", prompt)[1])
        self.written += count
        numbers = range(self.written - count, self.written)
        return {"statements": [f"Note {n}: if the {{noun}} {when}, {queue}; else {other}." for n in numbers]}

    def read(self, prompt):
        listed = json.loads(re.search(r"of each: (\[.+\])\.", prompt)[1])
        when, queue, other = re.search(
            r"if the .+? ((?:is|has|needs|does) .+), (.+); else (\w+)", prompt
        ).groups()
        name = next(item for item in listed if item.split()[-1] == when.split()[-1])
        queues = (queue, other) if name == when else (other, queue)
        return {"property": name, "queue_if_true": queues[0], "queue_if_false": queues[1]}


@contextmanager
def serve_api(monkeypatch, home):
    api = Api()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status, answer = api.answer(body, self.headers["Authorization"].removeprefix("Bearer "))
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Retry-After-Ms", "1")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        # The SDK must find none of the developer's own settings.
        for name in [name for name in os.environ if name.startswith(("ANTHROPIC_", "XDG_CONFIG_HOME"))]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HOME", str(home))
        monkeypatch.setenv("ANTHROPIC_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        try:
            yield api
        finally:
            server.shutdown()
