"""What `check` is given of a task, and what it finds."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from traaviis.objects.documents import Change
from traaviis.substrates.packages import SOLUTIONS

# Files to lay over the subject, or one file: a diff, or a world's moves.
Solution = dict[str, Change] | Change | None


@dataclass(frozen=True)
class Problem:
    code: str
    cause: str
    tests: list[str] = field(default_factory=list)
    log: str = ""


def solution_of(members: Mapping[str, Change], task_id: str) -> Solution:
    place = f"{SOLUTIONS}{task_id}"
    laid = {
        path[len(place) + 1 :]: file
        for path, file in members.items()
        if path.startswith(f"{place}/")
    }
    return laid or members.get(f"{place}.diff") or members.get(f"{place}.jsonl")
