"""Servers on loopback that stand in for a model's API."""

import contextlib
import http.server
import json
import threading


@contextlib.contextmanager
def serving(answer=lambda request: {"hello": True}):
    """Yield a server that answers with JSON. It has a `port`, and the `requests` that it got."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server.requests.append({"path": self.path, "headers": self.headers, "body": body})
            reply = json.dumps(answer(server.requests[-1])).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

        do_POST = do_GET

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.port = [], server.server_address[1]
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def chat_that_runs(commands):
    """Answer each chat completion with a call of the `bash` tool on the next command."""
    pending = iter(commands)

    def answer(request):
        call = {"name": "bash", "arguments": json.dumps({"command": next(pending)})}
        message = {
            "role": "assistant",
            "content": "Next.",
            "tool_calls": [{"id": "c", "type": "function", "function": call}],
        }
        return {
            "id": "chat",
            "object": "chat.completion",
            "created": 0,
            "model": "mock",
            "choices": [{"index": 0, "finish_reason": "tool_calls", "message": message}],
            "usage": {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110},
        }

    return answer
