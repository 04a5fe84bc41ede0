"""What to run, under which limits, and how it ended."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from traaviis.objects.refusal import ToolUnavailable
from traaviis.sandbox.workspace import Workspace

WORKSPACE = "/workspace"
HOME = "/home/agent"
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"


@dataclass(frozen=True)
class Limits:
    """What one sandbox may use, over all its processes. Threads count as processes."""

    memory: int = 4 << 30
    processes: int = 1024
    disk: int = 2 << 30


@dataclass(frozen=True)
class Confinement:
    """How the person at the keyboard wants things run. No task or package can change it."""

    limits: Limits = Limits()
    trusted_local: bool = False
    # Build toolchains from their locks, and use no layer that came from elsewhere.
    rebuild: bool = False


class Mount(NamedTuple):
    """A host path, and where it appears. For a link, `source` is what it points to."""

    source: str
    target: str
    writable: bool = False
    link: bool = False


class Conversation(Protocol):
    """The other end of a program's standard input and output."""

    def greet(self) -> bytes: ...

    def hear(self, printed: bytes) -> bytes:
        """Take what was printed, which is empty at its end, and return the answer."""

    @property
    def is_over(self) -> bool: ...


@dataclass(frozen=True)
class Launch:
    """One program to run in a sandbox, and all that it may see."""

    argv: Sequence[str]
    timeout: float
    environment: Mapping[str, str] = field(default_factory=dict)
    workspace: Workspace | None = None
    cwd: str = "."
    mounts: Sequence[Mount] = ()
    stdin: bytes | None = None
    conversation: Conversation | None = None
    descriptors: Sequence[int] = ()
    max_output: int = 1 << 20
    keep_tail: bool = False
    network: bool = False
    allowed_hosts: Sequence[str] = ()
    limits: Limits | None = None
    # Where the workspace appears. `WORKSPACE` is then a link to it.
    workdir: str = WORKSPACE
    # Empty private folders to make.
    folders: Sequence[str] = ()
    # With a copy, put /tmp and the home folder on its mount, so that files can be renamed into it.
    tmp_in_workspace: bool = False
    # Called once the sandbox stands. The program starts, and so does its clock, when it returns.
    on_ready: Callable[[], None] = lambda: None

    def writable_folders(self) -> list[str]:
        folders = [mount.source for mount in self.mounts if mount.writable]
        return [*folders, str(self.workspace.folder)] if self.workspace else folders


@dataclass(frozen=True)
class Outcome:
    """`termination` is `exited`, `timed_out`, or the limit passed, such as `memory_limit`."""

    termination: str
    exit_code: int | None
    stdout: bytes
    stderr: bytes
    stdout_truncated: bool
    stderr_truncated: bool
    seconds: float
    # How the machine changed under the program, if it was seen to.
    disturbed: str | None = None

    def last_words(self) -> str:
        """Return the end of what was printed, for an error message."""
        printed = (self.stderr.strip() or self.stdout.strip()).decode(errors="replace")
        return " ".join(printed.splitlines()[-4:])[-600:] or self.termination


class LaunchFailed(ToolUnavailable):
    """The program never started."""

    @classmethod
    def of(cls, program: str, why: str) -> LaunchFailed:
        return cls(
            "LAUNCH_FAILED",
            f"could not start {program}: {why}",
            "check that it is executable; `--mount PATH` shows the sandbox more of the host",
        )


class Cancelled(Exception):
    """The command is stopping, so this launch was killed and has no outcome."""
