"""The bytecode that a run of the unchanged subject left, lent to later runs of its tests.

Each run gets its own copies, and only for sources whose bytes are the same. No agent gets any.
"""

import json
import os
import re
import stat
import struct
from pathlib import Path
from typing import NamedTuple

import msgspec

from traaviis.objects import paths, trees
from traaviis.objects.documents import FileEntry
from traaviis.objects.trees import Changes, Snapshot
from traaviis.sandbox.launch import Launch, LaunchFailed
from traaviis.sandbox.modes import make_folders
from traaviis.sandbox.supervise import memory_file
from traaviis.sandbox.workspace import Workspace
from traaviis.substrates.repository.prepared import EMPTY_BLOB, PreparedTask
from traaviis.substrates.repository.runners.probing import PROBES

_KIND = "bytecode"
_MAX_BYTES = 256 << 20
_TIMEOUT = 300
_CACHED = re.compile(r"(?P<folder>(.*/)?)__pycache__/(?P<module>[^/.]+)\.(?P<tag>[^/]+)\.pyc")
_CHECKED_BY_TIME = bytes(4)


class _Compiled(NamedTuple):
    source: str
    blob: str
    data: bytes


class _Lost(Exception):
    """There is no sound cache entry, and only a run of the unchanged subject can make one."""


def is_wanted(prepared: PreparedTask) -> bool:
    """Say whether a run of the unchanged subject would leave bytecode that is not kept yet."""
    return _applies(prepared) and not prepared.sandbox.cache.has(_KIND, _key(prepared))


def keep(prepared: PreparedTask, workspace: Workspace) -> None:
    """Cache what the tests compiled in a workspace that held no candidate's change."""

    def fill(folder: Path) -> None:
        (folder / _KIND).write_bytes(msgspec.msgpack.encode(_vetted(prepared, workspace)))

    prepared.sandbox.cache.entry(_KIND, _key(prepared), fill)


def lend(prepared: PreparedTask, workspace: Workspace, laid: Changes) -> None:
    """Write bytecode into a workspace that has just been given `laid`."""
    start = prepared.start
    for path, (source, blob, data) in _kept(prepared).items():
        now = laid.get(source, start.entry(source))
        # Nothing but folders may be on the way: a link would lead out of the workspace.
        blocked = any(each in laid or each in start for each in (path, *paths.parents(path)))
        if now is None or now.blob != blob or now.mode == trees.LINK or blocked:
            continue
        if source in laid and data[4:8] == _CHECKED_BY_TIME:
            # Older pytest knows no other check, and hidden files are written anew for each run.
            written = int(os.lstat(workspace.root / source).st_mtime)
            data = data[:8] + struct.pack("<I", written) + data[12:]
        place = f"{workspace.root}/{path}"
        make_folders(os.path.dirname(place))
        trees.write_file(place, [data], "0644")


def outdated(tree: Snapshot, laid: Changes) -> Changes:
    """Return the change that blanks what bytecode a subject ships for the files in `laid`."""
    folders = {f"{path.rpartition('/')[0]}/__pycache__".lstrip("/") for path in laid}
    shipped = (path for folder in folders for path in tree.below(folder))
    return {path: FileEntry("0644", EMPTY_BLOB) for path in shipped if _source_of(path) in laid}


def _applies(prepared: PreparedTask) -> bool:
    # Without a sandbox, any run could write the cache.
    is_confined = not prepared.sandbox.confinement.trusted_local
    return prepared.has_python and prepared.plan is not None and is_confined


def _key(prepared: PreparedTask) -> str:
    return prepared.baseline_key.hex()


def _source_of(path: str) -> str | None:
    match = _CACHED.fullmatch(path)
    return f"{match['folder']}{match['module']}.py" if match else None


def _kept(prepared: PreparedTask) -> dict[str, _Compiled]:
    def lost(folder: Path) -> None:
        raise _Lost

    cache = prepared.sandbox.cache
    if not _applies(prepared) or is_wanted(prepared):
        return {}
    try:
        entry = cache.entry(_KIND, _key(prepared), lost)
    except _Lost:
        cache.forget(_KIND, _key(prepared))
        return {}
    return msgspec.msgpack.decode((entry.path / _KIND).read_bytes(), type=dict[str, _Compiled])


def _vetted(prepared: PreparedTask, workspace: Workspace) -> dict[str, _Compiled]:
    assert prepared.plan
    known = prepared.start.files.keys() | prepared.imposed.files.keys()
    # Where pytest is the subject, a change may alter how it rewrites tests.
    is_pytest = any("_pytest" in path.split("/") for path in known)
    sources = {
        path: source
        for path, status in workspace.touched(lambda folder: folder == ".git").written.items()
        if stat.S_ISREG(status.st_mode) and (source := _source_of(path)) and source in known
        if paths.is_safe(path) and not (is_pytest and "-pytest-" in path)
    }
    if not sources:
        return {}
    toolchain, channel = prepared.toolchain, memory_file(b"")
    python = next((each.tool for each in prepared.plan.commands if each.is_python), "python3")
    argv = [*toolchain.commands.get(python, [python]), "-I", "-S"]
    argv += [f"{PROBES.target}/_trvs_bytecode.py", str(channel)]
    launch = Launch(
        argv,
        _TIMEOUT,
        {"PATH": toolchain.path},
        workspace,
        mounts=[*toolchain.mounts, PROBES],
        stdin=json.dumps(sources).encode(),
        descriptors=[channel],
    )
    try:
        prepared.sandbox.run(launch)
        report = os.pread(channel, min(os.fstat(channel).st_size, _MAX_BYTES), 0)
        found = msgspec.json.decode(report, type=dict[str, _Compiled])
    except LaunchFailed, ValueError:
        return {}
    finally:
        os.close(channel)
    return {path: each for path, each in found.items() if sources.get(path) == each.source}
