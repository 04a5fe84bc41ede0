"""The `identity` verifier: a change must not move the `sem-` id of a world file."""

from collections.abc import Sequence

from msgspec import Struct

from traaviis.engine.engines import load_engine
from traaviis.engine.protocol import Engine
from traaviis.kernel.protocol import Task, Verdict
from traaviis.objects import paths
from traaviis.objects.canonical import Document
from traaviis.objects.documents import REPOSITORY, FileEntry, convert, load
from traaviis.objects.refusal import Refusal, UsageFault
from traaviis.objects.store import Objects
from traaviis.objects.trees import LINK, Snapshot
from traaviis.substrates.repository.prepared import PreparedTasks
from traaviis.substrates.repository.submission import RepositorySubmission

_MAX_WORLD_BYTES = 16 << 20


class _Binding(Struct):
    path: str
    before_id: str


class _Policy(Struct):
    must_remain: dict[str, _Binding] = {}


def identity_policy(
    objects: Objects, snapshot_id: str, must_remain: Sequence[str], where: str
) -> Document | None:
    """Bind each world file of a subject to the id that it has now."""
    if not must_remain:
        return None
    tree, bindings = load(objects, snapshot_id, Snapshot), {}
    for path in (paths.normalize(each, where) for each in must_remain):
        try:
            before = _identify(load_engine(), objects, tree.entry(path))
        except Refusal as refusal:
            raise refusal.at(f"{where}: `must_remain`: {path}") from refusal
        bindings[path] = {"path": path, "profile": "forge.world.core.v1", "before_id": before}
    return {"must_remain": bindings}


class IdentityVerifier:
    def __init__(self, prepared_tasks: PreparedTasks, engine: Engine) -> None:
        self._prepared_tasks = prepared_tasks
        self._engine = engine
        self.version = f"traaviis.identity-impl.v1@{engine.version}"

    def applies(self, task: Task) -> bool:
        return task.spec.substrate_profile == REPOSITORY and bool(_bindings(task))

    def check_task(self, task: Task) -> Verdict | None:
        prepared = self._prepared_tasks.of(task)
        for binding in _bindings(task).values():
            if (
                self._id_or_none(prepared.store, prepared.tree.entry(binding.path))
                != binding.before_id
            ):
                reason = f"before any change, {binding.path} does not have its declared id"
                return Verdict("error", {"reason": reason})
        return None

    def verify(self, task: Task, submission: RepositorySubmission) -> Verdict:
        if submission.changes is None:
            return Verdict("fail", {"reason": f"no patched tree: {submission.unusable}"})
        found = {}
        for label, binding in _bindings(task).items():
            after: str | None = binding.before_id
            if binding.path in submission.changes:
                after = self._id_or_none(submission.transaction, submission.changes[binding.path])
            found[label] = {"path": binding.path, "before_id": binding.before_id, "after_id": after}
        moved = sorted(
            label for label, each in found.items() if each["after_id"] != each["before_id"]
        )
        if not moved:
            return Verdict("pass", {"bindings": found})
        reason = f"{found[moved[0]]['path']} is gone, is broken, or means something else"
        return Verdict("fail", {"bindings": found, "moved": moved, "reason": reason})

    def _id_or_none(self, objects: Objects, file: FileEntry | None) -> str | None:
        try:
            return _identify(self._engine, objects, file)
        except UsageFault:
            return None


def _bindings(task: Task) -> dict[str, _Binding]:
    return convert(task.spec.identity_policy or {}, _Policy, task.id).must_remain


def _identify(engine: Engine, objects: Objects, file: FileEntry | None) -> str:
    try:
        if file is None or file.mode == LINK or objects.size(file.blob) > _MAX_WORLD_BYTES:
            raise ValueError("there is no such file in the subject, or it is a link or too large")
        return engine.identify(objects.read(file.blob).decode("utf-8-sig"))
    except ValueError as cause:
        raise UsageFault("ENV_MALFORMED", str(cause), "name a WRL file in UTF-8") from cause
