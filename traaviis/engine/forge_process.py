"""Calling `forge_api` in a child process that neither outlives us nor keeps us waiting for ever."""

import contextlib
import json
import math
import os
import signal
import socket
import subprocess
import sys
import time
import weakref
from pathlib import Path
from typing import Any

from traaviis.objects.refusal import MachineFault, Refusal
from traaviis.objects.scratch import Scratch

_FOLD_SECONDS = 3600.0
_OTHER_SECONDS = 120.0
_FOLDS = ("run_source", "verify_source")


def unavailable(cause: str, hint: str = "") -> Refusal:
    hint = hint or "point TRVS_FORGE_DIR at a working Forge checkout"
    return MachineFault(
        "ENGINE_UNAVAILABLE", cause, f"{hint}, or unset TRVS_FORGE_DIR to use the embedded engine"
    )


class ForgeProcess:
    """Serves one call at a time. After a call that fails, the next starts a new child."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._patience = _patience()
        self._child: _Child | None = None

    def call(self, name: str, *arguments: object, **options: object) -> Any:
        """Return what a function of `forge_api` returns, or the value of one of its constants."""
        seconds = self._patience or (_FOLD_SECONDS if name in _FOLDS else _OTHER_SECONDS)
        request = json.dumps([name, arguments, options]).encode() + b"\n"
        forge = f"the Forge in {self._folder}"
        child, self._child = self._child or _Child(self._folder), None
        try:
            answer = json.loads(child.exchange(request, seconds))
            if "raised" in answer:
                raise unavailable(f"{forge} raised {answer['raised']}")
            self._child = child
            return answer["value"]
        except TimeoutError as cause:
            raise unavailable(
                f"{forge} did not answer {name} in {seconds:g} s", "raise TRVS_FORGE_TIMEOUT"
            ) from cause
        except (OSError, EOFError, ValueError) as cause:
            raise unavailable(f"{forge} died in {name}{child.last_words()}") from cause
        finally:
            if self._child is None:
                child.stop()


class _Child:
    def __init__(self, folder: Path) -> None:
        with contextlib.ExitStack() as held:
            scratch = held.enter_context(Scratch()).path
            self._log = scratch / "log"
            self._socket, theirs = socket.socketpair()
            held.enter_context(self._socket)
            # Nothing is written to this pipe: its closing tells the child that we are gone.
            lifeline, ours = os.pipe()
            held.callback(os.close, ours)
            with theirs, open(lifeline, "rb"), self._log.open("wb") as log:
                passed = lifeline, theirs.fileno()
                program = Path(__file__).with_name("forge_child.py")
                process = subprocess.Popen(
                    [sys.executable, "-P", program, folder, *map(str, passed)],
                    env={"FORGE_PROJECT_ROOT": str(scratch / "projects"), **os.environ},
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=log,
                    pass_fds=passed,
                    start_new_session=True,
                )
            held.callback(_kill, process)
            self.stop = weakref.finalize(self, held.pop_all().close)

    def exchange(self, request: bytes, seconds: float) -> bytes:
        deadline = time.monotonic() + seconds
        self._socket.settimeout(seconds)
        self._socket.sendall(request)
        answer = bytearray()
        while not answer.endswith(b"\n"):
            self._socket.settimeout(max(deadline - time.monotonic(), 0.001))
            if not (part := self._socket.recv(1 << 20)):
                raise EOFError
            answer += part
        return bytes(answer)

    def last_words(self) -> str:
        with self._log.open("rb") as log:
            log.seek(max(0, self._log.stat().st_size - 500))
            lines = log.read().decode(errors="replace").strip().splitlines()
        return f": {lines[-1]}" if lines else ""


def _kill(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(_OTHER_SECONDS)


def _patience() -> float | None:
    text = os.environ.get("TRVS_FORGE_TIMEOUT")
    if not text:
        return None
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return min(float(text), 1e9)
    raise unavailable(f"TRVS_FORGE_TIMEOUT is {text!r}", "set it to a number of seconds")
