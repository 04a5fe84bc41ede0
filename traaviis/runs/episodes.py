"""Episodes as work for a pool: one attempt at one task, scored."""

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from msgspec import structs

from traaviis.agents.agent import AdmittedAgent, PackedAgent
from traaviis.kernel.protocol import AGENT_DISTURBED, UNSCORED, Attempt, Notes
from traaviis.kernel.receipts import Episode
from traaviis.kernel.retries import DEFAULT_RETRIES, retried
from traaviis.kernel.sessions import Kernel
from traaviis.objects import ids
from traaviis.objects.documents import Receipt, load
from traaviis.objects.refusal import Disturbed, Malformed, TaskFault
from traaviis.objects.store import Objects, Transaction
from traaviis.runs.harness import Harness, Needs, Work, node_failed
from traaviis.runs.records import Record, Slot, outcome_of

# Makes the attempt that fills a slot, with no agent.
type Attempter = Callable[[Slot, Transaction], Attempt]


def attempt_of(receipt: Receipt, record: Record, task_id: str) -> Attempt:
    """Return what an episode's agent did, to be scored again."""
    own = {name: blob for name, blob in record.files.items() if name.startswith("agent/")}
    return Attempt(
        task_id=task_id,
        trace_id=receipt.trace_id,
        outputs=receipt.outputs,
        execution_facts=receipt.execution_facts or {},
        notes=Notes(own, record.seconds, record.usage, record.retries),
    )


def unscored_attempt(objects: Objects, record: Record) -> Attempt | None:
    """Return the attempt of an episode in which nothing went wrong but the scoring."""
    receipt = load(objects, record.episode_id, Receipt) if record.episode_id else None
    facts = (receipt and receipt.execution_facts) or {}
    if receipt and UNSCORED in facts and AGENT_DISTURBED not in facts:
        return attempt_of(receipt, record, record.task_id)
    return None


def attempt_session(
    harness: Harness, kernel: Kernel, session: str, agent: AdmittedAgent, transaction: Transaction
) -> Attempt:
    """Run the agent in a session, unless its task cannot be run: then nothing is paid for."""
    task = kernel.task(session)
    if not kernel.runnable(session):
        return Attempt(task_id=task.id)
    substrate = harness.substrate(task.spec.substrate_profile)
    started = threading.Event()

    def unless_started(fault: Disturbed) -> None:
        if started.is_set():
            raise fault  # An agent is never run twice.

    run = partial(substrate.run_agent, kernel, session, agent, transaction, started.set)
    return retried(run, kernel.retries, unless_started)


def score_session(
    kernel: Kernel, session: str, attempt: Attempt, transaction: Transaction
) -> Episode:
    started = attempt.trace_id is not None and kernel.runnable(session)
    return kernel.finalize(session, attempt if started else None, transaction)


class EpisodeWork(Work[Slot, Record]):
    """Makes the attempt for a slot, and scores it."""

    def __init__(
        self,
        profile: str,
        source: Attempter | AdmittedAgent | PackedAgent,
        retries: int = DEFAULT_RETRIES,
        kept: Mapping[str, Attempt] | None = None,
    ) -> None:
        """A slot whose label is in `kept` has that attempt scored, and needs no agent."""
        self._retries = retries
        self._kept = kept or {}
        self._profile = profile
        self._source = source

    def packed(self, transaction: Transaction) -> EpisodeWork:
        source = self._source
        source = source.packed(transaction) if isinstance(source, AdmittedAgent) else source
        return EpisodeWork(self._profile, source, self._retries, self._kept)

    def needs(self, objects: Objects, item: Slot) -> Needs:
        files = self._source.files.values() if isinstance(self._source, PackedAgent) else ()
        others = [file.blob for _, file in files if file]
        if kept := self._kept.get(item.label):
            parts = (kept.trace_id, *kept.outputs.values(), *kept.notes.files.values())
            others += filter(None, parts)
        return Needs(item.task_id, others)

    def do(self, harness: Harness, item: Slot, transaction: Transaction) -> Record:
        if isinstance(self._source, PackedAgent):
            self._source = AdmittedAgent.unpacked(self._source, harness.sandbox, harness.store)
        task_id, session = item.task_id, ""
        kernel = harness.kernel([task_id], self._profile)
        kernel.retries, source = self._retries, self._source
        try:
            session = kernel.start(task_id)
            if item.label in self._kept:
                attempt = self._kept[item.label]
            elif isinstance(source, AdmittedAgent):
                attempt = attempt_session(harness, kernel, session, source, transaction)
            elif kernel.runnable(session):
                attempt = retried(lambda: source(item, transaction), kernel.retries)
            else:
                attempt = Attempt(task_id=task_id)
            return Record.of(item, score_session(kernel, session, attempt, transaction))
        except (TaskFault, Malformed, Disturbed) as refusal:
            return Record(**item._asdict(), error=f"{refusal}; {refusal.hint}")
        finally:
            kernel.close(session)

    def made(self, result: Record) -> Sequence[str]:
        return [*filter(None, [result.episode_id]), *result.files.values()]

    def accept(self, objects: Objects, item: Slot, result: Record) -> Record:
        if result.episode_id is None:
            return Record(**item._asdict(), error=result.error)
        if load(objects, result.episode_id, Receipt).task_id != item.task_id:
            raise node_failed("a node sent the episode of another task")
        receipt = ids.with_id(result.episode_id, objects.document(result.episode_id))
        return structs.replace(result, **item._asdict(), **outcome_of(receipt))
