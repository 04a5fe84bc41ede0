"""`write-attempt`: a ready-made diff as an attempt at a task."""

from typing import BinaryIO

import click
from msgspec import to_builtins

from traaviis.kernel.protocol import Attempt, Task
from traaviis.objects.documents import REPOSITORY
from traaviis.objects.refusal import UsageFault
from traaviis.objects.store import Store, Transaction
from traaviis.plumbing.open_task import open_task
from traaviis.runs.harness import Harness
from traaviis.sandbox.launch import Confinement
from traaviis.substrates.repository.attempts import MAX_DIFF_BYTES, attempt_of_diff
from traaviis.terminal.console import print_json

__all__ = ["MAX_DIFF_BYTES", "write_attempt"]


def write_attempt(harness: Harness, task_id: str, diff: bytes, transaction: Transaction) -> Attempt:
    task = Task.load(harness.store, task_id)
    if task.spec.substrate_profile != REPOSITORY:
        cause = f"{task_id} is not {REPOSITORY}, so no diff answers it"
        raise UsageFault("KIND_MISMATCH", cause, "use `trvs eval`")
    if len(diff) > MAX_DIFF_BYTES:
        cause = f"the diff for {task_id} is larger than {MAX_DIFF_BYTES} bytes"
        raise UsageFault("PREDICTIONS_MALFORMED", cause, "make it smaller, or empty")
    return attempt_of_diff(harness.repositories.prepared_tasks.of(task), diff, transaction)


@click.command("write-attempt")
@click.argument("task")
@click.argument("file", type=click.File("rb"), default="-")
def command(task: str, file: BinaryIO) -> None:
    """Store the diff in FILE or on standard input, and print its attempt for `trvs score`.

    \b
    Example:
      trvs write-attempt lab/fix-median fix.diff | trvs score
    """
    # Nothing is launched, so no sandbox is needed.
    with Store() as store, Harness(store, Confinement(trusted_local=True)) as harness:
        task_id, diff = open_task(store, task).id, file.read(MAX_DIFF_BYTES + 1)
        with store.batch() as transaction:
            attempt = write_attempt(harness, task_id, diff, transaction)
    print_json(to_builtins(attempt))
