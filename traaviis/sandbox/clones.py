"""Commits of other machines' repositories, fetched once with the user's own git settings."""

import os
import re
from pathlib import Path
from posixpath import normpath

from traaviis.objects import files, ids
from traaviis.objects.refusal import UsageFault
from traaviis.sandbox.cache import Cache
from traaviis.sandbox.git import git

CLONES = "clones"

_URL = re.compile(r"(https?|ssh|git)://|\w[\w.-]*@[\w.-]+:")
_COMMIT = re.compile(r"[0-9a-f]{40}")


def is_url(text: str) -> bool:
    return _URL.match(text) is not None


def commit_in(repository: Path, revision: str) -> str | None:
    wanted = ("--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
    return git(repository, "rev-parse", *wanted, allowed=(0, 1)).decode().strip() or None


def fetch(url: str, revision: str) -> tuple[Path, str]:
    """Return a repository in the cache, and the commit there. No history is fetched."""
    cache, name = Cache(), ids.object_id(url.encode())[-32:]
    clone, ref = cache.root / CLONES / name, f"refs/kept/{ids.object_id(revision.encode())[-32:]}"
    with cache.turn(f"clone-{name}"):
        if not (clone / "whole").exists():
            files.remove(clone)
            clone.mkdir(parents=True)
            git(clone, "init", "--quiet", "--bare", "--template=")
            git(clone, "config", "remote.origin.url", url)
            (clone / "whole").touch()
        # Any other name may have moved.
        if not (_COMMIT.fullmatch(revision) and commit_in(clone, ref)):
            # A command that was killed leaves this behind, and we hold the only turn.
            (clone / "shallow.lock").unlink(missing_ok=True)
            options = ("--quiet", "--depth=1", "--no-tags", "--no-auto-gc", "--end-of-options")
            try:
                wanted = f"+{revision}:{ref}"
                git(clone, "fetch", *options, url, wanted, environment={"GIT_TERMINAL_PROMPT": "0"})
            except UsageFault as refusal:
                said = refusal.cause.removeprefix(f"git in {clone}: ")
                hint = "check the address and the revision; git's `insteadOf` can name a mirror"
                raise UsageFault(
                    "GIT_FAILED", f"cannot fetch {revision}: {said}", hint
                ) from refusal
        return clone, str(commit_in(clone, ref))


def submodule(repository: Path, commit: str, path: str, inner_commit: str) -> Path:
    """Return a repository that has a submodule's commit: its checkout, or else one in the cache."""
    if (repository / path / ".git").exists() and commit_in(repository / path, inner_commit):
        return repository / path
    listed = git(repository, "config", "-z", "--list", "--blob", f"{commit}:.gitmodules")
    settings = dict(line.partition("\n")[::2] for line in os.fsdecode(listed).split("\0"))
    names = (key.removesuffix("path") for key, value in settings.items() if value == path)
    url = next(filter(None, (settings.get(f"{name}url") for name in names)), "")
    if url.startswith(("./", "../")):
        origin = git(repository, "config", "remote.origin.url", allowed=(0, 1)).decode().strip()
        start = _URL.match(origin)
        url = start[0] + normpath(f"{origin[start.end() :]}/{url}") if start else url
    # A subject must not name a folder of this machine.
    if not is_url(url):
        cause = f"the submodule {path} is not checked out, and has no address to fetch it from"
        raise UsageFault("GIT_FAILED", cause, "run `git submodule update --init` in the clone")
    return fetch(url, inner_commit)[0]
