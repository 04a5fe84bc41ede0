"""A task's solution as a change. It takes the path that an agent's edits take."""

from traaviis.formats.packages import Solution
from traaviis.objects.documents import FileEntry
from traaviis.objects.refusal import CandidateFault
from traaviis.objects.store import Transaction
from traaviis.objects.trees import Changes
from traaviis.substrates.repository.patches import apply_diff
from traaviis.substrates.repository.prepared import PreparedTask


def as_change(
    prepared: PreparedTask, solution: Solution, transaction: Transaction
) -> Changes | str | None:
    """Return the change, or why there is none."""
    if solution is None:
        return None
    if isinstance(solution, FileEntry):
        try:
            found = apply_diff(prepared, transaction.read(solution.blob), transaction)
        except CandidateFault as fault:
            return str(fault)
    else:
        # A copied file often loses its executable bit, and a solution rarely means to drop it.
        modes = prepared.tree.file_modes
        laid = {
            path: FileEntry("0755", file.blob) if modes.get(path) == "0755" else file
            for path, file in solution.items()
        }
        found = prepared.filtered(laid, transaction)
    left_out = f": {found.left_out[0]} is left out" if found.left_out else ""
    return found.changes or f"it changes nothing{left_out}"
