"""All that a repository task needs before it can run, each part made when first asked for."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from functools import cached_property, partial
from itertools import chain

from blake3 import blake3
from msgspec import to_builtins

from traaviis.kernel.protocol import Task
from traaviis.objects import ids, paths
from traaviis.objects.canonical import canonical
from traaviis.objects.documents import TreeReference, convert, load
from traaviis.objects.once import Once
from traaviis.objects.refusal import Refusal
from traaviis.objects.store import Batch, Objects, Store
from traaviis.objects.trees import Changes, Snapshot, require_room
from traaviis.sandbox import checkouts, toolchains
from traaviis.sandbox.launch import WORKSPACE
from traaviis.sandbox.sandbox import Sandbox
from traaviis.sandbox.toolchains import Toolchain
from traaviis.sandbox.workspace import Checkout, Workspace
from traaviis.substrates.repository import changes, setup
from traaviis.substrates.repository.builder import Builder
from traaviis.substrates.repository.changes import IgnoreRules
from traaviis.substrates.repository.plan import Plan, read_plan
from traaviis.substrates.repository.protection import Protection
from traaviis.substrates.secrets import Secrets

EMPTY_BLOB = ids.object_id(b"")

# Careless wheels install these, and they are no reason to refuse a subject its own.
_NOBODYS_MODULES = frozenset({"test", "tests", "docs", "examples"})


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

    def of(self, task: Task) -> Fixture:
        return self._fixtures.get((task.id, task.spec.python), lambda: Fixture(self, task))

    def tree(self, snapshot_id: str) -> tuple[Snapshot, IgnoreRules]:
        def read() -> tuple[Snapshot, IgnoreRules]:
            tree = load(self.store, snapshot_id, Snapshot)
            return tree, IgnoreRules(self.store, tree)

        return self._trees.get(snapshot_id, read)

    def checkout(self, objects: Objects, snapshot_id: str, tree: Snapshot) -> Checkout:
        cache = self.sandbox.cache
        return self._checkouts.get(
            snapshot_id,
            lambda: checkouts.checkout(cache, objects, snapshot_id, tree),
            Checkout.is_present,
        )

    def toolchain(self, lock: str | None, tools: list[str], python: str | None) -> Toolchain:
        return self._toolchains.get(
            (lock, python, *tools),
            lambda: toolchains.assemble(self.sandbox, self.store, lock, tools, python),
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
        if task.spec.grader:
            # Such a task may ask for any file, a build's output included.
            self.ignore_rules = IgnoreRules(self.store, Snapshot({}, {}))
        self._built: Once[setup.Built] = Once()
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
        if built := self.built:
            checkout = self._shared.checkout(built, built.snapshot_id, built.tree)
        else:
            checkout = self._shared.checkout(self.store, self.snapshot_id, self.tree)
        return self.sandbox.workspace(checkout, as_copy=as_copy)

    def change_in(self, workspace: Workspace, batch: Batch) -> changes.Found:
        """Read what was done to a workspace by something that was given no secret."""
        touched = changes.survey(workspace, self.tree, rules := self.ignore_rules)
        return changes.read_change(workspace, touched, self.tree, rules, batch, Secrets())

    @property
    def toolchain(self) -> Toolchain:
        locked, built = self._locked_toolchain, self.built
        return setup.with_layer(locked, built.entry.path / "toolchain") if built else locked

    @property
    def built(self) -> setup.Built | None:
        """Return what the task's `setup` leaves, running it unless that is cached."""
        if not self.task.spec.setup:
            return None
        return self._built.get(
            None, lambda: self._builder.build(self.store), setup.Built.is_present
        )

    @property
    def start(self) -> Snapshot:
        """Return the tree that a new workspace holds."""
        return built.tree if (built := self.built) else self.tree

    def rebuilt(self, change: Changes, batch: Batch) -> Changes:
        """Return a change with all that setup builds from it, so no test sees a stale build."""
        if (built := self.built) is None:
            return change
        fresh = self._builder.rebuild(built.tree, change, batch)
        # The candidate's build could write anything, so it counts as part of its change.
        return {**change, **(self.protection.divide(batch, fresh)[0] if self.protection else fresh)}

    def preferring_the_workspace(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Return variables under which the subject is imported, and no installed copy of it."""
        roots = [
            f"{WORKSPACE}/{root}".rstrip("/")
            for root in ("src/", "lib/", "")
            if any(
                f"{root}{name}/__init__.py" in self.tree or f"{root}{name}.py" in self.tree
                for name in self._installed_modules
            )
        ]
        searched = ":".join(filter(None, [environment.get("PYTHONPATH"), *roots]))
        return {**environment, **({"PYTHONPATH": searched} if searched else {})}

    @property
    def _locked_toolchain(self) -> Toolchain:
        spec = self.task.spec
        return self._shared.toolchain(spec.lock, self.plan.tools if self.plan else [], spec.python)

    @cached_property
    def _installed_modules(self) -> set[str]:
        packages = self._locked_toolchain.packages
        installed = packages.path.glob("lib/*/site-packages/*") if packages else ()
        return {place.name.partition(".")[0] for place in installed} - _NOBODYS_MODULES

    @property
    def _builder(self) -> Builder:
        subject = self.snapshot_id, self.tree
        checkout = partial(self._shared.checkout, self.store, *subject)
        return Builder(self.sandbox, self.task.spec, *subject, self._locked_toolchain, checkout)

    @cached_property
    def has_python(self) -> bool:
        return any(path.endswith(".py") for path in chain(self.tree.files, self.imposed.files))

    @cached_property
    def baseline_key(self) -> bytes:
        """Tasks that differ only in their words or their reward have the same baseline."""
        spec = self.task.spec
        inputs = [spec.subject, spec.test_plan, spec.hidden and spec.hidden.snapshot_id, spec.lock]
        inputs += [spec.setup, to_builtins(spec.grader)]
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
        protected, modules = self.task.spec.protected, self._installed_modules
        return Protection(self.tree, self.imposed, self.plan, protected, modules)
