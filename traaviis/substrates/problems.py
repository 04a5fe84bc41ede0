"""What `check` finds wrong with a task."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Problem:
    """One reason why a task is bad."""

    code: str
    cause: str
    tests: list[str] = field(default_factory=list)
    log: str = ""
