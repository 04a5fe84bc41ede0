"""Launching an agent on a task of any substrate, and collecting its streams and its notes."""

import dataclasses
import os
import stat
from collections.abc import Container
from pathlib import Path

from traaviis.kernel.protocol import Notes
from traaviis.objects import paths, trees
from traaviis.objects.canonical import Document, canonical
from traaviis.objects.documents import TaskSpec
from traaviis.objects.store import Batch
from traaviis.sandbox.launch import Launch, Mount
from traaviis.sandbox.sandbox import Sandbox
from traaviis.sandbox.workspace import walk_left_behind
from traaviis.substrates.agents import AdmittedAgent
from traaviis.substrates.secrets import Secrets
from traaviis.substrates.usage import usage_of

DEFAULT_TIMEOUT = 1800
MAX_NOTES = 256
MAX_NOTES_BYTES = 64 << 20

_EXCHANGE = "/trvs"


@dataclasses.dataclass(frozen=True)
class AgentRun:
    """All of it is scrubbed of secrets."""

    command: list[str]
    environment_keys: list[str]
    stdout: bytes
    stderr: bytes
    facts: Document
    notes: Notes
    disturbed: str | None


def launch_agent(
    sandbox: Sandbox,
    agent: AdmittedAgent,
    spec: TaskSpec,
    subject: Container[str],
    setting: Launch,
    batch: Batch,
) -> AgentRun:
    """`setting` is the substrate's part of the launch: its PATH, mounts and workspace."""
    policy, objective = spec.agent_run_policy, spec.instructions.objective
    given, secrets, limit = agent.agent, agent.secrets, policy.max_output_bytes
    invocation = agent.invocation(objective, subject, "PYTHONPATH" in setting.environment)
    transcript_bytes = MAX_NOTES_BYTES if given.transcript else 0
    environment = {
        **policy.environment,
        **setting.environment,
        **given.env,
        **agent.secret_values,
        "TRVS_TASK": f"{_EXCHANGE}/task.json",
        "TRVS_NOTES": f"{_EXCHANGE}/notes",
    }
    with sandbox.folder() as exchange:
        os.mkdir(f"{exchange}/notes")
        trees.write_file(f"{exchange}/task.json", [canonical({"objective": objective})], "0644")
        shared = Mount(str(exchange), _EXCHANGE, writable=True)
        outcome = sandbox.run(
            dataclasses.replace(
                setting,
                argv=invocation.argv,
                timeout=policy.timeout_seconds or DEFAULT_TIMEOUT,
                environment=environment,
                mounts=[*setting.mounts, *invocation.mounts, shared],
                max_output=max(limit, transcript_bytes) + secrets.longest,
                network=given.network,
                allowed_hosts=given.allow_hosts,
            )
        )
        kept = _read_notes(exchange, secrets)
    stdout, stderr = (secrets.scrub_head(each, limit) for each in (outcome.stdout, outcome.stderr))
    if given.transcript:
        kept[given.transcript] = secrets.scrub_head(outcome.stdout, transcript_bytes)
    facts = {
        "execution_facts_version": "residency.execution-facts.v1",
        "runner": sandbox.facts(),
        "sandbox": agent.facts(),
        "agent_process": {
            "termination": outcome.termination,
            "exit_code": outcome.exit_code,
            "stdout_truncated": outcome.stdout_truncated or len(outcome.stdout) > limit,
            "stderr_truncated": outcome.stderr_truncated or len(outcome.stderr) > limit,
        },
    }
    notes = Notes(
        {f"agent/{name}": batch.put(data) for name, data in kept.items()},
        {"agent": round(outcome.seconds, 3)},
        usage_of(kept, kept.get(given.transcript or "", stdout)),
    )
    keys = sorted(environment)
    return AgentRun(invocation.recorded, keys, stdout, stderr, facts, notes, outcome.disturbed)


def _read_notes(exchange: Path, secrets: Secrets) -> dict[str, bytes]:
    """Return the regular files that the agent left in its notes, smallest first while they fit."""
    sizes = {
        path: status.st_size
        for path, status in walk_left_behind(exchange)
        if path.startswith("notes/") and stat.S_ISREG(status.st_mode) and paths.is_safe(path)
    }
    notes, room = {}, MAX_NOTES_BYTES
    for path in sorted(sizes, key=lambda path: (sizes[path], path))[:MAX_NOTES]:
        room -= sizes[path]
        if room >= 0:
            name = secrets.scrub_text(os.path.relpath(path, "notes"))
            notes[name] = secrets.scrub((exchange / path).read_bytes())
    return notes
