"""Host files: publishing them whole, reading them without following links, removing them."""

import contextlib
import errno
import fcntl
import os
import stat
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from traaviis.objects.refusal import Disturbed, UsageFault

CHUNK = 1 << 20

NO_ROOM = (errno.ENOSPC, errno.EDQUOT)

_REMOVING_SECONDS = 3600


def disk_full(place: object) -> Disturbed:
    return Disturbed(
        "DISK_FULL",
        f"there is no room left to write in {place}",
        "free some disk and try again; nothing that was kept is lost",
    )


@contextlib.contextmanager
def needing_room(place: object) -> Iterator[None]:
    """Turn a full disk into a refusal that may be tried again."""
    try:
        yield
    except OSError as cause:
        if cause.errno in NO_ROOM:
            raise disk_full(place) from cause
        raise


def wait_for(condition: Callable[[], bool], seconds: float) -> bool:
    """Say whether a condition came to hold in time."""
    deadline, pause = time.monotonic() + seconds, 0.001
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(pause := min(1.5 * pause, 0.05))
    return True


def temporary_name(beside: Path) -> Path:
    return beside.with_name(f".{beside.name[:100]}.{os.urandom(6).hex()}.tmp")


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def publish(temporary: Path, destination: Path, *, sync_name: bool = True) -> None:
    """Make a finished file durable, then give it its name.

    Without `sync_name` a crash may lose the name, until the caller syncs the folder.
    """
    sync(temporary)
    temporary.replace(destination)
    if sync_name:
        sync(destination.parent)


@contextlib.contextmanager
def new_file(destination: Path) -> Iterator[BinaryIO]:
    """Write a file that appears whole and durable, or not at all."""
    temporary = temporary_name(destination)
    try:
        with temporary.open("xb") as file:
            yield file
        publish(temporary, destination)
    finally:
        temporary.unlink(missing_ok=True)


def write_whole(destination: Path, data: bytes) -> None:
    with new_file(destination) as file:
        file.write(data)


def require_vacant(destination: Path) -> None:
    """Refuse a destination that is anything but absent or an empty folder."""
    if os.path.lexists(destination) and not destination.is_dir():
        raise UsageFault("DEST_NOT_DIR", f"{destination} is not a folder", "name a new folder")
    if destination.is_dir() and any(destination.iterdir()):
        raise UsageFault(
            "DEST_NOT_EMPTY", f"{destination} is not empty", "name a new folder, or empty this one"
        )


@contextlib.contextmanager
def new_folder(destination: Path) -> Iterator[Path]:
    """Fill a folder that appears by one rename, or not at all."""
    require_vacant(destination)
    destination = destination.resolve()
    destination.parent.mkdir(parents=True, exist_ok=True)
    temporary = temporary_name(destination)
    temporary.mkdir()
    try:
        yield temporary
        if destination == Path.cwd():
            # Replacing the current folder would strand the user's shell in a deleted one.
            for child in temporary.iterdir():
                child.rename(destination / child.name)
        else:
            temporary.rename(destination)
    finally:
        remove(temporary)


def try_lock(descriptor: int, kind: int = fcntl.LOCK_EX) -> bool:
    """Take a file's lock unless someone's is in the way."""
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def chunks(file: BinaryIO) -> Iterator[bytes]:
    while chunk := file.read(CHUNK):
        yield chunk


def read_regular(root: Path, path: str, limit: int) -> bytes:
    """Read a regular file below `root`, following no link. ValueError says what else it is."""
    place = os.fspath(root)
    for name in path.split("/"):
        place = f"{place}/{name}"
        status = os.lstat(place)
        if stat.S_ISLNK(status.st_mode):
            raise ValueError("is a link")
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("is not a regular file")
    if status.st_size > limit:
        raise ValueError(f"is larger than {limit} bytes")
    return Path(place).read_bytes()


def walk(
    root: str | Path, enter: Callable[[str, os.DirEntry[str]], bool] = lambda path, entry: True
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yield all below `root` with its relative path, each folder before what it holds."""
    pending = [("", os.fspath(root))]
    while pending:
        prefix, folder = pending.pop()
        with os.scandir(folder) as listing:
            entries = list(listing)
        for entry in entries:
            path = prefix + entry.name
            yield path, entry
            if entry.is_dir(follow_symlinks=False) and enter(path, entry):
                pending.append((f"{path}/", entry.path))


def remove(path: str | Path) -> None:
    """Remove a file or a tree, however deep it is and whatever its permissions."""
    try:
        if stat.S_ISDIR(os.lstat(path).st_mode):
            _remove_tree(path)
        else:
            os.unlink(path)
    except FileNotFoundError, NotADirectoryError:
        pass
    except OSError:
        # coreutils reach below the longest path that a system call takes.
        import subprocess

        for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
            with contextlib.suppress(subprocess.TimeoutExpired):
                argv = [*command, "--", path]
                subprocess.run(argv, capture_output=True, check=False, timeout=_REMOVING_SECONDS)
        if os.path.lexists(path):
            raise


def _remove_tree(root: str | Path) -> None:
    with contextlib.suppress(OSError):
        os.rmdir(root)
        return
    folders = [root]
    for _, entry in walk(root):
        if entry.is_dir(follow_symlinks=False):
            folders.append(entry.path)
        else:
            os.unlink(entry.path)
    for folder in reversed(folders):
        os.rmdir(folder)
