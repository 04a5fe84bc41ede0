"""Asking git which new files a subject ignores."""

import os

from traaviis.objects import paths
from traaviis.objects.store import Objects
from traaviis.objects.trees import Snapshot
from traaviis.sandbox.git import git
from traaviis.sandbox.sandbox import Sandbox

_NO_SETTINGS = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


def ignored_by_git(
    sandbox: Sandbox, objects: Objects, tree: Snapshot, candidates: list[str]
) -> set[str]:
    """Go by the subject's original `.gitignore` files alone. A folder ends with a slash."""
    folders = {"", *(f"{up}/" for path in candidates for up in paths.parents(path.rstrip("/")))}
    rules = [file for folder in folders if (file := f"{folder}.gitignore") in tree.files]
    if not (candidates and rules):
        return set()
    with sandbox.folder() as root:
        for folder in (".git/objects", ".git/refs"):
            (root / folder).mkdir(parents=True)
        (root / ".git/HEAD").write_bytes(b"ref: refs/heads/main\n")
        for file in rules:
            (root / file).parent.mkdir(parents=True, exist_ok=True)
            (root / file).write_bytes(tree.content(objects, file))
        # With a slash, git would ask about what is inside a folder. So each is made instead.
        for path in candidates:
            if path.endswith("/") and not any(up in rules for up in paths.parents(path)):
                (root / path).mkdir(parents=True, exist_ok=True)
        # The dot keeps a name that starts with a colon from being read as magic.
        asked = {f"./{path.rstrip('/')}": path for path in candidates}
        command = ("-c", f"core.excludesFile={os.devnull}", "check-ignore", "--no-index", "-z")
        stdin = os.fsencode("\0".join(asked))
        said = git(root, *command, "--stdin", stdin=stdin, environment=_NO_SETTINGS, allowed=(0, 1))
    return {asked[name] for name in os.fsdecode(said).split("\0")[:-1]}
