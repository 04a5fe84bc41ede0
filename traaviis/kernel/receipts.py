"""Judging an attempt and sealing the receipt. Scoring and replay both come through here."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from msgspec import structs

from traaviis.kernel.protocol import UNSCORED, Attempt, Notes, Substrate, Task, Verdict, Verifier
from traaviis.kernel.registry import WORLD_SIGNALS
from traaviis.kernel.reward import score
from traaviis.objects import ids
from traaviis.objects.canonical import Document
from traaviis.objects.documents import Receipt, load
from traaviis.objects.store import Objects, Transaction

_EVIDENCE = "traaviis.verifier-evidence.v1"
_UNWIRED = Verdict("not_applicable")


@dataclass(frozen=True)
class Episode:
    """A receipt, with the evidence behind it and the notes beside it."""

    receipt: Document
    verdicts: Mapping[str, Verdict]
    notes: Notes

    @property
    def id(self) -> str:
        return str(self.receipt["episode_id"])

    @property
    def problem(self) -> str | None:
        """Say why there is no score, if there is none."""
        if self.receipt["reward"] is not None:
            return None
        if cause := (self.receipt["execution_facts"] or {}).get(UNSCORED):
            return str(cause)
        return "; ".join(
            f"{name}: {verdict.detail.get('reason', 'this required verifier is not available')}"
            for name, verdict in self.verdicts.items()
            if verdict.state == "error" or self.receipt["status"] == "invalid"
        )


def read_episode(objects: Objects, episode_id: str, notes: Notes) -> Episode:
    verdicts = {
        name: Verdict(evidence["state"], evidence["detail"])
        for name, each in load(objects, episode_id, Receipt).verification_evidence.items()
        if (evidence := objects.document(each.digest))
    }
    return Episode(objects.document_with_id(episode_id), verdicts, notes)


def obstacles(task: Task, wired: Mapping[str, Verifier]) -> dict[str, Verdict]:
    """Return the verdicts that keep an agent from being started; none if it may be."""
    required = task.spec.verifier_plan.required
    if unwired := {name: _UNWIRED for name in sorted(required) if name not in wired}:
        return unwired
    checks = {name: verifier.check_task(task) for name, verifier in wired.items()}
    return {name: verdict for name, verdict in checks.items() if verdict}


def judge(
    substrate: Substrate,
    task: Task,
    wired: Mapping[str, Verifier],
    attempt: Attempt,
    transaction: Transaction,
) -> Episode:
    """Verify an attempt, and put its evidence and receipt in the transaction."""
    began = time.monotonic()
    submission = substrate.open(task, attempt, transaction)
    verdicts = {
        name: wired[name].verify(task, submission) if name in wired else _UNWIRED
        for name in task.signals
    }
    run = _run_of(substrate, attempt, submission.derived_facts)
    seconds = {**attempt.notes.seconds, "verify": round(time.monotonic() - began, 3)}
    notes = structs.replace(attempt.notes, files=dict(attempt.notes.files), seconds=seconds)
    return _seal(
        substrate, task, wired, verdicts, run, bool(submission.violations), notes, transaction
    )


def judge_unscored(
    substrate: Substrate,
    task: Task,
    wired: Mapping[str, Verifier],
    attempt: Attempt,
    cause: str,
    transaction: Transaction,
) -> Episode:
    """Keep an attempt that no fault of its own has left without a score, to be scored later."""
    verdicts = {name: Verdict("error", {"reason": cause}) for name in task.signals if name in wired}
    run = _run_of(substrate, attempt, {UNSCORED: cause})
    return _seal(substrate, task, wired, verdicts, run, False, attempt.notes, transaction)


def judge_unstarted(
    substrate: Substrate,
    task: Task,
    wired: Mapping[str, Verifier],
    blocking: Mapping[str, Verdict],
    transaction: Transaction,
) -> Episode:
    """Seal the receipt of a task for which no agent was started."""
    outputs = dict.fromkeys(substrate.output_names)
    receipt = {"trace_id": None, "outputs": outputs, "execution_facts": None}
    return _seal(substrate, task, wired, blocking, receipt, False, Notes(), transaction)


def _run_of(substrate: Substrate, attempt: Attempt, derived: Document) -> Document:
    stale = (UNSCORED, *substrate.derived_fact_names)
    facts = {name: fact for name, fact in attempt.execution_facts.items() if name not in stale}
    return {
        "trace_id": attempt.trace_id,
        "outputs": {name: attempt.outputs.get(name) for name in substrate.output_names},
        "execution_facts": facts | derived,
    }


def _seal(
    substrate: Substrate,
    task: Task,
    wired: Mapping[str, Verifier],
    verdicts: Mapping[str, Verdict],
    run: Document,
    trespassed: bool,
    notes: Notes,
    transaction: Transaction,
) -> Episode:
    states = dict.fromkeys([*task.signals, *WORLD_SIGNALS], "not_applicable")
    states |= {name: verdict.state for name, verdict in verdicts.items()}
    values = {name: each.value for name, each in verdicts.items() if each.value is not None}
    required = task.spec.verifier_plan.required
    result = score(task.reward, states, required, trespassed=trespassed, values=values)
    started = run["trace_id"] is not None
    evidence, versions = {}, {}
    for name, verdict in verdicts.items():
        if name not in wired and (name in WORLD_SIGNALS or not started):
            continue
        document = {
            "evidence_version": _EVIDENCE,
            "signal": name,
            "state": verdict.state,
            "detail": verdict.detail,
        }
        evidence[name] = {"format": _EVIDENCE, "digest": transaction.put_json(document)}
        signal = task.reward.signals.get(name)
        versions[name] = {
            "contract": signal.verifier if signal else None,
            "implementation": wired[name].version if name in wired else None,
        }
        notes.files.update(
            {label: transaction.put(log) for label, log in verdict.logs.items() if log}
        )
    receipt = {
        "episode_version": "traaviis.episode.v1",
        "substrate_profile": substrate.profile,
        "task_id": task.id,
        "reward_id": task.spec.reward_id,
        "subject": task.spec.subject,
        "verification": states if started else {name: states[name] for name in verdicts},
        "verification_evidence": evidence,
        "verifier_versions": versions,
        "reward": result.reward,
        "status": result.status,
        "validity": result.validity,
        "replayability": substrate.replayability,
        **run,
    }
    return Episode(
        ids.with_id(transaction.put_document("episode", receipt), receipt), verdicts, notes
    )
