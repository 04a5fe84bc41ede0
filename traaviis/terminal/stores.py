"""Choosing the store that a command works in."""

import os
from pathlib import Path

from traaviis.formats.packages import is_package
from traaviis.objects.refusal import StoreMissing
from traaviis.objects.store import Store
from traaviis.runs.environments import missing_environment


def store_for(name: str | Path) -> Store:
    """Open the store for a command that takes an ENV, making one only for a package's sake."""
    try:
        return Store(create=is_package(name) or os.path.isfile(name))
    except StoreMissing as refusal:
        raise missing_environment(name) from refusal
