"""Django and SymPy, which are tested by a runner in their own source."""

from collections.abc import Iterator

from traaviis.substrates.repository.runners.command_line import CommandLine
from traaviis.substrates.repository.runners.probing import PROBES
from traaviis.substrates.repository.runners.runner import Runner


class _OwnScript(Runner):
    has_outcomes = is_probed = True
    script: str

    def claims(self, command: CommandLine) -> bool:
        at = command.script_at
        return at is not None and command.in_tree(command.args[at]) == self.script

    def arguments(self, command: CommandLine) -> list[str]:
        at = command.script_at
        return [*command.args[:at], f"{PROBES.target}/_trvs_{self.name}.py", *command.args[at:]]

    def scripts(self, command: CommandLine, *, saw_all: bool) -> Iterator[str]:
        yield command.args[command.script_at or 0]


class Django(_OwnScript):
    name, script = "django", "tests/runtests.py"
    sources = ("django/test/runner.py", "django/test/testcases.py")


class SymPy(_OwnScript):
    name, script = "sympy", "bin/test"
    sources = (
        "bin/get_sympy.py", "sympy/testing/pytest.py", "sympy/testing/runtests.py",
        "sympy/utilities/pytest.py", "sympy/utilities/runtests.py",
    )  # fmt: skip
