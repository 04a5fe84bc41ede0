"""Running git on the host, over trees and history but never a subject's hooks or filters."""

import os
import subprocess
from collections.abc import Container, Mapping
from pathlib import Path

from traaviis.objects.refusal import MachineFault, UsageFault


def git_environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """Return the host's variables, less those that would point git at another repository."""
    kept = {
        key: value
        for key, value in os.environ.items()
        if not key.startswith("GIT_") or key.startswith("GIT_CONFIG_")
    }
    return {**kept, "LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0", **(extra or {})}


def git(
    folder: Path,
    *arguments: str,
    stdin: bytes = b"",
    environment: Mapping[str, str] | None = None,
    allowed: Container[int] = (0,),
) -> bytes:
    """Return what git prints."""
    try:
        done = subprocess.run(
            ["git", "-C", folder, "-c", "core.fsmonitor=false", *arguments],
            input=stdin,
            capture_output=True,
            env=git_environment(environment),
            check=False,
        )
    except FileNotFoundError as cause:
        raise MachineFault(
            "GIT_MISSING", "git is not on PATH", "install git with the system's package manager"
        ) from cause
    if done.returncode not in allowed:
        said = " ".join(done.stderr.decode(errors="replace").split())
        raise UsageFault(
            "GIT_FAILED", f"git in {folder}: {said}", "check the repository and revision"
        )
    return done.stdout
