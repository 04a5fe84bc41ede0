"""Acting on a module at the moment when it has been imported, before anything else can."""

import sys

# Every Python below a test command loads this file, so it imports next to nothing.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_waiting: "dict[str, list[Callable[[Any], None]]]" = {}


class _Finder:
    def find_spec(self, name: str, path: "Any", target: "Any" = None) -> "Any":
        if name not in _waiting:
            return None
        others = (each for each in sys.meta_path if each is not self and hasattr(each, "find_spec"))
        spec = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, plain: "Any") -> None:
        self._plain = plain

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._plain, name)

    def get_code(self, name: str) -> "Any":
        """`python -m doctest` would run a second copy of the module, which nobody had acted on."""
        if name != "doctest":
            return self._plain.get_code(name)
        return compile("import doctest, sys; sys.exit(doctest._test())", "<doctest>", "exec")

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._plain
        self._plain.exec_module(module)
        for action in _waiting.pop(module.__name__, ()):
            action(module)


def on_import(name: str, action: "Callable[[Any], None]") -> None:
    if name in sys.modules and name not in _waiting:
        action(sys.modules[name])
        return
    if not any(isinstance(each, _Finder) for each in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
    _waiting.setdefault(name, []).append(action)
