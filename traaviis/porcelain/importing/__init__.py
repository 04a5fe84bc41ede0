"""`import`: tasks from elsewhere, as an `env.toml` folder."""

from importlib import import_module

import click

_SOURCES = ("git", "swebench", "harbor")


class _Sources(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_SOURCES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"{__name__}.{cmd_name}").command if cmd_name in _SOURCES else None


@click.group("import", cls=_Sources)
def command() -> None:
    """Make an env.toml folder from git history, SWE-bench rows or Harbor tasks.

    \b
    Example:
      trvs import git . --into lab --requirement pytest -- python -m pytest
    """
