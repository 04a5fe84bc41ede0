"""Looking at functions and classes: what they run, and in which file they were written."""

import functools
import os
import sys
from collections.abc import Iterator
from typing import Any

# Tests may patch `os.path` while the probe is at work.
_realpath, _is_file = os.path.realpath, os.path.isfile


@functools.lru_cache(None)
def real(file: str) -> str:
    """Return a file's real path. Code that was compiled from a string has none."""
    return "" if file.startswith("<") else _realpath(file)


def origin(value: Any) -> "str | None":
    """Return the file that a function was written in, if it has one."""
    function = getattr(value, "fget", getattr(value, "__func__", value))
    name = getattr(getattr(function, "__code__", None), "co_filename", None)
    return _existing(name) if isinstance(name, str) else None


def definition(function: Any) -> "str | None":
    """Return the file that holds a test's own `def`, below any decorators."""
    for _ in range(20):
        function = getattr(function, "__wrapped__", function)
    name = getattr(getattr(function, "__code__", None), "co_name", "")
    return origin(function) if str(name).startswith("test") else None


def home(module: str) -> "str | None":
    file = getattr(sys.modules.get(module), "__file__", None)
    return real(file) if file else None


def behaviour(module: str) -> "Iterator[tuple[str, tuple[Any, Any]]]":
    """Yield each function, class and method of a module, with the code that it runs."""
    owners: list[tuple[str, Any]] = [(module, sys.modules.get(module))]
    for prefix, owner in owners:
        for name, value in list(getattr(owner, "__dict__", {}).items()):
            if callable(value) or isinstance(value, (property, classmethod, staticmethod)):
                yield f"{prefix}.{name}", (value, getattr(value, "__code__", None))
            if isinstance(value, type) and value.__module__ == prefix:
                owners.append((f"{prefix}.{name}", value))


def foreign(modules: "tuple[str, ...]", functions: bool = False) -> "dict[str, Any]":
    """Return the methods, and the functions if asked, that were written in another file.

    A runner that is part of the subject cannot be seen before the subject has run.
    """
    found = {}
    for module in modules:
        for name, (value, _) in behaviour(module):
            wanted = functions or "." in name[len(module) + 1 :]
            if wanted and not isinstance(value, type) and origin(value) != home(module):
                found[f"{name} from {os.path.basename(origin(value) or 'nowhere')}"] = value
    return found


def parts_of_case(case: Any) -> "Iterator[Any]":
    """Yield what decides a unittest case and was put there: by its classes, or on the instance."""
    deciding = ("assert", "fail", "run", "__call__", case._testMethodName)
    for owner in (case, *type(case).__mro__):
        if owner is case or owner.__module__ not in ("builtins", "unittest.case"):
            written_in = None if owner is case else home(owner.__module__)
            for name, value in list(vars(owner).items()):
                is_code = name.startswith(deciding) and hasattr(value, "__code__")
                if is_code and origin(value) != written_in:
                    yield value


@functools.lru_cache(None)
def _existing(name: str) -> "str | None":
    return real(name) if _is_file(name) else None
