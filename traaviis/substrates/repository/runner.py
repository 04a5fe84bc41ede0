"""Running an agent on a repository task, and recording what it did as an attempt."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace

from msgspec import structs, to_builtins

from traaviis.kernel.protocol import Attempt, disturbance
from traaviis.objects import files, ids
from traaviis.objects.canonical import Document, canonical, parse
from traaviis.objects.refusal import Refusal
from traaviis.objects.store import Batch
from traaviis.objects.trees import Changes
from traaviis.sandbox.launch import Launch
from traaviis.sandbox.workspace import Touched, Workspace
from traaviis.substrates.agents import AdmittedAgent
from traaviis.substrates.launching import launch_agent
from traaviis.substrates.repository import changes, traces
from traaviis.substrates.repository.fixture import EMPTY_BLOB, MAX_RESULT_BYTES, Fixture
from traaviis.substrates.secrets import Secrets

MAX_DIFF_BYTES = 64 << 20

LEFT_OUT = "files_left_out"

_MAX_LISTED = 100
_SMALL_TREE = 200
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


def agent_workspace(
    fixture: Fixture, *, is_paid: bool = False
) -> AbstractContextManager[Workspace]:
    """Only in a copy can the subject's folders be renamed. Beside a model, one costs nothing."""
    is_cheap = is_paid or len(fixture.tree.files) <= _SMALL_TREE
    return fixture.workspace(as_copy=is_cheap and fixture.has_folders)


def run_agent(
    fixture: Fixture, agent: AdmittedAgent, batch: Batch, on_ready: Callable[[], None]
) -> Attempt:
    sandbox, given = fixture.sandbox, agent.agent
    with agent_workspace(fixture, is_paid=bool(given.network or given.allow_hosts)) as workspace:
        setting = replace(agent_setting(fixture, workspace), on_ready=on_ready)
        run = launch_agent(sandbox, agent, fixture.task.spec, fixture.tree, setting, batch)
        event = {
            "command": run.command,
            "cwd": ".",
            "environment_keys": run.environment_keys,
            "exit_code": run.facts["agent_process"]["exit_code"],
            "stdout_digest": batch.put(run.stdout),
            "stderr_digest": batch.put(run.stderr),
        }
        attempt = read_attempt(fixture, workspace, [event], batch, agent.secrets)
    facts = run.facts | attempt.execution_facts | disturbance(run.disturbed)
    return structs.replace(attempt, execution_facts=facts, notes=run.notes)


def read_attempt(
    fixture: Fixture,
    workspace: Workspace,
    events: list[Document],
    batch: Batch,
    secrets: Secrets,
    handed_in: Mapping[str, bytes] | None = None,
) -> Attempt:
    """Read what is left in a workspace. `handed_in` stands in for output files, by their paths."""
    secrets, surveyed = fixture.unknown(secrets), fixture.filter.survey(workspace)
    outputs = _read_outputs(fixture, workspace, surveyed[0], secrets, handed_in or {})
    found = fixture.read_change(workspace, surveyed, batch, secrets)
    policed = [
        *found.changes,
        *found.unkept,
        *(outputs.content if fixture.polices_outputs else ()),
    ]
    violations = sorted({path for path in policed if not fixture.is_writable(path)})
    patch, finding = _patch(fixture, found, outputs, batch), _finding(fixture, outputs, secrets)
    is_diff = patch is not None and "diff_blob" in patch
    blobs = {path: ids.object_id(data) for path, data in outputs.content.items()}
    if fixture.patch_path in blobs and not is_diff:
        blobs[fixture.patch_path] = EMPTY_BLOB
    last = {
        **events[-1],
        **traces.file_digests(fixture.tree, {} if is_diff else found.changes, blobs),
        "result_file_digest": blobs.get(fixture.result_path, EMPTY_BLOB),
        "policy_violations_digest": batch.put_json(violations),
    }
    more = len(found.left_out) - _MAX_LISTED
    left_out = [*found.left_out[:_MAX_LISTED], *([f"and {more} more"] if more > 0 else [])]
    irregular = {"output_faults": outputs.faults, LEFT_OUT: left_out}
    facts = {name: value for name, value in irregular.items() if value}
    version = traces.OF_A_DIFF if is_diff else traces.OF_EDITS
    trace = {"trace_version": version, "events": [*events[:-1], last]}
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
