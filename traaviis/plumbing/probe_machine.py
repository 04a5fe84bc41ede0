"""`probe-machine`: what this installation can do."""

import platform
import shutil

import click

from traaviis import __version__
from traaviis.engine.engines import load_engine
from traaviis.objects import layout
from traaviis.objects.canonical import Document
from traaviis.objects.refusal import Refusal, StoreMissing
from traaviis.objects.store import Store
from traaviis.sandbox.launch import Confinement
from traaviis.sandbox.sandbox import Sandbox
from traaviis.terminal.console import print_json
from traaviis.terminal.options import require_linux


def probe_machine() -> Document:
    """Describe this installation. A missing part is reported, and is no failure."""
    sandbox: Document = {"available": False, "program": shutil.which("bwrap")}
    try:
        require_linux()
        with Sandbox(Confinement()) as found:
            sandbox |= {"available": True, "workspaces": "overlay" if found.overlays else "copy"}
            cache: str | None = str(found.cache.root)
    except Refusal as refusal:
        sandbox["problem"], cache = refusal.cause, None
    store: Document = {"path": str(layout.locate()), "format": None}
    try:
        with Store():
            store["format"] = layout.FORMAT
    except Refusal as refusal:
        store["problem"] = None if isinstance(refusal, StoreMissing) else refusal.cause
    try:
        engine = load_engine().info()
    except Refusal as refusal:
        engine = {"engine": None, "engine_problem": f"{refusal.cause}; {refusal.hint}"}
    return {
        **engine,
        "traaviis": __version__,
        "python": platform.python_version(),
        "git": shutil.which("git"),
        "sandbox": sandbox,
        "store": store,
        "cache": cache,
    }


@click.command("probe-machine")
def command() -> None:
    """Print what `trvs doctor` finds, as JSON.

    \b
    Example:
      trvs probe-machine
    """
    print_json(probe_machine())
