"""A task's `setup` commands: run once in the sandbox, and cached as a layer on the subject."""

import dataclasses
import os
import re
import shlex
import shutil
import stat
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec

from traaviis.objects import files, ids, paths, trees
from traaviis.objects.canonical import canonical
from traaviis.objects.documents import FileEntry, Step, TaskSpec, load
from traaviis.objects.refusal import Refusal, TaskFault
from traaviis.objects.store import Objects, Transaction
from traaviis.objects.trees import Changes, Snapshot
from traaviis.sandbox.cache import CacheEntry
from traaviis.sandbox.disturbance import disturbed
from traaviis.sandbox.launch import Launch, Mount
from traaviis.sandbox.sandbox import Sandbox
from traaviis.sandbox.workspace import Workspace
from traaviis.substrates.repository.changes import is_cache
from traaviis.toolchains.provider import FOR_COMPILERS, TOOLCHAIN
from traaviis.toolchains.toolchain import Toolchain

TIMEOUT = 3600

# A thin virtual environment in front of the toolchain, which takes what `setup` installs.
_INSTALLED = "/run/trvs/setup"
# All that a build needs is locked and installed already. pip reads 0 as "do not isolate".
_PIP_SETTINGS = {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0", "PIP_NO_COMPILE": "0"}
# How conda and uv begin a script.
_STARTS_PYTHON = re.compile(rb"\A#!(.*python.*\n|/bin/sh\n'''exec' .*python.*\n' '''\n)")
# Build tools see for themselves that one of these has changed. They may miss a header.
_COMPILED_ALONE = (".c", ".cc", ".cpp", ".cxx", ".f", ".f90", ".pyx")
_NEVER_BUILT = (".py", ".pyi", ".md", ".rst")


class SetupResult(Objects):
    """What setup left: a tree, whose new files lie in the cache and whose others in the store."""

    def __init__(self, store: Objects, entry: CacheEntry) -> None:
        super().__init__(store.path, store.large_objects)
        self._store = store
        self.entry = entry
        self._document = (entry.path / "snapshot.json").read_bytes()
        self.snapshot_id = ids.object_id(self._document, "snap")
        self.tree = msgspec.json.decode(self._document, type=Snapshot)

    def record(self, oid: str) -> bytes | None:
        return self._store.record(oid)

    def open(self, oid: str) -> tuple[int, Iterable[bytes]]:
        if oid == self.snapshot_id:
            return len(self._document), [self._document]
        if (file := self.entry.path / "blobs" / oid[-64:]).exists():
            return file.stat().st_size, trees.read_pieces(file)
        return self._store.open(oid)

    def size(self, oid: str) -> int:
        return self.open(oid)[0]

    def is_present(self) -> bool:
        return self.entry.is_present()


def installer_needs(objects: Objects, snapshot_id: str, steps: Sequence[Step]) -> list[str]:
    """Return what to lock so that a `pip install` among the steps needs no index."""
    if not re.search(r"\bpip3? install\b", _spelled(steps)):
        return []
    tree, settings = load(objects, snapshot_id, Snapshot), {}
    try:
        if "pyproject.toml" in tree.files:
            settings = tomllib.loads(tree.content(objects, "pyproject.toml").decode("utf-8-sig"))
        backend = settings.get("build-system", {}).get("requires", ["setuptools>=70.1"])
        # Hatchling asks for this only once an editable build has begun.
        late = ["editables"] if any("hatchling" in each for each in backend) else []
        return ["pip", *backend, *late]
    except (ValueError, AttributeError, TypeError) as cause:
        raise setup_failed(f"cannot read the subject's pyproject.toml: {cause}") from cause


def setup_failed(cause: str) -> Refusal:
    hint = "mend the task's `setup`; it has no network, so list what it needs in `requirements`"
    return TaskFault("SETUP_FAILED", cause, hint)


def with_layer(toolchain: Toolchain, folder: Path, *, writable: bool = False) -> Toolchain:
    """Return the toolchain with a thin virtual environment in front, which takes new installs."""
    if not folder.exists():
        return toolchain
    own = {
        tool: [f"{_INSTALLED}/bin/{tool}"]
        for tool in toolchain.commands
        if os.path.lexists(folder / "bin" / tool)
    }
    return dataclasses.replace(
        toolchain,
        commands=toolchain.commands | own,
        mounts=[*toolchain.mounts, Mount(str(folder), _INSTALLED, writable)],
        folders=[f"{_INSTALLED}/bin", *toolchain.folders],
    )


def run_steps(
    sandbox: Sandbox, spec: TaskSpec, toolchain: Toolchain, workspace: Workspace, layer: Path
) -> str | None:
    """Run the commands, with what they install going to `layer`. Say how one failed, if one did."""
    if toolchain.packages:
        _thin_copy(toolchain.packages.path, layer)
    toolchain = with_layer(toolchain, layer, writable=True)
    environment = {**_PIP_SETTINGS, **FOR_COMPILERS, **spec.agent_run_policy.environment}
    environment["PATH"] = toolchain.path
    launch = Launch([], TIMEOUT, environment, workspace, mounts=toolchain.mounts, keep_tail=True)
    for step in spec.setup:
        outcome = sandbox.run(dataclasses.replace(launch, argv=["sh", "-c", _spelled([step])]))
        if outcome.exit_code != 0 and outcome.disturbed:
            raise disturbed(outcome.disturbed)
        if outcome.exit_code != 0:
            return f"`{_spelled([step])}` failed: {outcome.last_words()}"
    return None


def left_behind(workspace: Workspace, tree: Snapshot) -> Iterator[tuple[str, int | None]]:
    """Yield each path that was written, with its mode, or removed. Ignored files count here."""
    touched = workspace.touched(is_cache)
    for cleared in touched.cleared:
        gone = (cleared, *tree.below(cleared))
        yield from ((path, None) for path in gone if path in tree and path not in touched.written)
    for path, status in touched.written.items():
        has_content = stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)
        if has_content and paths.is_safe(path) and not is_cache(path):
            yield path, status.st_mode


def keep(folder: Path, workspace: Workspace, tree: Snapshot) -> None:
    """Keep what setup did to a workspace in a cache entry, for `Built` to read."""
    blobs, modes, links = dict(tree.files), dict(tree.file_modes), dict(tree.symlinks)
    (folder / "blobs").mkdir()
    for path, mode in left_behind(workspace, tree):
        for table in (blobs, modes, links):
            table.pop(path, None)
        if mode is not None and stat.S_ISLNK(mode):
            links[path] = str((workspace.root / path).readlink())
        elif mode is not None:
            blobs[path], modes[path] = ids.file_id(workspace.root / path), trees.file_mode(mode)
            shutil.copyfile(workspace.root / path, folder / "blobs" / blobs[path][-64:])
    document = {"files": blobs, "file_modes": modes, "symlinks": links}
    (folder / "snapshot.json").write_bytes(canonical(document))
    _refuse_installed_copies(folder / "toolchain", tree)


def inputs_among(
    change: Changes, steps: Sequence[Step], old: Snapshot, built: Snapshot
) -> list[str]:
    """Return the changed paths for which what setup built could differ."""
    made = {blob for path, blob in built.files.items() if old.files.get(path) != blob}
    words = set(re.findall(r"[\w.-]+", _spelled(steps))) | {"setup.py", "hatch_build.py"}

    def feeds_the_build(path: str) -> bool:
        name = path.rpartition("/")[2]
        named = not words.isdisjoint([name, name.removesuffix(".py")])
        copied = old.files.get(path) in made and name != "__init__.py"
        edited = old.entry(path) != built.entry(path)
        return named or copied or edited or not name.endswith(_NEVER_BUILT)

    return list(filter(feeds_the_build, change))


def can_be_updated(inputs: list[str], change: Changes, old: Snapshot) -> bool:
    """Say whether a build may go on from its products, compiling only the edited files."""
    return all(path.endswith(_COMPILED_ALONE) and path in old and change[path] for path in inputs)


def stored(transaction: Transaction, workspace: Workspace, path: str, mode: int) -> FileEntry:
    place = workspace.root / path
    if stat.S_ISLNK(mode):
        return FileEntry("120000", transaction.put(bytes(place.readlink())))
    return FileEntry(trees.file_mode(mode), transaction.put_stream(trees.read_pieces(place)))


def _spelled(steps: Sequence[Step]) -> str:
    return "\n".join(step if isinstance(step, str) else shlex.join(step) for step in steps)


def _thin_copy(prefix: Path, layer: Path) -> None:
    """Make a virtual environment that sees a toolchain's packages, and has its own scripts."""
    for packages in (
        each for each in prefix.glob("lib/*/site-packages") if not each.parent.is_symlink()
    ):
        inside = packages.relative_to(prefix)
        (layer / inside).mkdir(parents=True)
        (layer / "bin").mkdir(exist_ok=True)
        # The name sorts last, so that what setup installs comes first.
        (layer / inside / "zz-locked.pth").write_text(
            f"import site; site.addsitedir('{TOOLCHAIN}/{inside}')\n"
        )
        python = prefix / "bin" / packages.parent.name
        real = Path(TOOLCHAIN, "bin", python.readlink() if python.is_symlink() else python.name)
        (layer / "pyvenv.cfg").write_text(
            f"home = {real.parent}\ninclude-system-site-packages = false\n"
        )
        for name in ("python", "python3", python.name):
            (layer / "bin" / name).symlink_to(real)
        # Packages from conda look for libraries and data under `sys.prefix`.
        for place in (*prefix.glob("lib/*.so"), *prefix.glob("share/*")):
            (link := layer / place.relative_to(prefix)).parent.mkdir(exist_ok=True)
            link.symlink_to(TOOLCHAIN / place.relative_to(prefix))
        for script in (prefix / "bin").iterdir():
            if not script.is_symlink() and script.is_file() and script.stat().st_size < 1 << 16:
                text, count = _STARTS_PYTHON.subn(
                    f"#!{_INSTALLED}/bin/python\n".encode(), script.read_bytes()
                )
                if count:
                    trees.write_file(f"{layer}/bin/{script.name}", [text], "0755")
        return


def _refuse_installed_copies(layer: Path, tree: Snapshot) -> None:
    sources = {blob: path for path, blob in tree.files.items() if path.endswith(".py")}
    sources.pop(ids.object_id(b""), None)
    for path, entry in files.walk(layer) if layer.is_dir() else ():
        is_module = path.endswith(".py") and entry.is_file(follow_symlinks=False)
        if is_module and (source := sources.get(ids.file_id(entry))):
            raise TaskFault(
                "SETUP_FAILED",
                f"`setup` installs a copy of {source}, so the tests would never see a change to it",
                "install the project as editable: pip install -e .",
            )
