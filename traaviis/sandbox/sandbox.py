"""The sandbox that one command uses: workspaces, launches, and what stays out of sight."""

import contextlib
import dataclasses
import itertools
import os
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Self

from traaviis.objects.canonical import Document
from traaviis.objects.once import Once
from traaviis.objects.refusal import Disturbed, MachineFault, Refusal, UsageFault
from traaviis.objects.scratch import Scratch
from traaviis.sandbox import bubblewrap, surroundings, system, unconfined
from traaviis.sandbox.cache import Cache
from traaviis.sandbox.disturbance import (
    DELETED,
    STOPPED,
    Clock,
    Guarded,
    blaming,
    disturbed,
    full_disk,
)
from traaviis.sandbox.launch import (
    HOME,
    SYSTEM_PATH,
    Cancelled,
    Confinement,
    Launch,
    LaunchFailed,
    Mount,
    Outcome,
)
from traaviis.sandbox.modes import fix_modes
from traaviis.sandbox.reaper import Reaper
from traaviis.sandbox.supervise import Supervisor
from traaviis.sandbox.workspace import Checkout, Copy, Overlay, Workspace, discard

BASE_ENVIRONMENT = {"PATH": SYSTEM_PATH, "HOME": HOME, "LANG": "C.UTF-8", "TZ": "UTC"}

SHARED_MEMORY = Path("/dev/shm")

_IDLE_COPIES = 16

# Of each entry, after a launch, however short it was.
_FOLDERS_CHECKED = 32


class Sandbox:
    """Refuses at once where no sandbox can be had. Threads may share it.

    A call that fails because the cache was deleted or a disk is full raises `Disturbed`. The next
    call makes again what was lost.
    """

    def __init__(self, confinement: Confinement, jobs: int = 1) -> None:
        self.confinement = confinement
        self.cache = Cache()
        self._guard = threading.Lock()
        self._names = itertools.count()
        self._idle_copies: list[Copy] = []
        self._copied_bytes = 0
        self._hidden: set[str] = set()
        self._projects: set[str] = set()
        self._masks: dict[Mount, list[Mount]] = {}
        self._cancellers = 0
        self._unused_folders: set[str] = set()
        self._lent_folders: set[str] = set()
        # By the folder that holds each. None stands for the cache.
        self._scratches: Once[Guarded] = Once()
        self._quick: Path | None = None
        surroundings.hear_children()
        self._cleanup = stack = contextlib.ExitStack()
        try:
            cancel = os.eventfd(0)
            stack.callback(os.close, cancel)
            reaper = stack.enter_context(contextlib.closing(Reaper()))
            clock = stack.enter_context(contextlib.closing(Clock()))
            self._supervisor = Supervisor(cancel, reaper, clock)
            self._new_name(None)  # An unusable cache is refused before any work.
            self.bubblewrap = None
            if not confinement.trusted_local:
                surroundings.prepare(confinement.limits)
                self.bubblewrap = bubblewrap.Bubblewrap(self.cache)
            self.overlays = self._choose_overlays(jobs)
            if self.bubblewrap and not self.overlays:
                self.require_working()
            self.hide([self.cache.root])
            with contextlib.suppress(FileNotFoundError):
                self._withhold([os.getcwd()])
        except BaseException:
            stack.close()
            raise

    def facts(self) -> Document:
        """Describe the confinement for a receipt."""
        if self.confinement.trusted_local:
            return {"profile": "residency.trusted-local.v1"}
        return {"profile": "traaviis.bubblewrap.v1", "limits": dict(vars(self.confinement.limits))}

    def hide(self, places: Iterable[str | Path]) -> None:
        """Mask host paths inside any mount that would show them, and under /usr their projects."""
        real = set(map(os.path.realpath, places))
        self._withhold(real)
        with self._guard:
            self._hidden.update(real)
            self._masks = {}

    @property
    def hidden(self) -> list[str]:
        with self._guard:
            return sorted(self._hidden)

    def run(self, launch: Launch) -> Outcome:
        """Raise `Disturbed` rather than start a program that lacks its files or room to write."""
        self.require_uncancelled()
        mounts = [*launch.mounts, *([self.bubblewrap.etc()] if self.bubblewrap else [])]
        guards = {m.source: self.cache.guarding(m.source) for m in mounts if not m.link}
        cached = f"{self.cache.root}/"
        ours = [place for place, guard in guards.items() if guard or place.startswith(cached)]
        used = set(filter(None, guards.values()))
        if launch.workspace:
            used.add(launch.workspace.checkout)

        def has_lost_files() -> bool:
            whole = all(map(os.path.exists, ours)) and all(
                each.is_present(_FOLDERS_CHECKED) for each in used
            )
            return not whole or bool(launch.workspace and not launch.workspace.is_sound())

        def trouble() -> str | None:
            return DELETED if has_lost_files() else full_disk(launch.writable_folders())

        def on_ready() -> None:
            if cause := full_disk(launch.writable_folders()):
                raise disturbed(cause)
            if not all(each.is_present() for each in used):
                raise disturbed(DELETED)
            launch.on_ready()  # An agent is paid for from here on.

        environment = {**BASE_ENVIRONMENT, **launch.environment}
        with blaming(trouble):
            for folder in self._unused_folders.intersection(guards):
                self._unused_folders.discard(folder)
                fix_modes(folder)
            outcome = self._start(
                dataclasses.replace(launch, environment=environment, on_ready=on_ready)
            )
        cause = DELETED if has_lost_files() else outcome.disturbed
        # What a build leaves is kept, so it must not be what the machine made of it.
        if cause and self.cache.is_building and (cause != STOPPED or outcome.exit_code != 0):
            raise disturbed(cause)
        return dataclasses.replace(outcome, disturbed=cause)

    @contextlib.contextmanager
    def folder(self, *, on_disk: bool = False) -> Iterator[Path]:
        """Lend an empty private folder. Its first launch gives what it holds fixed modes."""
        scratch, folder = self._new_name(None if on_disk else self._quick)

        def trouble() -> str | None:
            return full_disk([folder]) if scratch.is_present() and folder.is_dir() else DELETED

        with blaming():
            folder.mkdir()
        self._unused_folders.add(str(folder))
        self._lent_folders.add(str(folder))
        try:
            with blaming(trouble):
                yield folder
        finally:
            self._unused_folders.discard(str(folder))
            self._lent_folders.discard(str(folder))
            discard(folder)

    def lasting_folder(self) -> Path:
        """Return a private folder that lasts as long as the sandbox, and that mounts may show."""
        return self.lasting(Scratch(sweeping=False)).path

    def lasting[Value](self, context: contextlib.AbstractContextManager[Value]) -> Value:
        """Enter a context that ends when the sandbox closes."""
        return self._cleanup.enter_context(context)

    @contextlib.contextmanager
    def workspace(
        self, checkout: Checkout, *, as_copy: bool = False, for_tests: bool = False
    ) -> Iterator[Workspace]:
        """Lend a workspace that holds exactly the checkout.

        One `for_tests` may be a copy that was used before. No agent gets such a one: its times
        and inode numbers tell which files a solution or another agent changed.
        """
        workspace: Workspace
        if self.overlays and not as_copy:
            workspace = Overlay(checkout, *self._new_name(self._quick))
        else:
            workspace = self._copy(checkout, may_be_used=for_tests)
        try:
            workspace.prepare()
        except BaseException:
            self._discard(workspace)
            raise
        try:
            with blaming(workspace.trouble):
                yield workspace
        finally:
            self._put_away(workspace)

    def require_working(self) -> None:
        """Refuse unless a trivial program starts, so that the machine's fault is nobody's score."""
        self._probe(None)

    def require_confined(self, what: str) -> None:
        if self.confinement.trusted_local:
            raise MachineFault(
                "SANDBOX_UNAVAILABLE",
                f"a task with {what} relies on the sandbox's fixed paths",
                "run without --trusted-local",
            )

    def require_uncancelled(self) -> None:
        if self._cancellers:
            raise Cancelled

    @contextlib.contextmanager
    def cancelling(self) -> Iterator[None]:
        """Kill every launch until the block ends. Each raises Cancelled."""
        with self._guard:
            self._cancellers += 1
            os.eventfd_write(self._supervisor.cancel, 1)
        try:
            yield
        finally:
            with self._guard:
                self._cancellers -= 1
                if not self._cancellers:
                    os.eventfd_read(self._supervisor.cancel)

    def close(self) -> None:
        self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self, launch: Launch) -> Outcome:
        if self.bubblewrap is None:
            with self.folder(on_disk=True) as home:
                outcome = unconfined.run(launch, home, self._supervisor)
                full = full_disk(launch.writable_folders())
            return dataclasses.replace(outcome, disturbed=full or outcome.disturbed)
        with contextlib.ExitStack() as stack:
            if launch.allowed_hosts and not launch.network:
                from traaviis.sandbox.proxy import proxied

                launch = stack.enter_context(proxied(launch))
            with self._guard:
                projects = sorted(self._projects)
            covered = tuple(f"{project}/" for project in projects)
            in_system = (m for each in self.bubblewrap.system_mounts for m in self._masks_in(each))
            inside = [mask for mask in in_system if not f"{mask.target}/".startswith(covered)]
            inside += [mask for mount in launch.mounts for mask in self._masks_in(mount)]
            masks = bubblewrap.Masks(projects, list(dict.fromkeys(inside)))
            limits = launch.limits or self.confinement.limits
            return self.bubblewrap.run(launch, masks, limits, self._supervisor)

    def _withhold(self, places: Iterable[str]) -> None:
        projects = set(filter(None, map(system.withhold_project, places)))
        with self._guard:
            self._projects |= projects

    def _new_name(self, parent: Path | None) -> tuple[Guarded, Path]:
        def make() -> Guarded:
            scratch = self._cleanup.enter_context(self.cache.scratch(parent))
            if parent:
                self.hide([scratch.path])
            return scratch

        scratch = self._scratches.get(parent, make, Guarded.is_present)
        return scratch, scratch.path / str(next(self._names))

    def _copy(self, checkout: Checkout, *, may_be_used: bool) -> Copy:
        with self._guard:
            idle = next((each for each in self._idle_copies if each.checkout is checkout), None)
            if idle:
                self._idle_copies.remove(idle)
        if idle and may_be_used and idle.is_sound():
            return idle
        if idle:
            self._discard(idle)
        copy = Copy(checkout, *self._new_name(None))
        self.cache.make_room(copy.folder, self._copied_bytes + copy.spare)
        with self._guard:
            self._copied_bytes += copy.spare
        return copy

    def _put_away(self, workspace: Workspace) -> None:
        # On a full disk, what it wrote may be all that stands in the way of the next try.
        if not isinstance(workspace, Copy) or workspace.trouble():
            self._discard(workspace)
            return
        with self._guard:
            self._idle_copies.append(workspace)
            surplus = []
            while len(self._idle_copies) > _IDLE_COPIES or self._idles_too_much(workspace.checkout):
                surplus.append(self._idle_copies.pop(0))
        for idle in surplus:
            self._discard(idle)

    def _discard(self, workspace: Workspace) -> None:
        workspace.discard()
        with self._guard:
            self._copied_bytes -= workspace.spare

    def _idles_too_much(self, latest: Checkout) -> bool:
        """An idle copy of another tree takes room in the cache, and keeps its checkout there."""
        others = (idle.spare for idle in self._idle_copies if idle.checkout is not latest)
        return sum(others) > self.cache.limit // 8

    def _masks_in(self, mount: Mount) -> list[Mount]:
        # A scratch folder holds nothing of the host's, and has a new name for each launch.
        if mount.link or mount.writable or mount.source in self._lent_folders:
            return []
        with self._guard:
            if mount not in self._masks:
                source = Path(os.path.realpath(mount.source))
                self._masks[mount] = [
                    Mount(str(place), str(mount.target / place.relative_to(source)))
                    for place in map(Path, sorted(self._hidden))
                    if place.is_relative_to(source)
                    and self._hidden.isdisjoint(
                        str(above) for above in place.parents if above.is_relative_to(source)
                    )
                ]
            return self._masks[mount]

    def _choose_overlays(self, jobs: int) -> bool:
        wanted = os.environ.get("TRVS_WORKSPACE") or "auto"
        if wanted not in ("auto", "copy"):
            raise UsageFault(
                "SETTING_INVALID", f"TRVS_WORKSPACE is {wanted!r}", "set it to `auto` or `copy`"
            )
        if wanted == "copy" or not (self.bubblewrap and self.bubblewrap.offers("--overlay")):
            return False
        # Unmounting an overlay syncs the whole file system under it, which in memory is free.
        with contextlib.suppress(OSError, Disturbed):
            room = os.statvfs(SHARED_MEMORY)
            if room.f_bavail * room.f_frsize > (jobs + 1) * self.confinement.limits.disk:
                self._quick = SHARED_MEMORY if self._overlay_works(SHARED_MEMORY) else None
        return self._quick is not None or self._overlay_works(None)

    def _overlay_works(self, parent: Path | None) -> bool:
        lower = self.cache.entry("probe", 1, lambda root: (root / "folder").mkdir())
        overlay = Overlay(lower, *self._new_name(parent))
        try:
            overlay.prepare()
            self._probe(overlay)
            return overlay.touched(lambda path: False).cleared == ["folder"]
        except Refusal, OSError:
            return False
        finally:
            overlay.discard()

    def _probe(self, workspace: Workspace | None) -> None:
        # Remaking a folder needs the extended attributes that some file systems lack.
        script = "rmdir folder && mkdir folder" if workspace else ":"
        try:
            self.run(Launch(["/bin/sh", "-c", script], timeout=60, workspace=workspace))
        except LaunchFailed as cause:
            raise bubblewrap.unavailable(f"bubblewrap does not work here: {cause.cause}") from cause
