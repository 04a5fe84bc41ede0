"""Running git on the host, over trees and history but never a subject's hooks or filters."""

import contextlib
import os
import subprocess
import threading
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from pathlib import Path

from traaviis.objects import files
from traaviis.objects.refusal import MachineFault, UsageFault
from traaviis.sandbox.disturbance import disturbed, full_disk

_MAX_SECONDS = 4 * 3600
_FOR_REMOTES = ("GIT_CONFIG_", "GIT_SSL_", "GIT_SSH", "GIT_ASKPASS", "GIT_PROXY_", "GIT_ALLOW_")


def git_environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """Return the host's variables, less those that would point git at another repository."""
    kept = {
        key: value
        for key, value in os.environ.items()
        if not key.startswith("GIT_") or key.startswith(_FOR_REMOTES)
    }
    fixed = {"LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0", "GIT_DISCOVERY_ACROSS_FILESYSTEM": "1"}
    return {**kept, **fixed, **(extra or {})}


def git(
    folder: Path,
    *arguments: str,
    stdin: bytes = b"",
    environment: Mapping[str, str] | None = None,
    allowed: Container[int] = (0,),
) -> bytes:
    """Return what git prints."""
    try:
        done = subprocess.run(
            ["git", "-C", folder, "-c", "core.fsmonitor=false", *arguments],
            input=stdin,
            capture_output=True,
            env=git_environment(environment),
            timeout=_MAX_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired as cause:
        raise disturbed(f"git in {folder} did not finish in {_MAX_SECONDS} seconds") from cause
    except FileNotFoundError as cause:
        raise MachineFault(
            "GIT_MISSING", "git is not on PATH", "install git with the system's package manager"
        ) from cause
    said = " ".join(done.stderr.decode(errors="replace").split())
    if done.returncode not in allowed and (full := full_disk([folder])):
        raise disturbed(full)
    if done.returncode not in allowed:
        raise UsageFault(
            "GIT_FAILED", f"git in {folder}: {said}", "check the repository and revision"
        )
    return done.stdout


@contextlib.contextmanager
def reading_blobs(repository: Path) -> Iterator[Callable[[str], Iterator[bytes]]]:
    """Lend a way to read blobs by git's names for them, all through one process."""

    def blob(name: str) -> Iterator[bytes]:
        assert reader.stdin and reader.stdout
        reader.stdin.write(f"{name}\n".encode())
        reader.stdin.flush()
        header = reader.stdout.readline().split()
        for left in range(int(header[2]) if len(header) == 3 else 0, 0, -files.CHUNK):
            yield reader.stdout.read(min(left, files.CHUNK))
        if len(header) != 3 or reader.stdout.read(1) != b"\n":
            raise UsageFault("GIT_FAILED", f"git cannot give {name}", "fetch the full history")

    command = ["git", "-C", str(repository), "cat-file", "--batch"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=git_environment()) as reader:
        deadline = threading.Timer(_MAX_SECONDS, reader.kill)
        deadline.start()
        try:
            yield blob
        finally:
            deadline.cancel()


def git_folders(path: Path) -> Sequence[Path]:
    """Return the `.git` entries that could hold a folder's history."""
    return [above / ".git" for above in (path, *path.parents) if (above / ".git").exists()]
