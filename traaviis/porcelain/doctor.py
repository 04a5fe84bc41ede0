"""`doctor`: what this machine can do, and how to get what it lacks."""

import click

from traaviis.objects.canonical import Document
from traaviis.plumbing.probe_machine import probe_machine
from traaviis.terminal.console import json_option, print_json, say, table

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
    return probe_machine()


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
    sandbox, kept = found["sandbox"], found["store"]
    working = f"{sandbox['program']}, with {sandbox.get('workspaces')} workspaces"
    rows = [
        ["traaviis", f"{found['traaviis']} on Python {found['python']}"],
        ["sandbox", working if sandbox["available"] else f"MISSING: {sandbox['problem']}"],
        ["git", found["git"] or "MISSING: install it with the system's package manager"],
        ["store", kept.get("problem") or (kept["path"] if kept["format"] else "none here yet")],
        ["cache", found["cache"] or "-"],
        *_engine_rows(found),
    ]
    say("\n".join(table(rows)))
    if not sandbox["available"]:
        say(f"\n{_HOW_TO_GET_A_SANDBOX}")
