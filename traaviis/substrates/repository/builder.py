"""When a task's `setup` runs: once on the subject, and again on a change that outdates it."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from traaviis.objects.documents import FileEntry, TaskSpec
from traaviis.objects.store import Objects, Transaction
from traaviis.objects.trees import Changes, Snapshot
from traaviis.sandbox.sandbox import Sandbox
from traaviis.sandbox.workspace import Checkout, Workspace
from traaviis.substrates.repository import setup
from traaviis.substrates.repository.changes import misfit
from traaviis.toolchains.toolchain import Toolchain


@dataclass(frozen=True)
class SetupRunner:
    sandbox: Sandbox
    spec: TaskSpec
    snapshot_id: str
    tree: Snapshot
    toolchain: Toolchain
    checkout: Callable[[], Checkout]

    def build(self, store: Objects) -> setup.SetupResult:
        """Return what `setup` leaves on the subject, running it unless that is cached."""
        spec, toolchain = self.spec, self.toolchain
        self.sandbox.require_confined("`setup`")

        def fill(folder: Path) -> None:
            with self._workspace(self.checkout()) as workspace:
                if failure := self._run(workspace, folder):
                    raise setup.setup_failed(failure)
                setup.keep(folder, workspace, self.tree)

        key = [self.snapshot_id, spec.setup, spec.agent_run_policy.environment, spec.lock]
        key += [toolchain.resolved, toolchain.state, [mount.source for mount in toolchain.mounts]]
        return setup.SetupResult(store, self.sandbox.cache.entry("setup", key, fill))

    def rebuild(
        self,
        built: Snapshot,
        checkout: Callable[[], Checkout],
        change: Changes,
        transaction: Transaction,
    ) -> Changes:
        """Return how the products of a changed subject differ from those in `built`.

        A build that fails leaves no product at all. What a build installs is thrown away.
        """
        if not (inputs := setup.inputs_among(change, self.spec.setup, self.tree, built)):
            return {}
        none_left = dict.fromkeys(path for path in built.paths if path not in self.tree)
        products = None
        if setup.can_be_updated(inputs, change, self.tree):
            products = self._products(built, checkout(), change, transaction)
        if products is None:
            products = none_left | (
                self._products(self.tree, self.checkout(), change, transaction) or {}
            )
        fresh = {path: new for path, new in products.items() if new != built.entry(path)}
        return none_left if misfit(transaction, built, fresh) else fresh

    def _products(
        self, start: Snapshot, checkout: Checkout, change: Changes, transaction: Transaction
    ) -> dict[str, FileEntry | None] | None:
        with self._workspace(checkout) as workspace, self.sandbox.folder(on_disk=True) as folder:
            workspace.lay(transaction, *start.edits(change))
            if self._run(workspace, folder):
                return None
            return {
                path: setup.stored(transaction, workspace, path, mode) if mode else None
                for path, mode in setup.left_behind(workspace, start)
            }

    def _workspace(self, checkout: Checkout) -> AbstractContextManager[Workspace]:
        # A copy, since builds rename folders, which an overlay refuses.
        return self.sandbox.workspace(checkout, as_copy=True, for_tests=True)

    def _run(self, workspace: Workspace, folder: Path) -> str | None:
        layer = folder / "toolchain"
        return setup.run_steps(self.sandbox, self.spec, self.toolchain, workspace, layer)
