"""What the judge must know about one kind of test command. Each kind has a file beside this."""

import contextlib
import itertools
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from traaviis.substrates.repository.runners.command_line import CommandLine
from traaviis.substrates.repository.runners.probing import ProbeReport

_INTERPRETER = re.compile(r"(python|pypy)[\d.]*|(ba|da|z)?sh|node|ruby|perl|php|\.|source")

_DRIVEN_BY = {
    "make": ("Makefile", "makefile", "GNUmakefile"),
    "just": ("justfile", "Justfile"),
    "nox": ("noxfile.py",),
    "tox": ("tox.ini", "tox.toml"),
    **dict.fromkeys(("npm", "npx", "yarn", "pnpm"), ("package.json",)),
}

_TESTLIKE = re.compile(r"test|check|spec|verif|grade|run")


class Runner:
    """This base is any script: its exit code speaks, and so does a runner that it starts."""

    name = "exit_code"
    # Whether it says how each test ended.
    has_outcomes = False
    # Whether `arguments` load a probe, which reports the outcomes and plants the tripwires.
    is_probed = False
    # Any command may start any runner, so every task goes by the names of all of them.
    test_files = r".*_test\.(go|rb|sh|c|cc|cpp|exs) | test_.*\.(sh|rb) | .*_spec\.rb | .*\.bats"
    settings_files = r"[^/]*\.pth | (site|user)customize([./].*)? | \.coveragerc"
    # Files that hold its settings among others', so that only an edit to its part counts.
    shared_settings: tuple[str, ...] = ()
    # Its own code, where that is part of the subject.
    sources: tuple[str, ...] = ()

    def claims(self, command: CommandLine) -> bool:
        return True

    def arguments(self, command: CommandLine) -> list[str]:
        return command.args

    def settings_in(self, name: str, data: bytes) -> object:
        """Return its part of one of the `shared_settings`, or raise ValueError."""
        return data

    def outcomes(
        self, command: CommandLine, root: Path, probed: ProbeReport | None
    ) -> dict[str, str] | None:
        """Return how each test ended, once the command has exited in the workspace at `root`."""
        return dict(probed.tests) if probed else None

    def scripts(self, command: CommandLine, *, saw_all: bool) -> Iterator[str]:
        """Yield the files that it runs by name. `saw_all` says that a probe has named its tests."""
        words = [command.tool, *command.args]
        if command.tool.endswith("sh") and "-c" in command.args[:-1]:
            with contextlib.suppress(ValueError):
                script = command.args[command.args.index("-c") + 1]
                words = list(shlex.shlex(script, posix=True, punctuation_chars=True))
        starts_command, awaits_script = True, False
        if "doctest" in words:
            yield from (word for word in words if not word.endswith(".py"))
        for at, word in enumerate(words):
            # A program whose output goes on to be checked is the subject, unless its name says not.
            rest = itertools.takewhile(lambda later: later not in (";", "&&", "||"), words[at:])
            is_test = _TESTLIKE.search(word) or {"|", ">"}.isdisjoint(rest)
            yield from _DRIVEN_BY.get(word, ())
            if word in ("-c", "-e", "-m", "--eval") and awaits_script:
                awaits_script = word == "-e" and command.tool.endswith("sh")
            elif awaits_script and not word.startswith("-"):
                awaits_script = False
                yield from [word] if is_test else []
            elif starts_command and "/" in word:
                yield from [word] if is_test else []
            elif starts_command:
                awaits_script = _INTERPRETER.fullmatch(word) is not None
            starts_command = word in (";", "&&", "||", "|", "(", "exec", "!")
