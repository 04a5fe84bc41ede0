"""Episodes as work for a pool: one attempt at one task, scored."""

from collections.abc import Callable, Sequence

from msgspec import structs

from traaviis.kernel.protocol import Attempt
from traaviis.kernel.sessions import Kernel
from traaviis.objects import ids
from traaviis.objects.documents import Receipt, load
from traaviis.objects.once import Once
from traaviis.objects.refusal import Malformed, TaskFault
from traaviis.objects.store import Batch, Objects
from traaviis.plumbing.harness import Harness
from traaviis.plumbing.pools import Needs, Work, node_failed
from traaviis.plumbing.run_agent import attempt_session
from traaviis.plumbing.runs import Record, Slot, outcome_of
from traaviis.plumbing.score import score_session
from traaviis.substrates.agents import AdmittedAgent, PackedAgent

# Makes the attempt that fills a slot with no agent, given its session.
type Attempter = Callable[[Slot, Kernel, str, Batch], Attempt]


class Episodes(Work[Slot, Record]):
    is_seated = True

    def __init__(self, profile: str, source: Attempter | AdmittedAgent | PackedAgent) -> None:
        self._profile = profile
        self._source = source
        self._kernels: Once[Kernel] = Once(keep=256)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Episodes, (self._profile, self._source)

    def packed(self, batch: Batch) -> Episodes:
        source = self._source
        return Episodes(
            self._profile, source.packed(batch) if isinstance(source, AdmittedAgent) else source
        )

    def needs(self, objects: Objects, item: Slot) -> Needs:
        files = self._source.files.values() if isinstance(self._source, PackedAgent) else ()
        return Needs(item.task_id, [file.blob for _, file in files if file])

    def do(self, harness: Harness, item: Slot, batch: Batch) -> Record:
        if isinstance(self._source, PackedAgent):
            self._source = AdmittedAgent.unpacked(self._source, harness.sandbox, harness.store)
        task_id, session = item.task_id, ""
        kernel = self._kernels.get(task_id, lambda: harness.kernel([task_id], self._profile))
        try:
            with harness.seated():
                session = kernel.start(task_id)
                if isinstance(self._source, AdmittedAgent):
                    attempt = attempt_session(harness, kernel, session, self._source, batch)
                else:
                    attempt = self._source(item, kernel, session, batch)
                return Record.of(item, score_session(kernel, session, attempt, batch))
        except (TaskFault, Malformed) as refusal:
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
