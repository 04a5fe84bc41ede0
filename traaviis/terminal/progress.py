"""Live progress on stderr: a line for each episode, and on a terminal a line that keeps count."""

import shutil
import sys
import time

from traaviis.runs.evaluating import Progress
from traaviis.runs.records import Record
from traaviis.terminal.console import say
from traaviis.terminal.printing import one_line

# Past this many episodes only trouble gets a line of its own.
_MAX_LINES = 200
_TERMINAL_SECONDS = 0.1
_LOG_SECONDS = 10


class ConsoleProgress(Progress):
    """Progress for a person, or for a log file."""

    def __init__(self) -> None:
        self._on_terminal = sys.stderr.isatty()
        self._planned = self._done = self._solved = self._lines = 0
        self._began = self._drawn = time.monotonic()

    def begin(self, name: str, planned: int, done: int) -> None:
        self._planned, self._done, self._solved, self._lines = planned, done, 0, 0
        say(f"{name}: {planned} to run" + (f", {done} of them kept" if done else ""), err=True)

    def finished(self, record: Record) -> None:
        self._done += 1
        self._solved += record.solved
        if (self._planned <= _MAX_LINES or record.status != "ok") and self._lines < _MAX_LINES:
            self._lines += 1
            self.end()
            count = f"[{self._done:>{len(str(self._planned))}}/{self._planned}]"
            color = "green" if record.solved else "yellow" if record.status == "ok" else "red"
            say(f"{count} {one_line(record)}", err=True, color=color)
        self.waiting()

    def waiting(self) -> None:
        now = time.monotonic()
        if now - self._drawn < (_TERMINAL_SECONDS if self._on_terminal else _LOG_SECONDS):
            return
        self._drawn = now
        minutes, seconds = divmod(int(now - self._began), 60)
        status = f"{self._done}/{self._planned} done, {self._solved} solved, {minutes}:{seconds:02}"
        if self._on_terminal:
            sys.stderr.write(f"\r\x1b[K{status[: shutil.get_terminal_size().columns - 1]}")
            sys.stderr.flush()
        else:
            say(status, err=True)

    def end(self) -> None:
        if self._on_terminal:
            sys.stderr.write("\r\x1b[K")
