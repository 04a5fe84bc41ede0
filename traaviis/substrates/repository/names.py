"""Finding the tests that an id stands for, however a person or a test log spelled it."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property

from traaviis.substrates.repository.observations import Observation

# As unittest prints a test. From Python 3.11 on, the brackets repeat the method's name.
_AS_PRINTED = re.compile(r"(\w+) \(([\w.]+?)(?:\.\1)?\)")


class Names:
    """Finds the tests that an id stands for."""

    def __init__(self, *runs: Observation) -> None:
        self._tests = {test for run in runs for test in run.tests or ()}
        self._titles = [pair for run in runs for pair in run.told.titles.items()]

    def matching(self, wanted: str) -> set[str]:
        if wanted in self._tests:
            return {wanted}
        if wanted in self._aliases:
            return self._aliases[wanted]
        if printed := _AS_PRINTED.fullmatch(wanted):
            return {f"{printed[2]}.{printed[1]}"} & self._tests
        if wanted.count("[") > wanted.count("]"):
            cases = self._aliases.get(wanted.partition("[")[0], ())
            return {test for test in cases if test.startswith(wanted)}
        return set()

    def expand(self, wanted: Iterable[str]) -> set[str]:
        """An id that matches nothing stands for itself, and so for a missing test."""
        return {test for each in wanted for test in self.matching(each) or [each]}

    @cached_property
    def _aliases(self) -> dict[str, set[str]]:
        aliases: dict[str, set[str]] = {}
        for test in self._tests:
            for alias in _aliases_of(test):
                aliases.setdefault(alias, set()).add(test)
        for test, title in self._titles:
            aliases.setdefault(title, set()).add(test)
        return aliases


def _aliases_of(test: str) -> Iterator[str]:
    """A test answers to its file, class or function, to its bare name, and to a cut id."""
    yield from (test[: mark.start()] for mark in re.finditer(r"::|\[", test))
    yield test.replace("::", ".")
    yield test.rpartition("::" if "::" in test else ".")[2]
    if "[" in test.partition(" ")[0]:
        yield test.partition(" ")[0]
        yield " ".join(test.split())
