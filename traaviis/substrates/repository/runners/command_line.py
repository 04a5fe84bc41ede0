"""A test command as a runner reads it."""

import re
from typing import Annotated

from msgspec import Meta, Struct

from traaviis.objects import paths
from traaviis.objects.documents import Argument
from traaviis.objects.refusal import Refusal

PYTHON = re.compile(r"(python|pypy)[\d.]*")


class CommandLine(Struct, dict=True):
    tool: Annotated[str, Meta(pattern=r"\A[^\x00]+\Z")]
    args: list[Argument] = []
    cwd: str = "."
    report: str | None = None

    @property
    def is_python(self) -> bool:
        return PYTHON.fullmatch(self.tool) is not None

    @property
    def script_at(self) -> int | None:
        """Return where the script stands in the arguments of a Python command."""
        for at, word in enumerate(self.args if self.is_python else ()):
            if not word.startswith("-") and self.args[at - 1 : at] not in (["-W"], ["-X"]):
                return at
        return None

    def module_at(self, module: str) -> int | None:
        """Return where `-m MODULE` stands in the arguments of a Python command."""
        if not (self.is_python or self.tool == "coverage"):
            return None
        pairs = list(zip(self.args, self.args[1:], strict=False))
        return pairs.index(("-m", module)) if ("-m", module) in pairs else None

    def in_tree(self, path: str) -> str | None:
        """Return the tree's path for one that is relative to this command's folder."""
        try:
            return paths.normalize(f"{self.cwd}/{path}", "") if path[:1] != "/" else None
        except Refusal:
            return None
