"""Attending a child process: its output in flat memory, its deadline, and being told to stop."""

import contextlib
import ctypes
import os
import select
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Self

from traaviis.objects import files
from traaviis.sandbox.disturbance import STOPPED, Clock, wait_for
from traaviis.sandbox.launch import Cancelled, Conversation, Launch, Outcome
from traaviis.sandbox.modes import UMASK
from traaviis.sandbox.reaper import Reaper
from traaviis.sandbox.surroundings import signal_reset

# How long a step that takes milliseconds may take on a machine that is in trouble.
PATIENCE_SECONDS = 300

_PATROL_SECONDS = 0.05
_MAX_UNSAID_BYTES = 16 << 20

# Pythons that are built for old systems, as conda's are, have no `os.memfd_create`.
_LIBC = ctypes.CDLL(None, use_errno=True)
_CLOSE_ON_EXEC = 1


def memory_file(data: bytes) -> int:
    """Return a descriptor that reads `data` and has no name."""
    descriptor: int = _LIBC.memfd_create(b"trvs", _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    files.write_all(descriptor, data)
    os.lseek(descriptor, 0, os.SEEK_SET)
    return descriptor


class Supervisor(NamedTuple):
    """What all launches of a sandbox share, in order to be timed and stopped."""

    # A descriptor that becomes readable when every launch must stop.
    cancel: int
    reaper: Reaper
    clock: Clock


class _Stream:
    def __init__(self, limit: int, keep_tail: bool) -> None:
        self.listener: Callable[[bytes], None] | None = None
        self.kept = bytearray()
        self.truncated = False
        self._excess = slice(0, -limit) if keep_tail else slice(limit, None)
        self._limit = limit

    def take_from(self, descriptor: int) -> bool:
        """Read once, and say whether the stream is still open."""
        data = os.read(descriptor, 1 << 16)
        if self.listener:
            self.listener(data)
        self.kept += data
        if len(self.kept) > self._limit:
            self.truncated = True
            del self.kept[self._excess]
        return bool(data)


class _Speaker:
    """Writes a conversation's answers without ever waiting for the program to read them."""

    def __init__(self, conversation: Conversation) -> None:
        self.their_end, self.descriptor = os.pipe()
        os.set_blocking(self.descriptor, False)
        self.unsaid = bytearray(conversation.greet())
        self._conversation = conversation

    def hear(self, printed: bytes) -> None:
        answer = self._conversation.hear(printed)
        self.unsaid += answer if self.descriptor >= 0 else b""

    def speak(self) -> None:
        try:
            while self.unsaid:
                del self.unsaid[: os.write(self.descriptor, self.unsaid)]
        except BlockingIOError:
            # A program that never reads its answers gets no more of them.
            if len(self.unsaid) < _MAX_UNSAID_BYTES:
                return
        except BrokenPipeError:
            pass
        else:
            if not self._conversation.is_over:
                return
        self.close()

    def close(self) -> None:
        if self.descriptor >= 0:
            os.close(self.descriptor)
        self.descriptor = -1
        self.unsaid.clear()


class Child:
    """A process in a session of its own, so that only its supervisor signals it."""

    def __init__(
        self,
        launch: Launch,
        argv: Sequence[str],
        environment: Mapping[str, str],
        descriptors: Sequence[int],
        supervisor: Supervisor,
        cwd: str = "/",
    ) -> None:
        self._timeout = launch.timeout
        self._clock = supervisor.clock
        self._start_clock()
        stdin = subprocess.DEVNULL if launch.stdin is None else memory_file(launch.stdin)
        self._cancel = supervisor.cancel
        pipes = [os.pipe(), os.pipe()]
        self._streams = {read: _Stream(launch.max_output, launch.keep_tail) for read, _ in pipes}
        self._open_streams = dict(self._streams)
        self._speaker = _Speaker(launch.conversation) if launch.conversation else None
        if self._speaker:
            stdin, self._streams[pipes[0][0]].listener = self._speaker.their_end, self._speaker.hear
        try:
            self._process = subprocess.Popen(
                [*signal_reset(), *argv],
                stdin=stdin,
                stdout=pipes[0][1],
                stderr=pipes[1][1],
                env={**environment, **supervisor.reaper.environment},
                cwd=cwd,
                pass_fds=descriptors,
                start_new_session=True,
                umask=UMASK,
            )
        except BaseException:
            self._close_streams()
            raise
        finally:
            for _, write in pipes:
                os.close(write)
            if stdin != subprocess.DEVNULL:
                os.close(stdin)

    def attend(self, patrol: Callable[[], str | None]) -> str:
        """Collect output until the child exits or must be ended, and return which it was."""
        poller = select.poll()
        open_streams = self._open_streams
        for descriptor in (self._cancel, *open_streams):
            poller.register(descriptor, select.POLLIN)
        self._start_clock()
        deadline, next_patrol = self._began + self._timeout, self._began + _PATROL_SECONDS
        pause = 0.00005
        while not self._has_exited():
            now = self._clock.now()
            if now >= deadline:
                return "timed_out"
            if now >= next_patrol:
                if passed := patrol():
                    return passed
                next_patrol = self._clock.now() + _PATROL_SECONDS
            wait = max(0, min(next_patrol, deadline) - now)
            if not open_streams:
                # The streams close a moment before the exit can be seen.
                time.sleep(min(pause, wait))
                pause, wait = min(2 * pause, _PATROL_SECONDS), 0
            if self._speaker:
                self._speaker.speak()
                wait = min(wait, 0.001) if self._speaker.unsaid else wait
            for descriptor, _ in poller.poll(1000 * wait):
                if descriptor == self._cancel:
                    raise Cancelled
                if not open_streams[descriptor].take_from(descriptor):
                    poller.unregister(descriptor)
                    del open_streams[descriptor]
        return "exited"

    def end(self) -> int:
        """Kill what is left of the child's process group, and return its exit status."""
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            wait_for(lambda: self._process.poll() is not None, PATIENCE_SECONDS, "a process to die")
        return self._process.returncode

    def outcome(self, termination: str, exit_code: int | None) -> Outcome:
        for descriptor, stream in self._open_streams.items():
            os.set_blocking(descriptor, False)
            with contextlib.suppress(BlockingIOError):
                # No more than a pipe can hold: outside a sandbox, a writer may have survived.
                for _ in range(32):
                    if not stream.take_from(descriptor):
                        break
        stdout, stderr = self._streams.values()
        return Outcome(
            termination,
            exit_code if termination == "exited" else None,
            bytes(stdout.kept),
            bytes(stderr.kept),
            stdout.truncated,
            stderr.truncated,
            max(0, self._clock.now() - self._began),
            STOPPED if self._clock.long_stops > self._earlier_stops else None,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.end()
        finally:
            self._close_streams()

    def _start_clock(self) -> None:
        self._began, self._earlier_stops = self._clock.now(), self._clock.long_stops

    def _has_exited(self) -> bool:
        # Not reaped yet, so that its id stays ours until the group is killed.
        flags = os.WEXITED | os.WNOHANG | os.WNOWAIT
        return os.waitid(os.P_PID, self._process.pid, flags) is not None

    def _close_streams(self) -> None:
        if self._speaker:
            self._speaker.close()
        for descriptor in self._streams:
            os.close(descriptor)
