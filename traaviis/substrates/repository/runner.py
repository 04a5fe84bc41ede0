"""Running an agent on a repository task, and recording what it did as an attempt."""

import os
import stat
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import to_builtins

from traaviis.kernel.protocol import Attempt, Notes
from traaviis.objects import files, ids, paths, trees
from traaviis.objects.canonical import Document, canonical, parse
from traaviis.objects.refusal import Refusal
from traaviis.objects.store import Batch
from traaviis.objects.trees import Changes, Snapshot
from traaviis.sandbox.launch import Launch, Mount
from traaviis.sandbox.workspace import Touched, Workspace, walk_left_behind
from traaviis.substrates.agents import AdmittedAgent
from traaviis.substrates.repository import changes
from traaviis.substrates.repository.fixture import Fixture
from traaviis.substrates.secrets import Secrets
from traaviis.substrates.usage import usage_of

DEFAULT_TIMEOUT = 1800
MAX_DIFF_BYTES = 64 << 20
MAX_RESULT_BYTES = 1 << 20
MAX_NOTES = 256
MAX_NOTES_BYTES = 64 << 20

_EXCHANGE = "/trvs"
_MAX_LISTED = 20


@dataclass
class _Outputs:
    """The two files that an agent may hand in."""

    content: dict[str, bytes] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)


def run_agent(
    fixture: Fixture, agent: AdmittedAgent, batch: Batch, on_ready: Callable[[], None]
) -> Attempt:
    spec, sandbox, secrets = fixture.task.spec, fixture.sandbox, agent.secrets
    policy, objective, toolchain = (
        spec.agent_run_policy,
        spec.instructions.objective,
        fixture.toolchain,
    )
    invocation = agent.invocation(objective, fixture.tree, "PYTHONPATH" in policy.environment)
    transcript_bytes = MAX_NOTES_BYTES if agent.agent.transcript else 0
    environment = {
        **policy.environment,
        "PATH": toolchain.path,
        **agent.agent.env,
        **agent.secret_values,
        "TRVS_TASK": f"{_EXCHANGE}/task.json",
        "TRVS_NOTES": f"{_EXCHANGE}/notes",
    }
    with sandbox.workspace(fixture.checkout) as workspace, sandbox.folder() as exchange:
        os.mkdir(f"{exchange}/notes")
        trees.write_file(f"{exchange}/task.json", [canonical({"objective": objective})], "0644")
        shared = Mount(str(exchange), _EXCHANGE, writable=True)
        outcome = sandbox.run(
            Launch(
                invocation.argv,
                policy.timeout_seconds or DEFAULT_TIMEOUT,
                environment,
                workspace,
                mounts=[*toolchain.mounts, *invocation.mounts, shared],
                max_output=max(policy.max_output_bytes, transcript_bytes) + secrets.longest,
                network=agent.agent.network,
                allowed_hosts=agent.agent.allow_hosts,
                on_ready=on_ready,
            )
        )
        touched = changes.survey(workspace, fixture.tree, fixture.ignore_rules)
        output_paths = (fixture.patch_path, fixture.result_path)
        found = changes.read_change(
            workspace, touched, fixture.tree, fixture.ignore_rules, batch, secrets, output_paths
        )
        outputs = _read_outputs(fixture, workspace, touched, secrets)
        kept_notes = _read_notes(exchange, secrets)

    limit = policy.max_output_bytes
    if agent.agent.transcript:
        kept_notes[agent.agent.transcript] = secrets.scrub_head(outcome.stdout, transcript_bytes)
    stdout, stderr = (secrets.scrub_head(each, limit) for each in (outcome.stdout, outcome.stderr))
    policed = [
        *found.changes,
        *found.left_out,
        *(outputs.content if fixture.polices_outputs else ()),
    ]
    violations = sorted({path for path in policed if not fixture.is_writable(path)})
    event = {
        "command": invocation.recorded,
        "cwd": ".",
        "environment_keys": sorted(environment),
        "exit_code": outcome.exit_code,
        "stdout_digest": batch.put(stdout),
        "stderr_digest": batch.put(stderr),
        **_file_digests(fixture.tree, found.changes, outputs.content),
        "result_file_digest": ids.object_id(outputs.content.get(fixture.result_path, b"")),
        "policy_violations_digest": batch.put_json(violations),
    }
    patch, finding = _patch(fixture, found, outputs, batch), _finding(fixture, outputs, secrets)
    irregular = {"output_faults": outputs.faults, "files_left_out": found.left_out[:_MAX_LISTED]}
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
        **{name: value for name, value in irregular.items() if value},
    }
    trace = {"trace_version": "residency.trace.v1", "events": [event]}
    return Attempt(
        task_id=fixture.task.id,
        trace_id=batch.put_document("trace", trace),
        outputs={
            "finding_id": batch.put_document("finding", finding),
            "patch_id": batch.put_document("patch", patch) if patch else None,
        },
        execution_facts=facts,
        notes=Notes(
            {f"agent/{name}": batch.put(data) for name, data in kept_notes.items()},
            {"agent": round(outcome.seconds, 3)},
            usage_of(kept_notes, kept_notes.get(agent.agent.transcript or "", stdout)),
        ),
    )


def patch_document(change: Changes | None = None, diff_blob: str | None = None) -> Document:
    content = {"diff_blob": diff_blob} if diff_blob else {"changes": to_builtins(change)}
    return {"patch_version": "residency.patch.v2", **content}


def _read_outputs(
    fixture: Fixture, workspace: Workspace, touched: Touched, secrets: Secrets
) -> _Outputs:
    outputs = _Outputs()
    for name, path, limit in (
        ("patch", fixture.patch_path, MAX_DIFF_BYTES),
        ("result", fixture.result_path, MAX_RESULT_BYTES),
    ):
        if path in fixture.tree and path not in touched.written:
            continue  # It is the subject's own file, and no answer.
        try:
            outputs.content[path] = secrets.scrub(files.read_regular(workspace.root, path, limit))
        except ValueError as fault:
            outputs.faults[name] = f"{path} {fault}"
        except (FileNotFoundError, NotADirectoryError):
            pass
    return outputs


def _patch(
    fixture: Fixture, found: changes.Found, outputs: _Outputs, batch: Batch
) -> Document | None:
    diff = outputs.content.get(fixture.patch_path, b"")
    if diff.removeprefix(b"\xef\xbb\xbf").strip():
        return patch_document(diff_blob=batch.put(diff))
    if found.too_large:
        outputs.faults["patch"] = (
            f"the change is over {changes.MAX_FILES} files or {changes.MAX_BYTES} bytes"
        )
    return (
        patch_document(found.changes) if found.changes and "patch" not in outputs.faults else None
    )


def _finding(fixture: Fixture, outputs: _Outputs, secrets: Secrets) -> Document:
    given = None
    if fixture.result_path in outputs.content:
        try:
            result = parse(outputs.content[fixture.result_path].decode("utf-8-sig").encode(), "")
            # Escapes in the file may have hidden a secret from the first pass.
            given = parse(secrets.scrub(canonical(result)), "").get("finding")
        except (UnicodeError, Refusal):
            outputs.faults["result"] = f"{fixture.result_path} is not a plain JSON object in UTF-8"
    given = given if isinstance(given, dict) else {}
    citations = given.get("citations")
    claim = {
        "statement": given.get("summary", ""),
        "citations": citations if isinstance(citations, list) else [],
    }
    return {"finding_version": "residency.finding.v1", "claims": [claim]}


def _file_digests(tree: Snapshot, change: Changes, outputs: dict[str, bytes]) -> Document:
    created = {path: ids.object_id(data) for path, data in outputs.items() if path not in tree}
    modified, deleted, modes = {}, {}, {}
    for path, new in change.items():
        old = tree.entry(path)
        if new and old is None:
            created[path] = new.blob
        elif old and new is None:
            deleted[path] = old.blob
        elif old and new:
            if old.blob != new.blob:
                modified[path] = new.blob
            if old.mode != new.mode:
                modes[path] = new.mode
    return {
        "files_created_digest": ids.fingerprint(created),
        "files_modified_digest": ids.fingerprint(modified),
        "files_deleted_digest": ids.fingerprint(deleted),
        "file_modes_changed_digest": ids.fingerprint(modes),
    }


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
