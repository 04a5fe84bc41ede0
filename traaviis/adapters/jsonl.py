"""JSON lines on two streams, with the messages that world agents use."""

from typing import BinaryIO

from traaviis.objects.canonical import Document, canonical, parse
from traaviis.objects.refusal import Refusal
from traaviis.runs.serving import EpisodeServer

MAX_LINE_BYTES = 16 << 20


def serve_lines(
    server: EpisodeServer, requests: BinaryIO, answers: BinaryIO, task: str | None = None
) -> None:
    """With a task, or if there is only one, its episode starts at once with a greeting."""
    lines = _Lines(server)

    def send(answer: Document) -> None:
        answers.write(canonical(answer) + b"\n")
        answers.flush()

    if task or len(server.tasks) == 1:
        send({"ok": True, **lines.start(task or next(iter(server.tasks)))})
    while line := requests.readline(MAX_LINE_BYTES):
        cut = line
        while len(cut) == MAX_LINE_BYTES and not cut.endswith(b"\n"):
            cut = requests.readline(MAX_LINE_BYTES)
        if line.strip():
            send(lines.answer(line))


class _Lines:
    def __init__(self, server: EpisodeServer) -> None:
        self._server = server
        self._current: str | None = None

    def start(self, task: object) -> Document:
        served = self._server.open(self._server.task_named(task))
        self._current = served.handle
        return {"episode": served.handle, **served.briefing.data}

    def answer(self, line: bytes) -> Document:
        try:
            return {"ok": True, **self._carry_out(parse(line, "the line", "ACTION_MALFORMED"))}
        except Refusal as refusal:
            return {"ok": False, "code": refusal.code, "error": f"{refusal.cause}; {refusal.hint}"}

    def _carry_out(self, message: Document) -> Document:
        op, handle = message.pop("op", None), message.pop("episode", self._current)
        if op == "list":
            return {"tasks": list(self._server.tasks.values()), "tools": list(self._server.tools)}
        if op == "start":
            return self.start(message.get("task"))
        served = self._server.find(handle)
        if op == "close":
            self._server.close(served.handle)
            return {}
        # A world agent expects an observation in answer to `finish` too.
        last = {} if op != "finish" or served.is_over else served.call("observe", {}).data
        reply = served.call(
            "restart" if op == "reset" and "restart" in self._server.tools else op, message
        )
        ending = {"finished": True, "reward": reply.reward} if reply.finished else {}
        return {**last, **reply.data, **ending}
