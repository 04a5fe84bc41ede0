"""A repository in a client's hands: a live workspace, where each call is an event of the trace."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace

from msgspec import structs

from traaviis.agents.launching import DEFAULT_TIMEOUT
from traaviis.agents.secrets import Secrets
from traaviis.kernel.protocol import Attempt, disturbance
from traaviis.objects.canonical import Document, canonical, parse
from traaviis.objects.refusal import Refusal, UsageFault
from traaviis.objects.store import Transaction
from traaviis.sandbox import watchdog
from traaviis.sandbox.launch import LaunchFailed
from traaviis.substrates.repository.attempts import agent_setting, agent_workspace, read_attempt
from traaviis.substrates.repository.prepared import PreparedTask
from traaviis.substrates.tools import REMOTE_RUNNER, Parameter, Reply, Tool

MAX_CALLS = 10_000

_PATH = Parameter("The file's path, relative to the workspace.")
_FINDING = (
    'What was wrong, as JSON: {"summary": "...", "citations": [{"path": "...", "start_line": 1, '
    '"end_line": 1, "quote": "those whole lines"}]}. Plain text is taken as the summary.'
)

TOOLS = {
    "bash": Tool(
        "Run a command in the workspace, with no network. Only the workspace's files last to the "
        "next call: not /tmp, variables, the current folder or background processes.",
        {"command": Parameter("The command line.")},
    ),
    "read_file": Tool("Return a file's text.", {"path": _PATH}),
    "write_file": Tool(
        "Write a whole file, and any folders above it.",
        {"path": _PATH, "content": Parameter("The file's new text.")},
    ),
    "submit": Tool(
        "End the episode, and be scored on the workspace as it stands.",
        {
            "finding": Parameter(_FINDING, required=False, is_json=True),
            "diff": Parameter("A git diff to be scored in place of the edits.", required=False),
        },
        ends_episode=True,
    ),
}

# Files are read and written inside the sandbox too, so that no link leads out of it.
_WRITE = 'mkdir -p -- "$(dirname -- "$1")" && cat > "$1"'


class ServedWorkspace:
    def __init__(self, prepared: PreparedTask, transaction: Transaction) -> None:
        self._prepared = prepared
        self._transaction = transaction
        self._events: list[Document] = []
        self._seconds_left = prepared.task.spec.agent_run_policy.timeout_seconds or DEFAULT_TIMEOUT
        self._spent = ""
        self._disturbed: str | None = None
        self._stack = contextlib.ExitStack()
        self._workspace = self._stack.enter_context(agent_workspace(prepared))

    def briefing(self) -> Reply:
        objective = self._prepared.task.spec.instructions.objective
        text = f"{objective.rstrip()}\n\nThe repository is in /workspace. Call `submit` when done."
        return Reply(text, {"objective": objective})

    def use(self, tool: str, arguments: Mapping[str, str]) -> Reply:
        if self._spent:
            raise UsageFault(
                "EPISODE_SPENT", f"this episode has used up its {self._spent}", "submit"
            )
        subject, content = arguments.get("command", arguments.get("path", "")), None
        if "\0" in subject:
            raise UsageFault("INPUT_INVALID", "a command or a path cannot hold NUL", "remove it")
        argv = ["bash", "-c", subject] if tool == "bash" else ["cat", "--", subject]
        if tool == "write_file":
            argv, content = ["sh", "-c", _WRITE, "sh", subject], arguments["content"].encode()
        prepared, policy = self._prepared, self._prepared.task.spec.agent_run_policy
        launch = replace(
            agent_setting(prepared, self._workspace),
            argv=argv,
            timeout=self._seconds_left,
            stdin=content,
            max_output=policy.max_output_bytes,
        )
        try:
            outcome = prepared.sandbox.run(launch)
        except LaunchFailed as failure:
            # Its own words may hold the host's paths, which are none of a client's business.
            cause = "the command could not be started: it is too long, or the workspace is locked"
            raise UsageFault("INPUT_INVALID", cause, "use `write_file`, or submit") from failure
        recorded = [tool, subject, *([] if content is None else [self._transaction.put(content)])]
        self._note(recorded, outcome.exit_code, outcome.stdout, outcome.stderr)
        self._disturbed = self._disturbed or outcome.disturbed
        self._charge(outcome.seconds)
        text = (outcome.stdout + outcome.stderr).decode(errors="replace")
        if outcome.stdout_truncated or outcome.stderr_truncated:
            text += "\n[output cut]"
        if outcome.exit_code is None:
            text += f"\n[{outcome.termination}]"
        elif outcome.exit_code:
            text += f"\n[exit code {outcome.exit_code}]"
        return Reply(text, {"output": text, "exit_code": outcome.exit_code})

    def attempt(self, arguments: Mapping[str, str]) -> Attempt:
        prepared, handed_in = self._prepared, {}
        if arguments.get("diff", "").strip():
            handed_in[prepared.patch_path] = arguments["diff"].encode()
        if finding := arguments.get("finding"):
            try:
                stated = parse(finding.encode(), "finding")
            except Refusal:
                stated = {"summary": finding}
            handed_in[prepared.result_path] = canonical({"finding": stated})
        self._note(["submit"], None, b"", b"")
        attempt = read_attempt(
            prepared, self._workspace, self._events, self._transaction, Secrets(), handed_in
        )
        confined = not prepared.sandbox.confinement.trusted_local
        facts = {
            "execution_facts_version": "residency.execution-facts.v1",
            "runner": {"profile": REMOTE_RUNNER, "calls_run_under": prepared.sandbox.facts()},
            "sandbox": {
                "filesystem": "isolated" if confined else "observed",
                "network": "none" if confined else "unrestricted",
            },
        }
        facts |= attempt.execution_facts | disturbance(self._disturbed)
        return structs.replace(attempt, execution_facts=facts)

    def close(self) -> None:
        self._stack.close()

    def _note(
        self, command: list[str], exit_code: int | None, stdout: bytes, stderr: bytes
    ) -> None:
        streams = {
            "stdout_digest": self._transaction.put(stdout),
            "stderr_digest": self._transaction.put(stderr),
        }
        self._events.append({"command": command, "cwd": ".", "exit_code": exit_code, **streams})

    def _charge(self, seconds: float) -> None:
        """The task's timeout and the disk limit hold for all calls together."""
        self._seconds_left -= seconds
        size, _ = watchdog.measure([str(self._workspace.root)])
        if self._seconds_left <= 0:
            self._spent = "time"
        elif len(self._events) >= MAX_CALLS:
            self._spent = "calls"
        elif size - self._workspace.spare > self._prepared.sandbox.confinement.limits.disk:
            self._spent = "disk"
