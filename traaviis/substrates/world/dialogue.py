"""The JSON lines that a world's agent speaks. They translate to the kernel, and hold no rules."""

from traaviis.agents.secrets import Secrets
from traaviis.kernel.sessions import Kernel
from traaviis.objects.canonical import Document, canonical, parse
from traaviis.objects.refusal import Refusal, UsageFault
from traaviis.substrates.world.interaction import map_of

MAX_LINE_BYTES = 1 << 16
MAX_MESSAGES = 1_000_000

_OPS = "send one JSON object a line, with `op` set to observe, step, reset or finish"


def briefing(kernel: Kernel, session: str) -> Document:
    spec = kernel.task(session).spec
    assert spec.world
    task = {"objective": spec.instructions.objective, "world": spec.world.source}
    rules = {"rules": world.profile.rules} if (world := map_of(spec)) else {}
    return {**task, **rules, "observation": kernel.observe(session)}


def act(kernel: Kernel, session: str, op: str, action: Document) -> Document:
    """Return the `observation` after a verb, and its `reward` where steps are paid for.

    A reset takes back what was earned, so that the rewards always add up to the film's.
    """
    if op == "step":
        seen = kernel.step(session, action)
        return {"observation": seen, **({"reward": seen["reward"]} if "reward" in seen else {})}
    seen = kernel.observe(session)
    if op != "reset":
        return {"observation": seen}
    refund = {"reward": 0.0 - seen["reward_so_far"]} if "reward_so_far" in seen else {}
    return {"observation": kernel.reset(session), **refund}


class Dialogue:
    """A world agent's JSON lines, answered by the kernel."""

    def __init__(self, kernel: Kernel, session: str, secrets: Secrets | None = None) -> None:
        self._kernel = kernel
        self._session = session
        self._secrets = secrets or Secrets()
        self._unfinished = b""
        self._messages = 0
        self.is_over = False

    def greet(self) -> bytes:
        return _line({"ok": True, **briefing(self._kernel, self._session)})

    def hear(self, printed: bytes) -> bytes:
        if self.is_over:
            return b""
        *lines, rest = (self._unfinished + (printed or b"\n")).split(b"\n")
        # Enough of an endless line is kept to refuse it when it ends.
        self._unfinished = rest[: MAX_LINE_BYTES + 1]
        return b"".join(
            _line(self.answer(line)) for line in lines if line.strip() and not self.is_over
        )

    def answer(self, line: bytes) -> Document:
        self._messages += 1
        self.is_over = self._messages >= MAX_MESSAGES
        try:
            if len(line) > MAX_LINE_BYTES:
                raise UsageFault("ACTION_MALFORMED", f"a line is over {MAX_LINE_BYTES} bytes", _OPS)
            message = parse(line, "the line", "ACTION_MALFORMED")
            if self._secrets.longest:
                message = parse(self._secrets.scrub(canonical(message)), "", "ACTION_MALFORMED")
            return {"ok": True, **self._carry_out(message)}
        except Refusal as refusal:
            return {"ok": False, "code": refusal.code, "error": f"{refusal.cause}; {refusal.hint}"}

    def _carry_out(self, message: Document) -> Document:
        op = message.pop("op", None)
        if op not in ("step", "reset", "observe", "finish"):
            raise UsageFault("ACTION_MALFORMED", "the line has no known `op`", _OPS)
        self.is_over = self.is_over or op == "finish"
        return act(self._kernel, self._session, op, message)


def _line(document: Document) -> bytes:
    return canonical(document) + b"\n"
