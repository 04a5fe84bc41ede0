"""Whose fault it is. Every way of not passing has one owner, and its type says which."""

from typing import Self


class CandidateFault(Exception):
    """What an agent left cannot be used. That is a verdict, so it is scored and never refused."""


class Refusal(Exception):
    """No verdict was reached. Carries a stable code, the cause and a next step."""

    exit_code = 2

    def __init__(self, code: str, cause: str, hint: str) -> None:
        super().__init__(code, cause, hint)
        self.code = code
        self.cause = cause
        self.hint = hint

    def __str__(self) -> str:
        return f"[{self.code}] {self.cause}"

    def at(self, where: object) -> Self:
        """Return the same refusal, with the place that it is about."""
        return type(self)(self.code, f"{where}: {self.cause}", self.hint)


class UsageFault(Refusal):
    """A flag, a name, a file or a call is wrong. It is refused before any work."""


class NameUnresolved(UsageFault):
    """A name stands for no one thing."""


class NameUnknown(NameUnresolved):
    """Nothing has the name."""


class StoreMissing(UsageFault):
    """No store has been made here yet."""


class TaskFault(Refusal):
    """One task cannot be made or run. The others go on."""


class ToolUnavailable(TaskFault):
    """A program or a package that a task or an agent names cannot be had, or does not start."""


class MachineFault(Refusal):
    """This machine or installation cannot do the work. Nobody is scored for that."""


class Disturbed(MachineFault):
    """The machine changed under a run, which may well succeed if it is made again."""


class Unsupported(MachineFault):
    """It is of a format that this release does not read."""


class EvidenceFault(Refusal):
    """Objects are altered, missing or inconsistent."""


class ObjectMissing(EvidenceFault):
    """The store lacks an object that something points to."""


class Malformed(EvidenceFault):
    """The bytes are whole, and break the rules of their format."""


class Disagreement(EvidenceFault):
    """The evidence was read, and it is not what it claims to be."""

    def as_verdict(self) -> Self:
        """Mark it as the answer of a command whose job was to find out."""
        self.exit_code = 1
        return self


def extra_missing(extra: str, what: str) -> MachineFault:
    return MachineFault(
        "EXTRA_MISSING",
        f"{what} needs a library that is not installed",
        f"in the traaviis checkout, run: pip install '.[{extra}]'",
    )
