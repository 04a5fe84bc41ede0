"""What `check` is given of a task, and what it finds."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from traaviis.objects.documents import Change
from traaviis.substrates.packages import SOLUTIONS

# Files to lay over the subject, or one file: a diff, or a world's moves.
type Solution = dict[str, Change] | Change | None


@dataclass(frozen=True)
class Problem:
    code: str
    cause: str
    tests: list[str] = field(default_factory=list)
    log: str = ""


def solutions_of(members: Mapping[str, Change]) -> dict[str, Solution]:
    """Return the solutions among a bundle's members, by task id."""
    whole: dict[str, Change] = {}
    laid: dict[str, dict[str, Change]] = defaultdict(dict)
    for path, file in members.items():
        if path.startswith(SOLUTIONS):
            name, _, below = path.removeprefix(SOLUTIONS).partition("/")
            if below:
                laid[name][below] = file
            elif name.endswith((".diff", ".jsonl")):
                whole.setdefault(name.rpartition(".")[0], file)
    return {**whole, **laid}
