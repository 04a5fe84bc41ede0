"""What we make for a sandbox has the same modes whatever our own umask is."""

import os
import stat
from pathlib import Path

from traaviis.objects import files

UMASK = 0o022


def fix_modes(root: str | Path) -> None:
    """Give a new tree the modes that it would have if it were made under `UMASK`."""
    fix_mode(root)
    for _, entry in files.walk(root):
        fix_mode(entry.path)


def fix_mode(place: str | Path) -> None:
    mode = os.lstat(place).st_mode
    wanted = mode & ~0o077 | (mode >> 6 & 0o7) * 0o011 & ~UMASK
    if wanted != mode and not stat.S_ISLNK(mode):
        os.chmod(place, stat.S_IMODE(wanted))


def make_folders(folder: str) -> None:
    missing = []
    while not os.path.isdir(folder):
        missing.append(folder)
        folder = os.path.dirname(folder)
    for each in reversed(missing):
        os.mkdir(each)
        os.chmod(each, 0o777 & ~UMASK)
