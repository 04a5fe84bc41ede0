"""One launch with no sandbox, for `--trusted-local`."""

import re
import shutil
from pathlib import Path

from traaviis.sandbox.launch import HOME, WORKSPACE, Launch, LaunchFailed, Outcome
from traaviis.sandbox.supervise import Child, Supervisor


def run(launch: Launch, home: Path, supervisor: Supervisor) -> Outcome:
    """Run on the host. Nothing can be mounted, so paths in the sandbox become the host's."""
    places = {mount.target: mount.source for mount in launch.mounts if not mount.link}
    places[HOME] = str(home)
    if launch.workspace:
        places[WORKSPACE] = str(launch.workspace.root)
    targets = "|".join(map(re.escape, sorted(places, key=len, reverse=True)))
    inside = re.compile(rf"(?<![^:=])({targets})(?![^/:])")

    def on_host(text: str) -> str:
        return inside.sub(lambda match: places[match[1]], text)

    argv = [on_host(word) for word in launch.argv]
    environment = {name: on_host(value) for name, value in launch.environment.items()}
    if launch.tmp_in_workspace:
        (home / "tmp").mkdir()
        environment.setdefault("TMPDIR", str(home / "tmp"))
    cwd = launch.workspace.root / launch.cwd if launch.workspace else home
    # Checked here because the program may be started through `env`, which only exits with 127.
    program = str(cwd / argv[0]) if "/" in argv[0] else argv[0]
    if not shutil.which(program, path=environment["PATH"]):
        raise LaunchFailed.of(launch.argv[0], "it is missing or not executable")
    launch.on_ready()
    try:
        child = Child(launch, argv, environment, launch.descriptors, supervisor, str(cwd))
    except OSError as cause:
        raise LaunchFailed.of(launch.argv[0], cause.strerror or str(cause)) from cause
    with child:
        termination = child.attend(lambda: None)
        status = child.end()
        # Spell a signal as a shell and bubblewrap do.
        return child.outcome(termination, status if status >= 0 else 128 - status)
