"""A task's solution as a change. It takes the path that an agent's edits take."""

from traaviis.objects.documents import Change
from traaviis.objects.refusal import CandidateFault
from traaviis.objects.store import Batch
from traaviis.objects.trees import Changes
from traaviis.substrates.problems import Solution
from traaviis.substrates.repository.fixture import Fixture
from traaviis.substrates.repository.patches import apply_diff


def as_change(fixture: Fixture, solution: Solution, batch: Batch) -> Changes | str | None:
    """Return the change, or why there is none."""
    if solution is None:
        return None
    if isinstance(solution, Change):
        try:
            found = apply_diff(fixture, batch.read(solution.blob), batch)
        except CandidateFault as fault:
            return str(fault)
    else:
        # A copied file often loses its executable bit, and a solution rarely means to drop it.
        modes = fixture.tree.file_modes
        laid = {
            path: Change("0755", file.blob) if modes.get(path) == "0755" else file
            for path, file in solution.items()
        }
        found = fixture.filtered(laid, batch)
    left_out = f": {found.left_out[0]} is left out" if found.left_out else ""
    return found.changes or f"it changes nothing{left_out}"
