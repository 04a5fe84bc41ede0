"""Where answers lie on the host, so that no mount shows them to an agent."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from traaviis.objects.refusal import Refusal
from traaviis.substrates.authoring import Revision, Source, TaskSource, read_source
from traaviis.substrates.repository.freeze import git_folders

# A folder that holds one of these is a store, a package, an exported episode or a remote.
EVIDENCE_MARKS = frozenset(
    {"data.mdb", "TRAAVIIS_BUNDLE.json", "episode-bundle.json", "trvs-remote.json"}
)


def answers_of(source: Source) -> list[Path]:
    """Return the places that give an environment's answers away."""
    file = source.file.resolve()
    # The history of the authoring folder holds the answers too.
    found = {file, *git_folders(file.parent), *source.answers()}
    # An import's journal names the tests that flip, and later commits.
    found.update(filter(Path.exists, [file.with_name(".import")]))
    subjects = [task.subject for task in source.tasks if isinstance(task, TaskSource)]
    repositories = {source.place(each.git) for each in subjects if isinstance(each, Revision)}
    found.update(each for each in repositories if not file.is_relative_to(each))
    for folder in repositories | {source.place(each) for each in subjects if isinstance(each, str)}:
        found.update(git_folders(folder))
    return _merged(found, file.parent)


def answers_within(mount: Path) -> Iterator[Path]:
    """Find the stores, packages, exports and authoring folders in what is about to be mounted."""
    for folder, folders, names in os.walk(mount):
        if "data.mdb" in names and "format" not in names:
            continue  # Some other program's database.
        if not EVIDENCE_MARKS.isdisjoint(names):
            folders.clear()
            yield Path(folder)
        elif "env.toml" in names:
            with contextlib.suppress(Refusal):
                yield from answers_of(read_source(folder))
        yield from (Path(folder, name) for name in names if name.endswith(".trvs"))


def _merged(places: set[Path], keep: Path) -> list[Path]:
    """Replace all the children of a folder by the folder: each mask costs a mount."""
    children = defaultdict(set)
    for place in places:
        children[place.parent].add(place.name)
    merged: list[Path] = []
    for parent, names in children.items():
        whole = len(names) > 1 and not keep.is_relative_to(parent)
        if whole and names >= set(os.listdir(parent)):
            merged.append(parent)
        else:
            merged += [parent / name for name in names]
    return sorted(merged)
