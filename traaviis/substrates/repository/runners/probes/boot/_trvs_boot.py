"""Loaded by every Python below a shell, `make`, `tox` or a grader, to wait for a test runner."""

import os
import sys

sys.path.append(os.path.dirname(os.path.dirname(os.path.realpath(__file__))))

from _trvs_imports import TYPE_CHECKING, on_import

if TYPE_CHECKING:
    from typing import Any


def _probe_pytest(config: "Any") -> None:
    plain = config._prepareconfig

    def prepare(args: "Any" = None, *rest: "Any", **named: "Any") -> "Any":
        from _trvs_probe import current, is_nested

        if not is_nested() and not current().depth:
            given = sys.argv[1:] if args is None else args if isinstance(args, list) else [args]
            args = ["-p", "_trvs_pytest", *map(str, given)]
        return plain(args, *rest, **named)

    config._prepareconfig = prepare


def _probe_unittest(unittest: "Any") -> None:
    # The pytest probe imports unittest for its tripwires, and has no use for its runner.
    if "_trvs_unittest" not in sys.modules:
        from _trvs_probe import is_nested
        from _trvs_unittest import attach

        if not is_nested():
            attach()


on_import("_pytest.config", _probe_pytest)
on_import("unittest", _probe_unittest)
# doctest imports unittest, whose probe must then wait until doctest is whole.
on_import("doctest", lambda doctest: None)
