"""`python -m unittest`."""

from collections.abc import Iterator

from traaviis.substrates.repository.runners.command_line import CommandLine
from traaviis.substrates.repository.runners.probing import PROBES
from traaviis.substrates.repository.runners.runner import Runner


class Unittest(Runner):
    name = "unittest"
    has_outcomes = is_probed = True
    test_files = r"test_.*\.py"

    def claims(self, command: CommandLine) -> bool:
        return command.module_at(self.name) is not None

    def arguments(self, command: CommandLine) -> list[str]:
        at = command.module_at(self.name) or 0
        return [*command.args[:at], f"{PROBES.target}/_trvs_unittest.py", *command.args[at + 2 :]]

    def scripts(self, command: CommandLine, *, saw_all: bool) -> Iterator[str]:
        if not (saw_all or "--doctest-modules" in command.args):
            named = (argument.partition("::")[0] for argument in command.args)
            yield from (name for name in named if name.endswith(".py"))
