"""`doctor`: what this machine can do, and how to get what it lacks."""

import platform
import shutil

import click

from traaviis import __version__
from traaviis.engine.engines import load_engine
from traaviis.objects import layout
from traaviis.objects.canonical import Document
from traaviis.objects.refusal import Refusal, StoreMissing
from traaviis.objects.store import Store
from traaviis.plumbing.console import json_option, print_json, say, table
from traaviis.plumbing.options import require_linux
from traaviis.sandbox.launch import Confinement
from traaviis.sandbox.sandbox import Sandbox

_HOW_TO_GET_A_SANDBOX = """\
To get a sandbox:
  Debian, Ubuntu   sudo apt-get install bubblewrap
  Ubuntu 24.04+    also let it make user namespaces:
                     sudo apt-get install apparmor-profiles
                     sudo ln -s /usr/share/apparmor/extra-profiles/bwrap-userns-restrict \\
                       /etc/apparmor.d/
                     sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict
  Fedora           sudo dnf install bubblewrap
  In a container   install it inside, and start the container with
                     --security-opt seccomp=unconfined --security-opt apparmor=unconfined
                     --security-opt systempaths=unconfined
  macOS, Windows   run trvs in a Linux virtual machine, such as Lima or WSL 2"""


def doctor() -> Document:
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


def _engine_rows(found: Document) -> list[list[str]]:
    if found["engine"] is None:
        return [["engine", f"MISSING: {found['engine_problem']}"]]
    problems = found["verifier_problems"]
    working = [name for name in ("reference", "native", "oracle") if name not in problems]
    return [
        ["engine", f"{found['engine_version']} ({found.get('engine_dir') or found['engine']})"],
        ["verifiers", ", ".join(working)],
        *([name, f"MISSING: {why}"] for name, why in problems.items()),
    ]


@click.command("doctor", epilog=f"\b\n{_HOW_TO_GET_A_SANDBOX}")
@json_option
def command(as_json: bool) -> None:
    """Check the sandbox, git, the store, the cache and the world engine.

    \b
    Example:
      trvs doctor
    """
    found = doctor()
    if as_json:
        print_json(found)
        return
    sandbox, store = found["sandbox"], found["store"]
    working = f"{sandbox['program']}, with {sandbox.get('workspaces')} workspaces"
    rows = [
        ["traaviis", f"{found['traaviis']} on Python {found['python']}"],
        ["sandbox", working if sandbox["available"] else f"MISSING: {sandbox['problem']}"],
        ["git", found["git"] or "MISSING: install it with the system's package manager"],
        ["store", store.get("problem") or (store["path"] if store["format"] else "none here yet")],
        ["cache", found["cache"] or "-"],
        *_engine_rows(found),
    ]
    say("\n".join(table(rows)))
    if not sandbox["available"]:
        say(f"\n{_HOW_TO_GET_A_SANDBOX}")
