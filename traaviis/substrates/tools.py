"""The tools through which an outside client works on a task."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from traaviis.kernel.protocol import Attempt
from traaviis.objects.canonical import Document, canonical
from traaviis.objects.refusal import Refusal, UsageFault

REMOTE_RUNNER = "traaviis.remote-runner.v1"

CALL_ID = "call_id"
_CALL_ID_MEANS = "Any text. A call that repeats it gets the first one's answer, and does nothing."


class Parameter(NamedTuple):
    description: str
    required: bool = True
    # It is JSON. Trainers pass only flat values, so it may come as text too.
    is_json: bool = False


class Tool(NamedTuple):
    description: str
    parameters: Mapping[str, Parameter] = {}
    ends_episode: bool = False
    # It launches nothing, and returns at once.
    is_quick: bool = False

    def schema(self) -> Document:
        texts = {name: each.description for name, each in self.parameters.items()}
        texts[CALL_ID] = _CALL_ID_MEANS
        return {
            "type": "object",
            "properties": {name: {"type": "string", "description": texts[name]} for name in texts},
            "required": [name for name, each in self.parameters.items() if each.required],
        }

    def check(self, arguments: Any) -> dict[str, str]:
        """Return the arguments as text. A null one counts as left out."""
        if not isinstance(arguments, dict):
            raise self._invalid("the arguments are not an object")
        given = {}
        for name, value in arguments.items():
            if name != CALL_ID and name not in self.parameters:
                raise self._invalid(f"there is no argument {name[:50]!r}")
            if isinstance(value, str):
                given[name] = value
            elif value is not None and (name == CALL_ID or self.parameters[name].is_json):
                given[name] = canonical(value).decode()
            elif value is not None:
                raise self._invalid(f"`{name}` must be text")
        for name, each in self.parameters.items():
            if each.required and name not in given:
                raise self._invalid(f"`{name}` is missing")
        canonical(given)  # Refuses text that is not Unicode.
        return given

    def _invalid(self, cause: str) -> Refusal:
        return UsageFault(
            "INPUT_INVALID", cause, f"it takes {', '.join([*self.parameters, CALL_ID])}"
        )


class Reply(NamedTuple):
    """A tool's answer to a client."""

    # For a model to read, and the same for a program.
    text: str
    data: Document
    finished: bool = False
    reward: float | None = None


class ServedSubject(Protocol):
    """One episode's subject, in a client's hands. One call is made at a time."""

    def briefing(self) -> Reply: ...

    def use(self, tool: str, arguments: Mapping[str, str]) -> Reply: ...

    def attempt(self, arguments: Mapping[str, str]) -> Attempt:
        """Seal the work, given the arguments of the tool that ends the episode."""

    def close(self) -> None: ...
