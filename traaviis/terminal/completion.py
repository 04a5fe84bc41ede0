"""Shell completion for names: those in the store, and else the shell's own files."""

import click
from click.shell_completion import CompletionItem

from traaviis.objects import refs
from traaviis.objects.refusal import Refusal
from traaviis.objects.store import Store

_PATHS = ("DIR", "FILE", "PATH", "ARGV...")
# The refs that a parameter can name, by a word of its name or its placeholder.
_KINDS = {
    "ENV": ["envs/"],
    "TASK": ["tasks/"],
    "EPISODE": [],
    "NAME": ["evals/", "batches/", "envs/"],
}


class _Completing(click.types.StringParamType):
    def __init__(self, prefixes: list[str]) -> None:
        self._prefixes = prefixes

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        try:
            with Store() as store:
                names = [
                    ref.removeprefix(prefix)
                    for prefix in self._prefixes
                    for ref in refs.listing(store, prefix + incomplete)
                ]
        except Refusal:
            names = []
        return [*map(CompletionItem, dict.fromkeys(names))] or [CompletionItem(incomplete, "file")]


def offer_names(command: click.Command) -> None:
    """Give a command's arguments, and its options that take a path, something to complete to."""
    for param in command.params:
        spelled = (param.metavar or str(param.name)).upper()
        if param.type is not click.STRING:
            continue
        if spelled.strip("[]") in (*_PATHS, "DEST", "WORLD"):
            param.type = _Completing([])
        elif isinstance(param, click.Argument) or spelled == "ENV":
            kinds = (prefixes for word, prefixes in _KINDS.items() if spelled.startswith(word))
            param.type = _Completing(next(kinds, _KINDS["NAME"]))
