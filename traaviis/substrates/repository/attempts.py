"""Running an agent on a repository task, and recording what it did as an attempt."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace

from msgspec import structs, to_builtins

from traaviis.agents.agent import AdmittedAgent
from traaviis.agents.launching import launch_agent
from traaviis.agents.secrets import Secrets
from traaviis.kernel.protocol import Attempt, disturbance
from traaviis.objects import files, ids
from traaviis.objects.canonical import Document, canonical, parse
from traaviis.objects.refusal import Refusal
from traaviis.objects.store import Transaction
from traaviis.objects.trees import Changes
from traaviis.sandbox.launch import Launch
from traaviis.sandbox.workspace import Touched, Workspace
from traaviis.substrates.repository import changes, traces
from traaviis.substrates.repository.prepared import EMPTY_BLOB, MAX_RESULT_BYTES, PreparedTask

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


def agent_setting(prepared: PreparedTask, workspace: Workspace) -> Launch:
    """Return the place in which an agent's commands run."""
    spec, toolchain = prepared.task.spec, prepared.toolchain
    environment = prepared.preferring_the_workspace(spec.agent_run_policy.environment)
    environment["PATH"] = toolchain.path
    setting = Launch([], 0, environment, workspace, mounts=toolchain.mounts)
    if spec.grader:
        return replace(setting, workdir=spec.grader.workdir, folders=_HARBOR_FOLDERS)
    return setting


def agent_workspace(
    prepared: PreparedTask, *, is_paid: bool = False
) -> AbstractContextManager[Workspace]:
    """Only in a copy can the subject's folders be renamed. Beside a model, one costs nothing."""
    is_cheap = is_paid or len(prepared.tree.files) <= _SMALL_TREE
    return prepared.workspace(as_copy=is_cheap and prepared.has_folders)


def run_agent(
    prepared: PreparedTask,
    agent: AdmittedAgent,
    transaction: Transaction,
    on_ready: Callable[[], None],
) -> Attempt:
    sandbox, given = prepared.sandbox, agent.agent
    with agent_workspace(prepared, is_paid=bool(given.network or given.allow_hosts)) as workspace:
        setting = replace(agent_setting(prepared, workspace), on_ready=on_ready)
        run = launch_agent(sandbox, agent, prepared.task.spec, prepared.tree, setting, transaction)
        event = {
            "command": run.command,
            "cwd": ".",
            "environment_keys": run.environment_keys,
            "exit_code": run.facts["agent_process"]["exit_code"],
            "stdout_digest": transaction.put(run.stdout),
            "stderr_digest": transaction.put(run.stderr),
        }
        attempt = read_attempt(prepared, workspace, [event], transaction, agent.secrets)
    facts = run.facts | attempt.execution_facts | disturbance(run.disturbed)
    return structs.replace(attempt, execution_facts=facts, notes=run.notes)


def read_attempt(
    prepared: PreparedTask,
    workspace: Workspace,
    events: list[Document],
    transaction: Transaction,
    secrets: Secrets,
    handed_in: Mapping[str, bytes] | None = None,
) -> Attempt:
    """Read what is left in a workspace. `handed_in` stands in for output files, by their paths."""
    secrets, surveyed = prepared.unknown(secrets), prepared.filter.survey(workspace)
    outputs = _read_outputs(prepared, workspace, surveyed[0], secrets, handed_in or {})
    found = prepared.read_change(workspace, surveyed, transaction, secrets)
    return _attempt(prepared, found, outputs, events, transaction, secrets)


def attempt_of_diff(prepared: PreparedTask, diff: bytes, transaction: Transaction) -> Attempt:
    """Return the attempt of handing in a diff, with no agent."""
    silence = dict.fromkeys(("stdout_digest", "stderr_digest"), transaction.put(b""))
    event = {"command": ["grade"], "cwd": ".", "exit_code": None, **silence}
    outputs = _Outputs({prepared.patch_path: diff} if diff.strip() else {})
    attempt = _attempt(prepared, changes.FilteredChange(), outputs, [event], transaction, Secrets())
    attempt.execution_facts = {
        "execution_facts_version": "residency.execution-facts.v1",
        "runner": {"profile": "traaviis.predictions.v1"},
    }
    return attempt


def _attempt(
    prepared: PreparedTask,
    found: changes.FilteredChange,
    outputs: _Outputs,
    events: list[Document],
    transaction: Transaction,
    secrets: Secrets,
) -> Attempt:
    policed = [
        *found.changes,
        *found.unkept,
        *(outputs.content if prepared.polices_outputs else ()),
    ]
    violations = sorted({path for path in policed if not prepared.is_writable(path)})
    patch, finding = (
        _patch(prepared, found, outputs, transaction),
        _finding(prepared, outputs, secrets),
    )
    is_diff = patch is not None and "diff_blob" in patch
    blobs = {path: ids.object_id(data) for path, data in outputs.content.items()}
    if prepared.patch_path in blobs and not is_diff:
        blobs[prepared.patch_path] = EMPTY_BLOB
    last = {
        **events[-1],
        **traces.file_digests(prepared.tree, {} if is_diff else found.changes, blobs),
        "result_file_digest": blobs.get(prepared.result_path, EMPTY_BLOB),
        "policy_violations_digest": transaction.put_json(violations),
    }
    more = len(found.left_out) - _MAX_LISTED
    left_out = [*found.left_out[:_MAX_LISTED], *([f"and {more} more"] if more > 0 else [])]
    irregular = {"output_faults": outputs.faults, LEFT_OUT: left_out}
    facts = {name: value for name, value in irregular.items() if value}
    version = traces.OF_A_DIFF if is_diff else traces.OF_EDITS
    trace = {"trace_version": version, "events": [*events[:-1], last]}
    return Attempt(
        task_id=prepared.task.id,
        trace_id=transaction.put_document("trace", trace),
        outputs={
            "finding_id": transaction.put_document("finding", finding),
            "patch_id": transaction.put_document("patch", patch) if patch else None,
        },
        execution_facts=facts,
    )


def patch_document(change: Changes | None = None, diff_blob: str | None = None) -> Document:
    content = {"diff_blob": diff_blob} if diff_blob else {"changes": to_builtins(change)}
    return {"patch_version": "residency.patch.v2", **content}


def _read_outputs(
    prepared: PreparedTask,
    workspace: Workspace,
    touched: Touched,
    secrets: Secrets,
    handed_in: Mapping[str, bytes],
) -> _Outputs:
    outputs = _Outputs(dict(handed_in))
    for name, path, limit in (
        ("patch", prepared.patch_path, MAX_DIFF_BYTES),
        ("result", prepared.result_path, MAX_RESULT_BYTES),
    ):
        if path in handed_in:
            continue
        if path in prepared.tree and path not in touched.written:
            continue  # It is the subject's own file, and no answer.
        try:
            outputs.content[path] = secrets.scrub(files.read_regular(workspace.root, path, limit))
        except ValueError as fault:
            outputs.faults[name] = f"{path} {fault}"
        except FileNotFoundError, NotADirectoryError:
            pass
    return outputs


def _patch(
    prepared: PreparedTask,
    found: changes.FilteredChange,
    outputs: _Outputs,
    transaction: Transaction,
) -> Document | None:
    diff = outputs.content.get(prepared.patch_path, b"")
    if diff.removeprefix(b"\xef\xbb\xbf").strip():
        return patch_document(diff_blob=transaction.put(diff))
    if found.too_large:
        outputs.faults["patch"] = (
            f"the change is over {changes.MAX_FILES} files or {changes.MAX_BYTES} bytes"
        )
    return (
        patch_document(found.changes) if found.changes and "patch" not in outputs.faults else None
    )


def _finding(prepared: PreparedTask, outputs: _Outputs, secrets: Secrets) -> Document:
    given = None
    if prepared.result_path in outputs.content:
        try:
            result = parse(outputs.content[prepared.result_path].decode("utf-8-sig").encode(), "")
            # Escapes in the file may have hidden a secret from the first pass.
            given = parse(secrets.scrub(canonical(result)), "").get("finding")
        except UnicodeError, Refusal:
            outputs.faults["result"] = f"{prepared.result_path} is not a plain JSON object in UTF-8"
    given = given if isinstance(given, dict) else {}
    citations = given.get("citations")
    claim = {
        "statement": given.get("summary", ""),
        "citations": citations if isinstance(citations, list) else [],
    }
    return {"finding_version": "residency.finding.v1", "claims": [claim]}
