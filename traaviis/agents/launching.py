"""Launching an agent on a task of any substrate, and collecting its streams and its notes."""

import dataclasses
import os
import stat
import warnings
from collections.abc import Container
from pathlib import Path

from traaviis.agents.agent import AdmittedAgent
from traaviis.agents.secrets import Secrets
from traaviis.agents.usage import usage_of
from traaviis.kernel.protocol import Notes
from traaviis.objects import paths, trees
from traaviis.objects.canonical import Document, canonical
from traaviis.objects.documents import NOTES_LEFT_OUT, TaskSpec
from traaviis.objects.store import Transaction
from traaviis.sandbox.launch import Launch, Mount
from traaviis.sandbox.sandbox import Sandbox
from traaviis.sandbox.workspace import walk_left_behind

DEFAULT_TIMEOUT = 1800
MAX_NOTES = 256
MAX_NOTES_BYTES = 64 << 20

_MAX_NAMED = 1000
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
    transaction: Transaction,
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
        kept, lost = _read_notes(exchange, secrets)
    stdout, stderr = (secrets.scrub_head(each, limit) for each in (outcome.stdout, outcome.stderr))
    if given.transcript:
        kept[given.transcript] = secrets.scrub_head(outcome.stdout, transcript_bytes)
        if outcome.stdout_truncated or len(outcome.stdout) > transcript_bytes:
            lost.insert(0, f"{given.transcript}: cut at {transcript_bytes >> 20} MiB")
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
    if setting.conversation:
        facts["agent_command"] = invocation.recorded  # A film, unlike a trace, holds no command.
    files = {f"agent/{name}": transaction.put(data) for name, data in kept.items()}
    if lost:
        more = [f"and {len(lost) - _MAX_NAMED} more"] if len(lost) > _MAX_NAMED else []
        files[NOTES_LEFT_OUT] = transaction.put("\n".join([*lost[:_MAX_NAMED], *more, ""]).encode())
        warnings.warn(f"not all notes were kept (`trvs show` lists them): {lost[0]}", stacklevel=1)
    notes = Notes(
        files,
        {"agent": round(outcome.seconds, 3)},
        usage_of(kept, kept.get(given.transcript or "", stdout)),
    )
    keys = sorted(environment)
    return AgentRun(invocation.recorded, keys, stdout, stderr, facts, notes, outcome.disturbed)


def _read_notes(exchange: Path, secrets: Secrets) -> tuple[dict[str, bytes], list[str]]:
    """Return the agent's notes, smallest first while they fit, and a line for each other."""
    found = sorted(
        (status.st_size, path.removeprefix("notes/"), stat.S_ISREG(status.st_mode))
        for path, status in walk_left_behind(exchange)
        if path.startswith("notes/") and not stat.S_ISDIR(status.st_mode)
    )
    notes: dict[str, bytes] = {}
    lost, room = [], MAX_NOTES_BYTES
    for size, path, is_regular in found:
        name = secrets.scrub(os.fsencode(path)).decode(errors="backslashreplace")
        if not (is_regular and paths.is_safe(path)):
            lost.append(f"{name}: not a regular file with a plain name")
        elif len(notes) >= MAX_NOTES:
            lost.append(f"{name}: past the limit of {MAX_NOTES} notes")
        elif size > room:
            lost.append(
                f"{name}: {size} bytes, past the limit of {MAX_NOTES_BYTES >> 20} MiB in all"
            )
        else:
            room -= size
            notes[name] = secrets.scrub((exchange / "notes" / path).read_bytes())
    return notes, lost
