"""The `.trvs/` folder: finding it, making it, and holding it open."""

import codecs
import contextlib
import fcntl
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import ClassVar

from traaviis.objects import database, files
from traaviis.objects.database import Database
from traaviis.objects.refusal import MachineFault, Unsupported, UsageFault

FORMAT = "traaviis.store.v1"

_LONGEST_RUN_SECONDS = 86400

MOUNTS = "/proc/self/mounts"
_NETWORK_FILE_SYSTEMS = (
    "9p", "afs", "beegfs", "ceph", "ceph-fuse", "cifs", "gcsfuse", "glusterfs", "gpfs", "juicefs",
    "lustre", "nfs", "nfs4", "rclone", "s3fs", "smb3", "sshfs", "wekafs",
)  # fmt: skip


def locate() -> Path:
    """Return `TRVS_DIR`, else the nearest `.trvs` upward, else where a new one would go."""
    if named := os.environ.get("TRVS_DIR"):
        return Path(named)
    here = Path.cwd()
    stores = (folder / ".trvs" for folder in (here, *here.parents))
    return next((store for store in stores if store.is_dir()), here / ".trvs")


def exists(path: Path) -> bool:
    return (path / "format").is_file()


def network_file_system(path: Path) -> str | None:
    """Return the kind of file system that a resolved path is on, if that is a network's."""
    holder, kind = "", ""
    with contextlib.suppress(FileNotFoundError), open(MOUNTS, "rb") as mounts:
        for line in mounts:
            _, spelled, mounted, *_ = line.split()
            place = os.fsdecode(codecs.escape_decode(spelled)[0]).rstrip("/") + "/"
            if f"{path}/".startswith(place) and len(place) >= len(holder):
                holder, kind = place, mounted.decode()
    return kind if kind.removeprefix("fuse.") in _NETWORK_FILE_SYSTEMS else None


def require_local(path: Path) -> None:
    """Refuse a network file system, where LMDB's locks and shared memory do not hold."""
    if kind := network_file_system(path):
        raise MachineFault(
            "STORE_ON_NETWORK",
            f"{path} is on a network file system ({kind}), where the store would not be safe",
            "set TRVS_DIR to a folder on a local disk, and share with `trvs push` and `trvs pull`",
        )


def create(path: Path, *, durable: bool) -> None:
    """Make a store. Processes may race here, and a killed one leaves what the next finishes."""
    with files.needing_room(path):
        path.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDONLY)
        try:
            # Another process's finished store is held shared, so never wait for its lock.
            _wait(path, lambda: exists(path) or files.try_lock(descriptor))
            if not exists(path):
                _fill(path, durable)
        finally:
            os.close(descriptor)


def _wait(path: Path, condition: Callable[[], bool], seconds: float | None = None) -> None:
    if not files.wait_for(condition, seconds := seconds or database.PATIENCE_SECONDS):
        raise database.busy(path, seconds)


def _fill(path: Path, durable: bool) -> None:
    ours = {".gitignore", "objects", "tmp", "data.mdb", "lock.mdb"}
    if strangers := sorted(set(os.listdir(path)) - ours):
        raise UsageFault(
            "STORE_FOREIGN",
            f"{path} is not a store, and holds {strangers[0]}",
            "point TRVS_DIR at a store, or at a new folder",
        )
    (path / ".gitignore").write_text("*\n")
    for folder in ("objects", "tmp"):
        (path / folder).mkdir(exist_ok=True)
    (path / "data.mdb").unlink(missing_ok=True)
    Database(path, writable=True, durable=durable).close()
    marker = path / "tmp" / "format"
    marker.write_text(f"{FORMAT}\n")
    if durable:
        files.publish(marker, path / "format")
        files.sync(path.parent)
    else:
        marker.rename(path / "format")


class Handle:
    """A process's one hold on a store: LMDB may not be opened twice."""

    _open: ClassVar[dict[tuple[int, int], Handle]] = {}
    _guard = threading.Lock()

    def __init__(self, path: Path, key: tuple[int, int], durable: bool) -> None:
        found = (path / "format").read_text(errors="replace").strip()
        if found != FORMAT:
            raise Unsupported(
                "STORE_FORMAT",
                f"{path} has the format {found[:40]!r}; this trvs reads {FORMAT}",
                "upgrade traaviis",
            )
        self.path = path
        self.writable = os.access(path / "data.mdb", os.W_OK) and os.access(path, os.W_OK)
        self._key = key
        self._durable = durable
        self._users = 0
        self._lock = os.open(path, os.O_RDONLY)
        try:
            self._share()
        except BaseException:
            os.close(self._lock)
            raise

    @classmethod
    def acquire(cls, path: Path, *, durable: bool) -> Handle:
        status = path.stat()
        key = (status.st_dev, status.st_ino)
        with cls._guard:
            if key not in cls._open:
                cls._open[key] = cls(path, key, durable)
            cls._open[key]._users += 1
            return cls._open[key]

    @contextlib.contextmanager
    def alone(self, *, wait: bool) -> Iterator[bool]:
        """Yield whether no one else has the store open. If so, no one can until the block ends."""
        if self._users > 1:
            yield False
            return
        # Trying for the lock gives ours up, and another process may then replace the file.
        self.database.close()
        try:
            if wait:
                _wait(self.path, lambda: files.try_lock(self._lock), _LONGEST_RUN_SECONDS)
            if is_alone := files.try_lock(self._lock):
                self._reopen()
            yield is_alone
        finally:
            self.database.close()
            self._share()

    def _share(self) -> None:
        _wait(self.path, lambda: files.try_lock(self._lock, fcntl.LOCK_SH))
        self._reopen()

    def _reopen(self) -> None:
        self.database = Database(self.path, writable=self.writable, durable=self._durable)

    def release(self) -> None:
        with self._guard:
            self._users -= 1
            if not self._users:
                del self._open[self._key]
                self.database.close()
                os.close(self._lock)
