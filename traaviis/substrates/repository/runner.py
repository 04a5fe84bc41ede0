"""Running an agent on a repository task, and recording what it did as an attempt."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from msgspec import structs, to_builtins

from traaviis.kernel.protocol import Attempt
from traaviis.objects import files, ids
from traaviis.objects.canonical import Document, canonical, parse
from traaviis.objects.refusal import Refusal
from traaviis.objects.store import Batch
from traaviis.objects.trees import Changes, Snapshot
from traaviis.sandbox.launch import Launch
from traaviis.sandbox.workspace import Touched, Workspace
from traaviis.substrates.agents import AdmittedAgent
from traaviis.substrates.launching import launch_agent
from traaviis.substrates.repository import changes
from traaviis.substrates.repository.fixture import Fixture
from traaviis.substrates.secrets import Secrets

MAX_DIFF_BYTES = 64 << 20
MAX_RESULT_BYTES = 1 << 20

_MAX_LISTED = 20
_HARBOR_FOLDERS = ("/logs/agent", "/logs/artifacts")


@dataclass
class _Outputs:
    """The two files that an agent may hand in."""

    content: dict[str, bytes] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)


def agent_setting(fixture: Fixture, workspace: Workspace) -> Launch:
    """Return the place in which an agent's commands run."""
    spec, toolchain = fixture.task.spec, fixture.toolchain
    environment = fixture.preferring_the_workspace(spec.agent_run_policy.environment)
    environment["PATH"] = toolchain.path
    setting = Launch([], 0, environment, workspace, mounts=toolchain.mounts)
    if spec.grader:
        return replace(setting, workdir=spec.grader.workdir, folders=_HARBOR_FOLDERS)
    return setting


def run_agent(
    fixture: Fixture,
    agent: AdmittedAgent,
    batch: Batch,
    on_ready: Callable[[], None],
    as_copy: bool = False,
) -> Attempt:
    sandbox = fixture.sandbox
    with fixture.workspace(as_copy=as_copy) as workspace:
        setting = replace(agent_setting(fixture, workspace), on_ready=on_ready)
        run = launch_agent(sandbox, agent, fixture.task.spec, fixture.tree, setting, batch)
        if not as_copy and sandbox.was_tripped_by_overlay(run.stderr):
            # That was our doing, so it starts afresh. No test has run, so it has learnt nothing.
            return run_agent(fixture, agent, batch, lambda: None, as_copy=True)
        event = {
            "command": run.command,
            "cwd": ".",
            "environment_keys": run.environment_keys,
            "exit_code": run.facts["agent_process"]["exit_code"],
            "stdout_digest": batch.put(run.stdout),
            "stderr_digest": batch.put(run.stderr),
        }
        attempt = read_attempt(fixture, workspace, [event], batch, agent.secrets)
    return structs.replace(
        attempt, execution_facts=run.facts | attempt.execution_facts, notes=run.notes
    )


def read_attempt(
    fixture: Fixture,
    workspace: Workspace,
    events: list[Document],
    batch: Batch,
    secrets: Secrets,
    handed_in: Mapping[str, bytes] | None = None,
) -> Attempt:
    """Read what is left in a workspace. `handed_in` stands in for output files, by their paths."""
    touched = changes.survey(workspace, fixture.tree, fixture.ignore_rules)
    output_paths = (fixture.patch_path, fixture.result_path)
    found = changes.read_change(
        workspace, touched, fixture.tree, fixture.ignore_rules, batch, secrets, output_paths
    )
    outputs = _read_outputs(fixture, workspace, touched, secrets, handed_in or {})
    policed = [
        *found.changes,
        *found.left_out,
        *(outputs.content if fixture.polices_outputs else ()),
    ]
    violations = sorted({path for path in policed if not fixture.is_writable(path)})
    last = {
        **events[-1],
        **_file_digests(fixture.tree, found.changes, outputs.content),
        "result_file_digest": ids.object_id(outputs.content.get(fixture.result_path, b"")),
        "policy_violations_digest": batch.put_json(violations),
    }
    patch, finding = _patch(fixture, found, outputs, batch), _finding(fixture, outputs, secrets)
    irregular = {"output_faults": outputs.faults, "files_left_out": found.left_out[:_MAX_LISTED]}
    facts = {name: value for name, value in irregular.items() if value}
    trace = {"trace_version": "residency.trace.v1", "events": [*events[:-1], last]}
    return Attempt(
        task_id=fixture.task.id,
        trace_id=batch.put_document("trace", trace),
        outputs={
            "finding_id": batch.put_document("finding", finding),
            "patch_id": batch.put_document("patch", patch) if patch else None,
        },
        execution_facts=facts,
    )


def patch_document(change: Changes | None = None, diff_blob: str | None = None) -> Document:
    content = {"diff_blob": diff_blob} if diff_blob else {"changes": to_builtins(change)}
    return {"patch_version": "residency.patch.v2", **content}


def _read_outputs(
    fixture: Fixture,
    workspace: Workspace,
    touched: Touched,
    secrets: Secrets,
    handed_in: Mapping[str, bytes],
) -> _Outputs:
    outputs = _Outputs(dict(handed_in))
    for name, path, limit in (
        ("patch", fixture.patch_path, MAX_DIFF_BYTES),
        ("result", fixture.result_path, MAX_RESULT_BYTES),
    ):
        if path in handed_in:
            continue
        if path in fixture.tree and path not in touched.written:
            continue  # It is the subject's own file, and no answer.
        try:
            outputs.content[path] = secrets.scrub(files.read_regular(workspace.root, path, limit))
        except ValueError as fault:
            outputs.faults[name] = f"{path} {fault}"
        except FileNotFoundError, NotADirectoryError:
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
        except UnicodeError, Refusal:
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
