"""All that a repository task needs before it can run, each part made when first asked for."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property, partial
from itertools import chain
from typing import Any

from blake3 import blake3
from msgspec import to_builtins

from traaviis.agents.secrets import Secrets
from traaviis.formats.packages import Solution
from traaviis.kernel.protocol import Task
from traaviis.objects import files, ids, paths
from traaviis.objects.canonical import canonical
from traaviis.objects.documents import TreeReference, convert, load
from traaviis.objects.once import Once
from traaviis.objects.refusal import Refusal
from traaviis.objects.store import Objects, Store, Transaction
from traaviis.objects.trees import Changes, Snapshot, require_room
from traaviis.sandbox import checkouts
from traaviis.sandbox.launch import WORKSPACE
from traaviis.sandbox.load import Cores
from traaviis.sandbox.sandbox import Sandbox
from traaviis.sandbox.workspace import Checkout, Workspace
from traaviis.substrates.repository import changes, setup
from traaviis.substrates.repository.builder import SetupRunner
from traaviis.substrates.repository.ignoring import ignored_by_git
from traaviis.substrates.repository.plan import Plan, read_plan
from traaviis.substrates.repository.protection import Protection, TaskRules
from traaviis.substrates.repository.runners.probing import ProbeReport
from traaviis.toolchains import releases
from traaviis.toolchains.layers import Layers
from traaviis.toolchains.toolchain import Toolchain, assemble

EMPTY_BLOB = ids.object_id(b"")
MAX_RESULT_BYTES = 1 << 20

_FINDING_SIGNALS = frozenset({"citations", "finding_completeness"})

# Careless wheels install these, and they are no reason to refuse a subject its own.
_NOBODYS_MODULES = frozenset({"test", "tests", "docs", "examples"})


class PreparedTasks:
    """The prepared tasks of one command. They share trees, checkouts and toolchains."""

    def __init__(self, store: Store, sandbox: Sandbox, jobs: int) -> None:
        self.store = store
        self.sandbox = sandbox
        # Whether baselines are remembered from one command to the next. A replay's are not.
        self.trust_cache = True
        self.find_solution: Callable[[str], Solution] = lambda task_id: None
        self.baselines: Once[Any] = Once(keep=256)
        self.cores = Cores()
        self.layers = Layers(sandbox, store)
        keep = 2 * jobs + 2
        self._prepared_tasks: Once[PreparedTask] = Once(keep)
        self._trees: Once[Snapshot] = Once(keep)
        self._checkouts: Once[Checkout] = Once(keep)
        self._toolchains: Once[Toolchain] = Once(4 * keep)

    def of(self, task: Task) -> PreparedTask:
        return self._prepared_tasks.get(
            (task.id, task.spec.python), lambda: PreparedTask(self, task)
        )

    def tree(self, snapshot_id: str) -> Snapshot:
        return self._trees.get(snapshot_id, lambda: load(self.store, snapshot_id, Snapshot))

    def checkout(self, objects: Objects, snapshot_id: str, tree: Snapshot) -> Checkout:
        cache = self.sandbox.cache
        return self._checkouts.get(
            snapshot_id,
            lambda: checkouts.checkout(cache, objects, snapshot_id, tree),
            Checkout.is_present,
        )

    def toolchain(self, task: Task, tools: list[str]) -> Toolchain:
        lock, python = task.spec.lock, task.spec.python
        return self._toolchains.get(
            (lock, python, *tools),
            lambda: assemble(self.layers, lock, tools, python, task.id),
            Toolchain.is_present,
        )


class PreparedTask:
    """A repository task with its tree, its toolchain and its workspaces."""

    def __init__(self, shared: PreparedTasks, task: Task) -> None:
        self.shared = shared
        self.task = task
        self.store = shared.store
        self.sandbox = shared.sandbox
        self.snapshot_id = convert(task.spec.subject, TreeReference, task.id).snapshot_id
        self.tree = shared.tree(self.snapshot_id)
        self._secrets: Once[Secrets] = Once(keep=1)
        self._built: Once[setup.SetupResult] = Once()
        self._toolchain: Once[Toolchain] = Once(keep=1)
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

    def workspace(
        self, *, as_copy: bool = False, for_tests: bool = False
    ) -> AbstractContextManager[Workspace]:
        if built := self.built:
            checkout = self.shared.checkout(built, built.snapshot_id, built.tree)
        else:
            checkout = self.shared.checkout(self.store, self.snapshot_id, self.tree)
        return self.sandbox.workspace(checkout, as_copy=as_copy, for_tests=for_tests)

    @property
    def filter(self) -> changes.Filter:
        # A grader may ask for any file, a build's output included.
        rules = Snapshot({}, {}) if self.task.spec.grader else self.tree
        ignored = partial(ignored_by_git, self.sandbox, self.store, rules)
        return changes.Filter(self.tree, self.start, ignored, self.is_writable)

    def change_in(self, workspace: Workspace, transaction: Transaction) -> changes.FilteredChange:
        """Read what was done to a workspace by something that was given no secret."""
        return self.read_change(workspace, self.filter.survey(workspace), transaction, Secrets())

    def read_change(
        self,
        workspace: Workspace,
        surveyed: changes.Survey,
        transaction: Transaction,
        secrets: Secrets,
    ) -> changes.FilteredChange:
        """Read a change, less the files in which an agent hands in a diff or a finding."""
        wants_finding = not _FINDING_SIGNALS.isdisjoint(self.task.signals)
        # Any other `result.json` may be a file that the fix needs.
        is_output = wants_finding or self.polices_outputs or not self.is_writable(self.result_path)
        with contextlib.suppress(OSError, ValueError):
            said = files.read_regular(workspace.root, self.result_path, MAX_RESULT_BYTES)
            is_output = is_output or b'"finding"' in said
        outputs = [self.patch_path, *([self.result_path] if is_output else [])]
        return self.filter.read(workspace, surveyed, transaction, secrets, outputs)

    def filtered(self, edits: Changes, transaction: Transaction) -> changes.FilteredChange:
        """Return what is left of some edits once they have passed as an agent's would."""
        with self.workspace(for_tests=True) as workspace:
            workspace.lay(transaction, *self.start.edits(edits))
            return self.change_in(workspace, transaction)

    def unknown(self, secrets: Secrets) -> Secrets:
        """Return the secrets that the task does not hold already. Its own text is never altered."""
        blobs = chain(self.tree.files.values(), self.imposed.files.values())
        objective = [self.task.spec.instructions.objective.encode()]
        return self._secrets.get(
            secrets, lambda: secrets.not_in(chain([objective], self.store.streams(blobs)))
        )

    def solution(self) -> Solution:
        return self.shared.find_solution(self.task.id)

    def rewards_only(self, signal: str) -> bool:
        """Say whether no other signal asks anything of an agent. Any change at all is a `patch`."""
        paid = {name for name, each in self.task.reward.signals.items() if each.weight > 0}
        return paid - {"patch"} == {signal}

    @property
    def toolchain(self) -> Toolchain:
        locked, built = self._locked_toolchain, self.built
        whole = setup.with_layer(locked, built.entry.path / "toolchain") if built else locked
        searched = self.task.spec.agent_run_policy.environment.get("PYTHONPATH", "")
        cover = partial(releases.without_releases_of, self.sandbox.cache, whole, self.store)
        return self._toolchain.get(
            tuple(whole.mounts), lambda: cover(self.tree, searched), Toolchain.is_present
        )

    @property
    def built(self) -> setup.SetupResult | None:
        """Return what the task's `setup` leaves, running it unless that is cached."""
        if not self.task.spec.setup:
            return None
        return self._built.get(
            None, lambda: self._builder.build(self.store), setup.SetupResult.is_present
        )

    @property
    def start(self) -> Snapshot:
        """Return the tree that a new workspace holds."""
        return built.tree if (built := self.built) else self.tree

    def rebuilt(self, change: Changes, transaction: Transaction) -> Changes:
        """Return a change with all that setup builds from it, so no test sees a stale build."""
        if (built := self.built) is None:
            return change
        checkout = partial(self.shared.checkout, built, built.snapshot_id, built.tree)
        fresh = self._builder.rebuild(built.tree, checkout, change, transaction)
        # The candidate's build could write anything, so it counts as part of its change.
        kept = self.protection(self.plan).divide(transaction, fresh)[0] if self.plan else fresh
        return {**change, **kept}

    def preferring_the_workspace(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Return variables under which the subject is imported, and no installed copy of it."""
        searched = ":".join(filter(None, [environment.get("PYTHONPATH"), *self._import_roots]))
        return {**environment, **({"PYTHONPATH": searched} if searched else {})}

    @cached_property
    def _import_roots(self) -> list[str]:
        return [
            f"{WORKSPACE}/{root}".rstrip("/")
            for root in ("src/", "lib/", "")
            if any(
                f"{root}{name}/__init__.py" in self.tree or f"{root}{name}.py" in self.tree
                for name in self._installed_modules
            )
        ]

    @property
    def _locked_toolchain(self) -> Toolchain:
        return self.shared.toolchain(self.task, self.plan.tools if self.plan else [])

    @cached_property
    def _installed_modules(self) -> set[str]:
        packages = self._locked_toolchain.packages
        installed = packages.path.glob("lib/*/site-packages/*") if packages else ()
        return {place.name.partition(".")[0] for place in installed} - _NOBODYS_MODULES

    @property
    def _builder(self) -> SetupRunner:
        subject = self.snapshot_id, self.tree
        checkout = partial(self.shared.checkout, self.store, *subject)
        return SetupRunner(self.sandbox, self.task.spec, *subject, self._locked_toolchain, checkout)

    @cached_property
    def has_folders(self) -> bool:
        return any("/" in path for path in self.tree.files)

    @cached_property
    def has_python(self) -> bool:
        return any(path.endswith(".py") for path in chain(self.tree.files, self.imposed.files))

    @cached_property
    def baseline_key(self) -> bytes:
        """Tasks that differ only in their words or their reward have the same baseline."""
        spec = self.task.spec
        inputs = [spec.subject, spec.test_plan, spec.hidden and spec.hidden.snapshot_id, spec.lock]
        inputs += [spec.setup, to_builtins(spec.grader), spec.agent_run_policy.environment]
        inputs += [self.toolchain.resolved, self.toolchain.state, self.sandbox.facts()]
        return blake3(canonical(inputs)).digest()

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

    def protection(
        self, plan: Plan | None, baseline: Sequence[ProbeReport | None] = ()
    ) -> Protection:
        """Return what is protected from a plan's commands, or with no plan from the grader."""
        spec = self.task.spec
        hidden = self.imposed if plan else Snapshot({}, {})
        task = TaskRules(spec.protected, self._installed_modules, spec.instructions.objective)
        return Protection(self.store, self.tree, hidden, plan, task, baseline)
