"""Replay: run an episode's verifiers again, with no agent, and rebuild its receipt."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from traaviis.kernel import receipts
from traaviis.kernel.protocol import Attempt, Substrate, Task
from traaviis.kernel.registry import Registry
from traaviis.objects.canonical import canonical
from traaviis.objects.documents import Receipt, load
from traaviis.objects.store import Batch

_MAX_DIFFERENCES = 40


@dataclass(frozen=True)
class Replay:
    episode_id: str | None
    outcome: Literal["closed", "mismatch", "unavailable"]
    reward: float | None = None
    reasons: list[str] = field(default_factory=list)
    # The signals whose verifiers were run again.
    replayed: list[str] = field(default_factory=list)


def replay(substrate: Substrate, registry: Registry, batch: Batch, episode_id: str) -> Replay:
    """Replay an episode whose closure is present. The batch is scratch space."""
    receipt = load(batch, episode_id, Receipt)
    task = Task.load(batch, receipt.task_id)
    wired = registry.wire(task)
    for name, recorded in receipt.verifier_versions.items():
        ours = wired[name].version if name in wired else None
        if recorded.implementation not in (None, ours):
            reason = f"`{name}` was judged by {recorded.implementation}; here is {ours or 'none'}"
            return Replay(episode_id, "unavailable", reasons=[reason])

    obstacles = receipts.obstacles(task, wired)
    if obstacles:
        rebuilt = receipts.judge_unstarted(substrate, task, wired, obstacles, batch)
    elif receipt.trace_id is None:
        reason = "the receipt says that the task could not be run, and it can be"
        return Replay(episode_id, "mismatch", reasons=[reason])
    else:
        attempt = Attempt(
            task_id=task.id,
            trace_id=receipt.trace_id,
            outputs=receipt.outputs,
            execution_facts=receipt.execution_facts or {},
        )
        rebuilt = receipts.judge(substrate, task, wired, attempt, batch)
    replayed = sorted(wired.keys() & rebuilt.verdicts.keys())
    if rebuilt.id == episode_id:
        return Replay(episode_id, "closed", receipt.reward, replayed=replayed)

    reasons = [f"here, {rebuilt.problem}"] if obstacles else []
    recorded_receipt = batch.document(episode_id)
    for key in recorded_receipt.keys() - {"verification_evidence"} if not obstacles else ():
        reasons += _differences(key, recorded_receipt[key], rebuilt.receipt.get(key))
    reasons.sort()
    for name in rebuilt.verdicts.keys() & receipt.verification_evidence.keys():
        evidence = batch.document(receipt.verification_evidence[name].digest)
        reasons += _differences(name, evidence.get("detail"), rebuilt.verdicts[name].detail)
    del reasons[_MAX_DIFFERENCES:]
    for key, fact in substrate.verifying_facts(task).items() if receipt.execution_facts else ():
        then = (receipt.execution_facts or {}).get(key)
        reasons += _differences(f"execution_facts.{key}", then, fact)
    reasons = reasons or ["the rebuilt receipt has another id"]
    return Replay(episode_id, "mismatch", rebuilt.receipt["reward"], reasons, replayed)


def _differences(where: str, recorded: Any, here: Any) -> Iterator[str]:
    if isinstance(recorded, dict) and isinstance(here, dict):
        for key in sorted(recorded.keys() | here.keys()):
            yield from _differences(f"{where}.{key}", recorded.get(key), here.get(key))
    elif isinstance(recorded, list) and isinstance(here, list) and len(recorded) == len(here):
        for index, pair in enumerate(zip(recorded, here, strict=True)):
            yield from _differences(f"{where}[{index}]", *pair)
    elif canonical(recorded) != canonical(here):
        then, now = (canonical(value).decode()[:200] for value in (recorded, here))
        yield f"{where}: recorded {then}, here {now}"
