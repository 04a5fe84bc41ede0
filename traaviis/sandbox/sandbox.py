"""The sandbox that one command uses: workspaces, launches, and what stays out of sight."""

import contextlib
import dataclasses
import itertools
import os
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Self

from traaviis.objects import files
from traaviis.objects.canonical import Document
from traaviis.objects.refusal import MachineFault, Refusal, UsageFault
from traaviis.objects.scratch import Scratch
from traaviis.sandbox import bubblewrap, unconfined
from traaviis.sandbox.cache import Cache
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
from traaviis.sandbox.reaper import Reaper
from traaviis.sandbox.supervise import Supervisor
from traaviis.sandbox.workspace import Checkout, Copy, Overlay, Workspace

BASE_ENVIRONMENT = {"PATH": SYSTEM_PATH, "HOME": HOME, "LANG": "C.UTF-8", "TZ": "UTC"}

SHARED_MEMORY = Path("/dev/shm")

_IDLE_COPIES = 16


class Sandbox:
    """Refuses at once where no sandbox can be had. Threads may share it."""

    def __init__(self, confinement: Confinement, jobs: int = 1) -> None:
        self.confinement = confinement
        self.cache = Cache()
        self._guard = threading.Lock()
        self._names = itertools.count()
        self._idle_copies: list[Copy] = []
        self._copied_bytes = 0
        self._hidden: set[str] = set()
        self._masks: dict[Mount, list[Mount]] = {}
        self._cancelled = False
        with contextlib.ExitStack() as stack:
            cancel = os.eventfd(0)
            stack.callback(os.close, cancel)
            self._supervisor = Supervisor(cancel, stack.enter_context(contextlib.closing(Reaper())))
            self._on_disk = self._quick = stack.enter_context(self.cache.scratch()).path
            self.bubblewrap = (
                None if confinement.trusted_local else bubblewrap.Bubblewrap(self.cache)
            )
            self.overlays = self._choose_overlays(stack, jobs)
            if self.bubblewrap and not self.overlays:
                self.require_working()
            self.hide([self.cache.root, self._quick])
            self._cleanup = stack.pop_all()

    def facts(self) -> Document:
        """Describe the confinement for a receipt."""
        if self.confinement.trusted_local:
            return {"profile": "residency.trusted-local.v1"}
        return {"profile": "traaviis.bubblewrap.v1", "limits": dict(vars(self.confinement.limits))}

    def hide(self, places: Iterable[str | Path]) -> None:
        """Mask host paths inside any mount that would show them."""
        with self._guard:
            self._hidden.update(map(os.path.realpath, places))
            self._masks = {}

    @property
    def hidden(self) -> list[str]:
        with self._guard:
            return sorted(self._hidden)

    def run(self, launch: Launch) -> Outcome:
        self.require_uncancelled()
        launch = dataclasses.replace(launch, environment={**BASE_ENVIRONMENT, **launch.environment})
        if self.bubblewrap is None:
            with self.folder() as home:
                return unconfined.run(launch, home, self._supervisor)
        with contextlib.ExitStack() as stack:
            if launch.allowed_hosts and not launch.network:
                from traaviis.sandbox.proxy import proxied

                launch = stack.enter_context(proxied(launch))
            mounts = (*self.bubblewrap.system_mounts, *launch.mounts)
            masks = dict.fromkeys(mask for mount in mounts for mask in self._masks_in(mount))
            limits = launch.limits or self.confinement.limits
            return self.bubblewrap.run(launch, masks, limits, self._supervisor)

    @contextlib.contextmanager
    def folder(self, *, on_disk: bool = False) -> Iterator[Path]:
        """Lend an empty private folder."""
        folder = self._new_name(self._on_disk if on_disk else self._quick)
        folder.mkdir()
        try:
            yield folder
        finally:
            files.remove(folder)

    def lasting_folder(self) -> Path:
        """Return a private folder that lasts as long as the sandbox, and that mounts may show."""
        return self._cleanup.enter_context(Scratch(sweeping=False)).path

    @contextlib.contextmanager
    def workspace(self, checkout: Checkout, *, as_copy: bool = False) -> Iterator[Workspace]:
        """Lend a workspace that holds exactly the checkout."""
        if self.overlays and not as_copy:
            overlay = Overlay(checkout, self._new_name(self._quick))
            try:
                yield overlay
            finally:
                overlay.discard()
            return
        copy = self._idle_copy(checkout) or self._new_copy(checkout)
        try:
            yield copy
        finally:
            with self._guard:
                self._idle_copies.append(copy)
                surplus = []
                while len(self._idle_copies) > _IDLE_COPIES or self._idles_too_much(checkout):
                    surplus.append(self._idle_copies.pop(0))
            for idle in surplus:
                files.remove(idle.root)
                with self._guard:
                    self._copied_bytes -= idle.spare

    def was_tripped_by_overlay(self, printed: bytes) -> bool:
        """Say whether a program complains of the one thing that only a copy can do.

        An overlay answers EXDEV to renaming one of the checkout's folders.
        """
        return self.overlays and b"cross-device link" in printed.lower()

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
        if self._cancelled:
            raise Cancelled

    @contextlib.contextmanager
    def cancelling(self) -> Iterator[None]:
        """Kill every launch until the block ends. Each raises Cancelled."""
        self._cancelled = True
        os.eventfd_write(self._supervisor.cancel, 1)
        yield
        os.eventfd_read(self._supervisor.cancel)
        self._cancelled = False

    def close(self) -> None:
        self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _new_name(self, parent: Path) -> Path:
        return parent / str(next(self._names))

    def _new_copy(self, checkout: Checkout) -> Copy:
        with self._guard:
            self._copied_bytes += sum(entry.size for entry in checkout.entries)
        self.cache.make_room(self._on_disk, self._copied_bytes)
        return Copy(checkout, self._new_name(self._on_disk))

    def _idles_too_much(self, latest: Checkout) -> bool:
        """An idle copy of another tree takes room in the cache, and keeps its checkout there."""
        others = (idle.spare for idle in self._idle_copies if idle.checkout is not latest)
        return sum(others) > self.cache.limit // 8

    def _idle_copy(self, checkout: Checkout) -> Copy | None:
        with self._guard:
            copy = next((idle for idle in self._idle_copies if idle.checkout is checkout), None)
            if copy is None:
                return None
            self._idle_copies.remove(copy)
        copy.reset()
        return copy

    def _masks_in(self, mount: Mount) -> list[Mount]:
        if mount.link or mount.writable:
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

    def _choose_overlays(self, stack: contextlib.ExitStack, jobs: int) -> bool:
        wanted = os.environ.get("TRVS_WORKSPACE") or "auto"
        if wanted not in ("auto", "copy"):
            raise UsageFault(
                "SETTING_INVALID", f"TRVS_WORKSPACE is {wanted!r}", "set it to `auto` or `copy`"
            )
        if wanted == "copy" or not (self.bubblewrap and self.bubblewrap.offers("--overlay")):
            return False
        # Unmounting an overlay syncs the whole file system under it, which in memory is free.
        with contextlib.suppress(OSError):
            room = os.statvfs(SHARED_MEMORY)
            if room.f_bavail * room.f_frsize > (jobs + 1) * self.confinement.limits.disk:
                memory = stack.enter_context(Scratch(SHARED_MEMORY)).path
                if self._overlay_works(memory):
                    self._quick = memory
                    return True
        return self._overlay_works(self._on_disk)

    def _overlay_works(self, parent: Path) -> bool:
        lower = self.cache.entry("probe", 1, lambda root: (root / "folder").mkdir())
        overlay = Overlay(Checkout([lower.path], [lower]), self._new_name(parent))
        try:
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
