"""All that a repository task needs before it can run, each part made when first asked for."""

from contextlib import AbstractContextManager
from functools import cached_property

from blake3 import blake3

from traaviis.kernel.protocol import Task
from traaviis.objects import ids, paths
from traaviis.objects.canonical import canonical
from traaviis.objects.documents import TreeReference, convert, load
from traaviis.objects.once import Once
from traaviis.objects.refusal import Refusal
from traaviis.objects.store import Store
from traaviis.objects.trees import Snapshot, require_room
from traaviis.sandbox import checkouts, toolchains
from traaviis.sandbox.sandbox import Sandbox
from traaviis.sandbox.toolchains import Toolchain
from traaviis.sandbox.workspace import Checkout, Workspace
from traaviis.substrates.repository.changes import IgnoreRules
from traaviis.substrates.repository.plan import Plan, read_plan
from traaviis.substrates.repository.protection import Protection

EMPTY_BLOB = ids.object_id(b"")


class Fixtures:
    """The fixtures of one command. Tasks share trees, checkouts and toolchains."""

    def __init__(self, store: Store, sandbox: Sandbox, jobs: int) -> None:
        self.store = store
        self.sandbox = sandbox
        keep = 2 * jobs + 2
        self._fixtures: Once[Fixture] = Once(keep)
        self._trees: Once[tuple[Snapshot, IgnoreRules]] = Once(keep)
        self._checkouts: Once[Checkout] = Once(keep)
        self._toolchains: Once[Toolchain] = Once(4 * keep)

    def of(self, task: Task) -> "Fixture":
        return self._fixtures.get(task.id, lambda: Fixture(self, task))

    def tree(self, snapshot_id: str) -> tuple[Snapshot, IgnoreRules]:
        def read() -> tuple[Snapshot, IgnoreRules]:
            tree = load(self.store, snapshot_id, Snapshot)
            return tree, IgnoreRules(self.store, tree)

        return self._trees.get(snapshot_id, read)

    def checkout(self, snapshot_id: str, tree: Snapshot, layered: bool) -> Checkout:
        cache = self.sandbox.cache
        return self._checkouts.get(
            (snapshot_id, layered),
            lambda: checkouts.checkout(cache, self.store, snapshot_id, tree, layered=layered),
            Checkout.is_present,
        )

    def toolchain(self, lock: str | None, tools: list[str]) -> Toolchain:
        return self._toolchains.get(
            (lock, *tools),
            lambda: toolchains.assemble(self.sandbox, self.store, lock, tools),
            Toolchain.is_present,
        )


class Fixture:
    def __init__(self, shared: Fixtures, task: Task) -> None:
        self._shared = shared
        self.task = task
        self.store = shared.store
        self.sandbox = shared.sandbox
        self.snapshot_id = convert(task.spec.subject, TreeReference, task.id).snapshot_id
        self.tree, self.ignore_rules = shared.tree(self.snapshot_id)
        policy = task.spec.agent_run_policy
        self.result_path = paths.normalize(policy.result_path, task.id)
        self.patch_path = paths.normalize(policy.patch_path, task.id)
        self.is_writable = paths.matcher(policy.writable_paths)
        # The first policy version checks where the output files are written, and not what a
        # submitted diff touches. Ours does the opposite.
        self.polices_outputs = policy.policy_version == "traaviis.agent-run-policy.v1"
        self.plan: Plan | None = None
        self.plan_fault: str | None = None
        if task.spec.test_plan is not None:
            try:
                self.plan = read_plan(task.spec.test_plan, "test_plan")
            except Refusal as refusal:
                self.plan_fault = refusal.cause

    def workspace(self, *, as_copy: bool = False) -> AbstractContextManager[Workspace]:
        layered = self.sandbox.overlays and not as_copy
        checkout = self._shared.checkout(self.snapshot_id, self.tree, layered)
        return self.sandbox.workspace(checkout, as_copy=as_copy)

    @property
    def toolchain(self) -> Toolchain:
        return self._shared.toolchain(self.task.spec.lock, self.plan.tools if self.plan else [])

    @cached_property
    def baseline_key(self) -> bytes:
        """Tasks that differ only in their words or their reward have the same baseline."""
        spec = self.task.spec
        inputs = [spec.subject, spec.test_plan, spec.hidden and spec.hidden.snapshot_id, spec.lock]
        return blake3(canonical([*inputs, self.toolchain.resolved, self.sandbox.facts()])).digest()

    @cached_property
    def imposed(self) -> Snapshot:
        """Return what is laid over the change: the hidden files, and each report left empty."""
        hidden = self.task.spec.hidden
        tree = load(self.store, hidden.snapshot_id, Snapshot) if hidden else Snapshot({}, {})
        for command in self.plan.commands if self.plan else ():
            if command.report and (report := command.in_tree(command.report)):
                tree.files[report], tree.file_modes[report] = EMPTY_BLOB, "0644"
        tree.check("the hidden files")
        require_room(self.store, tree.files.values())
        return tree

    @cached_property
    def protection(self) -> Protection | None:
        if self.plan is None:
            return None
        packages = self.toolchain.packages
        installed = packages.path.glob("lib/*/site-packages/*") if packages else ()
        modules = {place.name.partition(".")[0] for place in installed}
        # Careless wheels install these, and they are no reason to refuse a subject its own.
        modules -= {"test", "tests", "docs", "examples"}
        return Protection(self.tree, self.imposed, self.plan, self.task.spec.protected, modules)
