"""Typed views of documents. Ids hash the raw JSON, so keys that a view omits are never lost."""

import datetime
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field

from traaviis.objects import ids
from traaviis.objects.canonical import Document, require_modest
from traaviis.objects.refusal import Malformed, UsageFault
from traaviis.objects.store import Objects

REPOSITORY = "residency.repository.v1"
WORLD = "trvm.world.v1"
# The signal whose value is the sum of the steps' rewards.
PROCESS = "process"
# The note that names the notes of an agent that could not be kept.
NOTES_LEFT_OUT = "agent/(left out)"

_CORRECT_IT = "correct it, or get a good copy"

BlobId = Annotated[str, Meta(pattern=r"\Asha256:[0-9a-f]{64}\Z")]
SnapshotId = Annotated[str, Meta(pattern=r"\Asnap-[0-9a-f]{64}\Z")]
RewardId = Annotated[str, Meta(pattern=r"\Arew-[0-9a-f]{64}\Z")]
TaskId = Annotated[str, Meta(pattern=r"\Atask-[0-9a-f]{64}\Z")]
TraceId = Annotated[str, Meta(pattern=r"\A(trace|film)-[0-9a-f]{64}\Z")]
OutputId = Annotated[str, Meta(pattern=r"\A(finding|patch)-[0-9a-f]{64}\Z")]
EpisodeId = Annotated[str, Meta(pattern=r"\Aepisode-[0-9a-f]{64}\Z")]
EnvId = Annotated[str, Meta(pattern=r"\Aenv-[0-9a-f]{64}\Z")]
BundleId = Annotated[str, Meta(pattern=r"\Abundle-[0-9a-f]{64}\Z")]

SignalName = Annotated[str, Meta(pattern=r"\A[a-z][a-z0-9_]{0,63}\Z")]
Weight = Annotated[float, Meta(ge=-1e9, le=1e9)]
Seconds = Annotated[float, Meta(gt=0, le=30 * 86400)]
Argument = Annotated[str, Meta(pattern=r"\A[^\x00]*\Z")]
Variables = dict[Annotated[str, Meta(pattern=r"\A[^=\x00]+\Z")], Argument]
# A line for the shell, or a program and its arguments.
Step = Argument | Annotated[list[Argument], Meta(min_length=1)]
State = Literal["pass", "fail", "not_applicable", "error"]
Status = Literal["ok", "invalid", "error"]


class Signal(Struct):
    """One part of a reward."""

    weight: Weight
    verifier: str | None = None


class Condition(Struct, forbid_unknown_fields=True):
    signal: SignalName
    state: State


class Cap(Struct, forbid_unknown_fields=True):
    """A ceiling on the reward while a signal is in some state."""

    when: Condition
    reward_max: Weight


class Transition(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """What a step earns for an event in its film."""

    event: str
    reward: Weight = 0.0
    # Split equally among all the times that the event can happen in the world.
    share: Weight = 0.0


class Reward(Struct):
    signals: dict[SignalName, Signal]
    caps: list[Cap] = []
    aggregation: Literal["terminal", "process"] = "terminal"
    transitions: list[Transition] = []


class TreeReference(Struct):
    snapshot_id: SnapshotId


class Instructions(Struct):
    objective: Argument = ""


class VerifierPlan(Struct):
    required: list[SignalName] = []
    not_applicable: list[SignalName] = []


class RunPolicy(Struct):
    """The limits and variables of a task's agent."""

    policy_version: str = "traaviis.agent-run-policy.v1"
    timeout_seconds: Seconds | None = None
    max_output_bytes: Annotated[int, Meta(ge=0, le=64 << 20)] = 4 << 20
    environment: Variables = {}
    writable_paths: list[str] = field(default_factory=lambda: ["."])
    result_path: str = "result.json"
    patch_path: str = "candidate.patch"


class WorldSpec(Struct):
    # The world's text in the engine's own spelling, so that layout moves no id.
    source: str
    # What the last observation must hold.
    goal: Document
    max_epochs: Annotated[int, Meta(ge=1, le=100_000)]
    numeric_faults: list[str] = []


class Grader(Struct):
    """A script among the hidden files that scores the workspace by writing a reward file."""

    script: Annotated[str, Meta(pattern=r"\A[^\x00]+\Z")]
    workdir: Annotated[str, Meta(pattern=r"\A(/\w[\w.-]*)+\Z")] = "/workspace"
    timeout: Seconds = 600
    environment: Variables = {}


class TaskSpec(Struct):
    substrate_profile: str
    subject: Document
    reward_id: RewardId
    instructions: Instructions = field(default_factory=Instructions)
    verifier_plan: VerifierPlan = field(default_factory=VerifierPlan)
    agent_run_policy: RunPolicy = field(default_factory=RunPolicy)
    # Left raw: a malformed plan is the `tests` verifier's error, not a refusal.
    test_plan: Any = None
    identity_policy: Any = None
    hidden: TreeReference | None = None
    protected: list[str] = []
    must_cite: list[str] = []
    lock: BlobId | None = None
    # Such as `3.14`. A task that names none runs on the Python that runs us.
    python: str | None = None
    setup: list[Step] = []
    grader: Grader | None = None
    world: WorldSpec | None = None


class FileEntry(Struct, frozen=True):
    """What stands at a path. A link's blob holds its target."""

    mode: Literal["0644", "0755", "120000"]
    blob: BlobId


class LockedPackage(Struct, omit_defaults=True):
    name: Annotated[str, Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9._-]*\Z")]
    version: Annotated[str, Meta(pattern=r"\A[0-9][A-Za-z0-9.!+_-]*\Z")]
    hashes: Annotated[list[BlobId], Meta(min_length=1)]
    marker: str | None = None
    # In locks of 0.1.0: what building it needs, for a package that has no wheel.
    build: list[LockedPackage] | None = None

    @property
    def pin(self) -> str:
        return f"{self.name}=={self.version}"


class CondaPackage(Struct):
    # Its place in the channel, such as `linux-64/python-3.9.20-h13acc7a_1_cpython.conda`.
    file: Annotated[str, Meta(pattern=r"\A[\w-]+/\w[\w.+-]*-[\w.+!]+-[\w.+]+\.(conda|tar\.bz2)\Z")]
    hash: BlobId


class Lock(Struct, omit_defaults=True):
    """The exact packages of a toolchain. With no conda package, its Python is the host's."""

    lock_version: str
    packages: list[LockedPackage]
    conda: list[CondaPackage] = []
    # What building a package needs is taken as it was on this day.
    as_of: datetime.date | None = None


class Patch(Struct):
    """A change: as files, or as the diff that was handed in."""

    changes: dict[str, FileEntry | None] | None = None
    diff_blob: BlobId | None = None
    diff: str | None = None


class Event(Struct):
    """One command of a trace."""

    command: list[str] = []
    exit_code: int | None = None
    stdout_digest: BlobId | None = None
    stderr_digest: BlobId | None = None
    policy_violations_digest: BlobId | None = None

    @property
    def written(self) -> str | None:
        """Return the blob that a served `write_file` wrote."""
        match self.command:
            case ["write_file", _, blob] if ids.is_id(blob) and ids.kind_of(blob) == ids.BLOB:
                return blob
        return None


class Trace(Struct):
    events: list[Event]


class EvidenceReference(Struct):
    digest: BlobId


class VerifierVersion(Struct):
    implementation: str | None = None


class Receipt(Struct):
    """An episode's inputs, verdicts and reward. Its hash is the episode's id."""

    substrate_profile: str
    task_id: TaskId
    reward_id: RewardId
    subject: Document
    trace_id: TraceId | None
    outputs: dict[str, OutputId | None]
    verification: dict[SignalName, State]
    verification_evidence: dict[SignalName, EvidenceReference]
    verifier_versions: dict[SignalName, VerifierVersion]
    reward: float | None
    status: Status
    validity: str
    execution_facts: Document | None


class TaskMember(Struct):
    path: str
    task_id: TaskId


class RewardMember(Struct):
    path: str
    reward_id: RewardId


class Manifest(Struct):
    """An environment's tasks and splits."""

    substrate_profile: str
    subject: Document
    tasks: list[TaskMember]
    rewards: list[RewardMember]
    splits: dict[str, list[TaskId]] = {}


class Member(Struct, forbid_unknown_fields=True):
    """One file of a package."""

    path: str
    sha256: Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
    mode: Literal["0644", "0755"]

    @property
    def blob(self) -> str:
        return f"sha256:{self.sha256}"


class Bundle(Struct, forbid_unknown_fields=True):
    """The list of every file of a package."""

    bundle_version: Literal["traaviis.bundle.v1"]
    env_id: EnvId
    members: list[Member]
    bundle_id: str | None = None


def load[View](objects: Objects, oid: str, view: type[View]) -> View:
    """Read a stored document as a typed view."""
    try:
        require_modest(data := objects.read(oid))
        return msgspec.json.decode(data, type=view)
    except (ValueError, RecursionError) as cause:
        raise Malformed("DOCUMENT_MALFORMED", f"{oid}: {cause}", _CORRECT_IT) from cause


def first_event(objects: Objects, receipt: Receipt) -> Event:
    """Return the agent's run in an episode's trace. A film has none, and gives an empty one."""
    is_trace = receipt.trace_id and receipt.trace_id.startswith("trace-")
    events = load(objects, str(receipt.trace_id), Trace).events if is_trace else []
    return events[0] if events else Event()


def convert[View](
    document: object, view: type[View], source: object, code: str | None = None
) -> View:
    """Check parsed JSON against a typed view. A `code` marks it as something that a user wrote."""
    try:
        return msgspec.convert(document, view)
    except msgspec.ValidationError as cause:
        fault = UsageFault if code else Malformed
        raise fault(code or "DOCUMENT_MALFORMED", f"{source}: {cause}", _CORRECT_IT) from cause
