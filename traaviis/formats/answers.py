"""Where answers lie on the host, so that no mount shows them to an agent."""

import contextlib
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from traaviis.formats.env_toml import Revision, Source, TaskSource, read_source
from traaviis.objects.refusal import Refusal
from traaviis.sandbox.clones import is_url
from traaviis.sandbox.git import git, git_folders

# A folder that holds one of these is a store, a package, an exported episode or a remote.
EVIDENCE_MARKS = frozenset(
    {"data.mdb", "TRAAVIIS_BUNDLE.json", "episode-bundle.json", "trvs-remote.json"}
)

# Beside `env.toml`: the files and folders that its tasks were imported from.
_ORIGINS = ".imported-from"


def note_origins(folder: Path, lab: Path, origins: Iterable[Path]) -> None:
    """Write down what was imported into `folder`, which will become `lab`."""
    places = sorted(origin.resolve() for origin in origins)
    # Both ways, since the lab may later move with them or without them.
    named = [*map(str, places), *(os.path.relpath(place, lab.resolve()) for place in places)]
    (folder / _ORIGINS).write_text(json.dumps(named))


def answers_of(source: Source) -> list[Path]:
    """Return the places that give an environment's answers away."""
    file = source.file.resolve()
    # The history of the authoring folder holds the answers too.
    found = {file, *git_folders(file.parent), *source.answers()}
    # An import's journal names the tests that flip, and later commits.
    found.update(filter(Path.exists, [file.with_name(".import")]))
    found.update(_origins(source))
    subjects = [task.subject for task in source.tasks if isinstance(task, TaskSource)]
    revisions = {
        source.place(each.git): each.rev
        for each in subjects
        if isinstance(each, Revision) and not is_url(each.git)
    }
    for repository, revision in revisions.items():
        holds_lab = file.is_relative_to(repository)
        found.update(_work_around(file, repository, revision) if holds_lab else [repository])
    for folder in {*revisions, *(source.place(each) for each in subjects if isinstance(each, str))}:
        # Named even if it is not there: that hides the project around it, if it is under /usr.
        found.update([folder / ".git", *git_folders(folder)])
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


def _origins(source: Source) -> list[Path]:
    try:
        named = json.loads(source.file.with_name(_ORIGINS).read_bytes())
        places = [source.place(path) for path in named]
    except OSError, ValueError, TypeError:
        return []
    lab = source.file.resolve()
    return [place for place in places if place.exists() and not lab.is_relative_to(place)]


def _work_around(file: Path, repository: Path, revision: str) -> Iterator[Path]:
    """Yield a subject's files and folders as they are today, but for the lab's."""
    between = file.parents[1 : len(file.relative_to(repository).parts)]
    for folder in between or [repository]:
        with contextlib.suppress(Refusal):
            names = git(folder, "ls-tree", "-z", "--name-only", "--end-of-options", revision)
            places = (folder / name for name in os.fsdecode(names).split("\0")[:-1])
            yield from (place for place in places if not file.is_relative_to(place))


def _merged(places: set[Path], keep: Path) -> list[Path]:
    """Replace all the children of a folder by the folder: each mask costs a mount."""
    children = defaultdict(set)
    for place in places:
        children[place.parent].add(place.name)
    merged: list[Path] = []
    for parent, names in children.items():
        whole = len(names) > 1 and not keep.is_relative_to(parent)
        if whole and parent.is_dir() and names >= set(os.listdir(parent)):
            merged.append(parent)
        else:
            merged += [parent / name for name in names]
    return sorted(merged)
