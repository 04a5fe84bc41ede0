"""A world in a client's hands: each tool is one verb of the kernel."""

from collections.abc import Mapping

from msgspec import structs

from traaviis.kernel.protocol import Attempt
from traaviis.kernel.sessions import Kernel
from traaviis.objects.canonical import canonical, parse
from traaviis.objects.store import Batch
from traaviis.substrates.tools import REMOTE_RUNNER, Parameter, Reply, Tool
from traaviis.substrates.world.dialogue import briefing

_CLAIMS = (
    'Up to four claims as a JSON list, such as [{"writer_id": 1, "sequence": 1, "operation": '
    '"SetRotor", "target": "sp", "payload": {"rotor": [256, 0, 0, 0]}}]. Leave it out for none.'
)

TOOLS = {
    "observe": Tool("Look at the world. Nothing changes.", is_quick=True),
    "step": Tool(
        "Advance the world by one epoch.",
        {"claims": Parameter(_CLAIMS, required=False, is_json=True)},
        is_quick=True,
    ),
    # Not `reset`, which trainers keep for a hook of their own.
    "restart": Tool("Put the world back to epoch 0.", is_quick=True),
    "finish": Tool("End the episode, and be scored on where the world stands.", ends_episode=True),
}


class RemoteWorld:
    def __init__(self, kernel: Kernel, session: str, batch: Batch) -> None:
        self._kernel = kernel
        self._session = session
        self._batch = batch

    def briefing(self) -> Reply:
        told = briefing(self._kernel, self._session)
        parts = [
            told["objective"].rstrip(),
            f"Here you act through the tools {', '.join(TOOLS)}.",
            f"The world:\n{told['world']}",
            f"It stands at: {canonical(told['observation']).decode()}",
        ]
        return Reply("\n\n".join(parts), told)

    def use(self, tool: str, arguments: Mapping[str, str]) -> Reply:
        if tool == "step":
            claims = arguments.get("claims", "").strip() or "[]"
            action = parse(b'{"claims":%s}' % claims.encode(), "`claims`", "ACTION_MALFORMED")
            seen = self._kernel.step(self._session, action)
        else:
            seen = (self._kernel.reset if tool == "restart" else self._kernel.observe)(
                self._session
            )
        return Reply(canonical(seen).decode(), {"observation": seen})

    def attempt(self, arguments: Mapping[str, str]) -> Attempt:
        attempt = self._kernel.attempt(self._session, self._batch)
        return structs.replace(attempt, execution_facts={"runner": {"profile": REMOTE_RUNNER}})

    def close(self) -> None:
        """A world holds nothing but memory."""
