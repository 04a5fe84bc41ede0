"""`init`: a scaffold that holds no id."""

import tomllib
from pathlib import Path

import click

from traaviis.objects import files
from traaviis.objects.refusal import UsageFault
from traaviis.terminal.console import json_option, print_json, say, table

_TEMPLATES = Path(__file__).parent.with_name("templates")


def templates() -> dict[str, str]:
    """Return each template's description by its name."""
    found = sorted(_TEMPLATES.glob("*/env.toml"))
    return {
        file.parent.name: tomllib.loads(file.read_text("utf-8"))["description"] for file in found
    }


def init(
    destination: str | Path, template: str = "residency-repair", *, seed: int = 0, tasks: int = 6
) -> list[str]:
    """Write a template into a new or empty folder, and return its files.

    A template that lists no task gets `tasks` generated ones in each split, from `seed`.
    """
    if template not in templates():
        raise UsageFault(
            "TEMPLATE_UNKNOWN",
            f"there is no template {template!r}",
            f"choose one of {', '.join(templates())}",
        )
    with files.new_folder(Path(destination)) as folder:
        for path, entry in files.walk(_TEMPLATES / template, lambda _, e: e.name != "__pycache__"):
            if entry.is_file():
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (folder / path).write_bytes(Path(entry).read_bytes())
        if "task" not in tomllib.loads((folder / "env.toml").read_text("utf-8")):
            from traaviis.adapters.generated_tasks import generate_tasks

            generate_tasks(folder, template, seed, tasks)
        return sorted(path for path, entry in files.walk(folder) if entry.is_file())


@click.command("init")
@click.argument("destination", metavar="DIR", required=False)
@click.option("--template", default="residency-repair", show_default=True)
@click.option("--list", "listing", is_flag=True, help="List the templates.")
@click.option("--seed", default=0, show_default=True, help="For a template that generates tasks.")
@click.option(
    "--tasks",
    type=click.IntRange(1, 100_000),
    default=6,
    show_default=True,
    help="How many it generates for each of train, dev and test.",
)
@json_option
def command(
    destination: str | None, template: str, listing: bool, seed: int, tasks: int, as_json: bool
) -> None:
    """Start an environment in DIR: an env.toml, a small project, and an agent that solves it.

    \b
    Example:
      trvs init --template residency-repair lab
    """
    if listing and as_json:
        print_json(templates())
    elif listing:
        say("\n".join(table([list(row) for row in templates().items()])))
    elif destination is None:
        raise click.UsageError("give a DIR, or --list")
    elif as_json:
        print_json(
            {"template": template, "files": init(destination, template, seed=seed, tasks=tasks)}
        )
    else:
        written = init(destination, template, seed=seed, tasks=tasks)
        say(f"wrote {len(written)} files to {destination}")
        say(f"next: trvs pack {destination}")
