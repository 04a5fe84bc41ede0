"""Replay: run an episode's verifiers again, with no agent, and rebuild its receipt."""

import re
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from traaviis.kernel import receipts
from traaviis.kernel.protocol import UNSCORED, Attempt, Substrate, Task
from traaviis.kernel.receipts import Episode
from traaviis.kernel.registry import Registry
from traaviis.kernel.retries import DEFAULT_RETRIES, retried
from traaviis.objects.canonical import Document, canonical
from traaviis.objects.documents import Receipt, load
from traaviis.objects.store import Transaction

_MAX_DIFFERENCES = 40
_NUMBERED = re.compile(r"(.*\.v)(\d{1,9})")
# In evidence, these map tests' ids to their outcomes.
_OUTCOMES = (".tests", ".unmet")


@dataclass(frozen=True)
class Replay:
    """Whether a receipt could be made again."""

    episode_id: str | None
    outcome: Literal["closed", "mismatch", "unavailable"]
    reward: float | None = None
    # Why it did not close, or why it closed though its rebuilt receipt has another id.
    reasons: list[str] = field(default_factory=list)
    # The signals whose verifiers were run again.
    replayed: list[str] = field(default_factory=list)


def replay(
    substrate: Substrate, registry: Registry, transaction: Transaction, episode_id: str
) -> Replay:
    """Replay an episode whose closure is present. The transaction is scratch space."""
    receipt = load(transaction, episode_id, Receipt)
    facts = receipt.execution_facts or {}
    task = substrate.as_recorded(Task.load(transaction, receipt.task_id), facts)
    wired = registry.wire(task)
    earlier: dict[str, str] = {}
    for name, recorded in sorted(receipt.verifier_versions.items()):
        then, ours = recorded.implementation, wired[name].version if name in wired else None
        if then not in (None, ours):
            earlier[name] = f"`{name}` was judged by {then}; here is {ours or 'none'}"
            if not _is_earlier(str(then), ours):
                return Replay(episode_id, "unavailable", reasons=[earlier[name]])
    if UNSCORED in facts:
        return Replay(episode_id, "unavailable", reasons=[f"it has no score: {facts[UNSCORED]}"])

    def rebuild() -> Episode | None:
        # What admits a task to an agent has no say over an episode that was run.
        if receipt.trace_id is not None:
            attempt = Attempt(
                task_id=task.id,
                trace_id=receipt.trace_id,
                outputs=receipt.outputs,
                execution_facts=facts,
            )
            return receipts.judge(substrate, task, wired, attempt, transaction)
        blocking = receipts.obstacles(task, wired)
        return (
            receipts.judge_unstarted(substrate, task, wired, blocking, transaction)
            if blocking
            else None
        )

    versions = list(earlier.values())
    advice = ["the rules have changed since: `trvs rescore` scores it by today's"] * bool(earlier)
    if (rebuilt := retried(rebuild, DEFAULT_RETRIES)) is None:
        reason = "the receipt says that the task could not be run, and it can be"
        return Replay(episode_id, "mismatch", reasons=[*versions, reason, *advice])
    replayed = sorted(wired.keys() & rebuilt.verdicts.keys())
    if rebuilt.id == episode_id:
        return Replay(episode_id, "closed", receipt.reward, replayed=replayed)

    reasons, details = _compare(substrate, transaction, episode_id, rebuilt, earlier)
    if not reasons:
        why = versions or ["some tests have other ids in each run"]
        return Replay(episode_id, "closed", receipt.reward, why, replayed)
    reasons = [*([f"here, {rebuilt.problem}"] if rebuilt.problem else []), *reasons, *details]
    del reasons[_MAX_DIFFERENCES:]
    for key, fact in substrate.verifying_facts(task).items() if facts else ():
        reasons += _differences(f"execution_facts.{key}", facts.get(key), fact)
    reward = rebuilt.receipt["reward"]
    return Replay(episode_id, "mismatch", reward, [*versions, *reasons, *advice], replayed)


def _is_earlier(version: str, ours: str | None) -> bool:
    then, now = _NUMBERED.fullmatch(version), _NUMBERED.fullmatch(ours or "")
    return bool(then and now and then[1] == now[1] and int(then[2]) < int(now[2]))


def _compare(
    substrate: Substrate,
    transaction: Transaction,
    episode_id: str,
    rebuilt: Episode,
    earlier: Container[str],
) -> tuple[list[str], list[str]]:
    """Return the differences that count, and those that an earlier verifier's evidence excuses."""
    recorded, here = (transaction.document(oid) for oid in (episode_id, rebuilt.id))
    reasons: list[str] = []
    details: list[str] = []
    for name in sorted(recorded["verification_evidence"].keys() & here["verification_evidence"]):
        then, now = (
            transaction.document(each["verification_evidence"][name].pop("digest"))
            for each in (recorded, here)
        )
        detail = _differences(name, then.pop("detail", None), now.pop("detail"))
        (details if name in earlier else reasons).extend(detail)
        reasons += _differences(f"the evidence of {name}", then, now)
        for each in (recorded, here) if name in earlier else ():
            each["verifier_versions"].get(name, {}).pop("implementation", None)
            for fact in substrate.derived_fact_names:
                (each["execution_facts"] or {}).pop(fact, None)
    return [*(line[1:] for line in _differences("", recorded, here)), *reasons], details


def _differences(where: str, recorded: Any, here: Any) -> Iterator[str]:
    if isinstance(recorded, dict) and isinstance(here, dict):
        keys = recorded.keys() | here.keys()
        if where.endswith(_OUTCOMES) and _lone_values(recorded, here) == _lone_values(
            here, recorded
        ):
            keys = recorded.keys() & here.keys()  # An id may hold the time, or an address.
        for key in sorted(keys):
            yield from _differences(f"{where}.{key}", recorded.get(key), here.get(key))
    elif isinstance(recorded, list) and isinstance(here, list) and len(recorded) == len(here):
        for index, pair in enumerate(zip(recorded, here, strict=True)):
            yield from _differences(f"{where}[{index}]", *pair)
    elif canonical(recorded) != canonical(here):
        then, now = (canonical(value).decode()[:200] for value in (recorded, here))
        yield f"{where}: recorded {then}, here {now}"


def _lone_values(ours: Document, theirs: Document) -> list[str]:
    return sorted(str(value) for key, value in ours.items() if key not in theirs)
