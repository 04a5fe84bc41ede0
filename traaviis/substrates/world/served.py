"""A world in a client's hands: each tool is one verb of the kernel."""

from collections.abc import Collection, Mapping

from msgspec import structs

from traaviis.kernel.protocol import Attempt
from traaviis.kernel.sessions import Kernel
from traaviis.objects.canonical import Document, canonical, parse
from traaviis.objects.store import Transaction
from traaviis.substrates.tools import REMOTE_RUNNER, Parameter, Reply, Tool
from traaviis.substrates.world.dialogue import act, briefing

_CLAIMS = (
    'Up to four claims as a JSON list, such as [{"writer_id": 1, "sequence": 1, "operation": '
    '"SetRotor", "target": "sp", "payload": {"rotor": [256, 0, 0, 0]}}]. Leave it out for none.'
)

_ACTION = "One action, as the rules spell it, such as `north`."


def tools_for(have_maps: Collection[bool]) -> Mapping[str, Tool]:
    """Return the tools for some tasks, given whether each one's world has a map."""
    parameters = {}
    if False in have_maps:
        parameters["claims"] = Parameter(_CLAIMS, required=False, is_json=True)
    if True in have_maps:
        parameters["action"] = Parameter(_ACTION, required=not parameters)
    return {
        "observe": Tool("Look at the world. Nothing changes.", is_quick=True),
        "step": Tool("Advance the world by one epoch.", parameters, is_quick=True),
        # Not `reset`, which trainers keep for a hook of their own.
        "restart": Tool("Put the world back to epoch 0.", is_quick=True),
        "finish": Tool("End the episode, and be scored on where the world stands.", {}, True),
    }


class ServedWorld:
    def __init__(self, kernel: Kernel, session: str, transaction: Transaction) -> None:
        self._kernel = kernel
        self._session = session
        self._transaction = transaction

    def briefing(self) -> Reply:
        told = briefing(self._kernel, self._session)
        parts = [
            told["objective"].rstrip(),
            *([told["rules"].rstrip()] if "rules" in told else []),
            f"Here you act through the tools {', '.join(tools_for(()))}.",
            f"The world:\n{told['world']}",
            f"It stands at: {_as_text(told['observation'])}",
        ]
        return Reply("\n\n".join(parts), told)

    def use(self, tool: str, arguments: Mapping[str, str]) -> Reply:
        action: Document = dict(arguments)
        if claims := action.pop("claims", "").strip():
            action |= parse(b'{"claims":%s}' % claims.encode(), "`claims`", "ACTION_MALFORMED")
        done = act(self._kernel, self._session, "reset" if tool == "restart" else tool, action)
        return Reply(_as_text(done["observation"]), done, reward=done.get("reward"))

    def attempt(self, arguments: Mapping[str, str]) -> Attempt:
        attempt = self._kernel.attempt(self._session, self._transaction)
        return structs.replace(attempt, execution_facts={"runner": {"profile": REMOTE_RUNNER}})

    def close(self) -> None:
        """A world holds nothing but memory."""


def _as_text(seen: Document) -> str:
    if "text" not in seen:
        return canonical(seen).decode()
    earned = f" Reward so far: {seen['reward_so_far']:g}." if "reward_so_far" in seen else ""
    return f"{seen['text'].rstrip()}\nSteps left: {seen['epochs_left']}.{earned}"
