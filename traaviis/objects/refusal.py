"""The one exception that users are meant to see."""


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


def extra_missing(extra: str, what: str) -> Refusal:
    return Refusal(
        "EXTRA_MISSING",
        f"{what} needs a library that is not installed",
        f"in the traaviis checkout, run: pip install '.[{extra}]'",
    )


class Disagreement(Refusal):
    """The evidence was read, and it is not what it claims to be."""

    def as_verdict(self) -> "Disagreement":
        """Mark it as the answer of a command whose job was to find out."""
        self.exit_code = 1
        return self
