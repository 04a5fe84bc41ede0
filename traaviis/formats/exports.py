"""Exported episodes: a folder that a person can read, and that verifies with nothing else."""

import os
import shutil
import threading
import time
from collections.abc import Iterable
from pathlib import Path

from traaviis.formats.admission import MAX_MEMBER_DOCUMENT_BYTES, PackageFiles
from traaviis.objects import files, ids
from traaviis.objects.canonical import Document, canonical, parse, pretty
from traaviis.objects.documents import WORLD, Patch, Receipt, convert, first_event, load
from traaviis.objects.links import closure
from traaviis.objects.once import Once
from traaviis.objects.packfile import Contents, read_pack, write_pack
from traaviis.objects.refusal import Disagreement, EvidenceFault, TaskFault, Unsupported, UsageFault
from traaviis.objects.scratch import Scratch, sweep
from traaviis.objects.store import Objects, Store, Transaction

INDEX = "episode-bundle.json"
EVALUATION = "evaluation.json"

_SUBJECT_PACK = "subject.pack"
_CLOSURE_PACK = "closure.pack"
_SNAPSHOT = "snapshot.json"
_VERSION = "traaviis.episode-bundle.v1"


def _layout(objects: Objects, episode_id: str) -> tuple[Document, dict[str, str], str | None]:
    """Return an export's `members`, the object in each readable file, and the snapshot's id."""
    receipt = load(objects, episode_id, Receipt)
    # A world is small, and lies in its task.
    is_tree = receipt.substrate_profile != WORLD
    snapshot_id = str(receipt.subject.get("snapshot_id")) if is_tree else None
    contents: dict[str, str] = {}

    def place(path: str, oid: str | None) -> str | None:
        if oid:
            contents[path] = oid
        return path if oid else None

    event = first_event(objects, receipt)
    patch_id = receipt.outputs.get("patch_id")
    diff = load(objects, patch_id, Patch).diff_blob if patch_id else None
    process = (receipt.execution_facts or {}).get("agent_process")
    members = {
        "receipt": place("receipt.json", episode_id),
        "task": place("task.json", receipt.task_id),
        "reward": place("reward.json", receipt.reward_id),
        "snapshot": place(_SNAPSHOT, snapshot_id),
        "subject": snapshot_id and _SUBJECT_PACK,
        "closure": _CLOSURE_PACK,
        "trace": place("evidence/trace.json", receipt.trace_id),
        "finding": place("evidence/finding.json", receipt.outputs.get("finding_id")),
        "patch": place("evidence/candidate.patch", diff) or place("evidence/patch.json", patch_id),
        "verifiers": {
            name: place(f"evidence/verifiers/{name}.json", evidence.digest)
            for name, evidence in receipt.verification_evidence.items()
        },
        "process": {
            "stdout": place("evidence/process/stdout.bin", event.stdout_digest),
            "stderr": place("evidence/process/stderr.bin", event.stderr_digest),
            "policy_violations": place(
                "evidence/process/policy-violations.json", event.policy_violations_digest
            ),
            **{
                key: isinstance(process, dict) and process.get(key) is True
                for key in ("stdout_truncated", "stderr_truncated")
            },
        },
    }
    return members, contents, snapshot_id


def _printed(objects: Objects, path: str, oid: str) -> bytes:
    if ids.kind_of(oid) != ids.BLOB:
        return pretty(objects.document_with_id(oid))
    return pretty(objects.document(oid)) if "/verifiers/" in path else objects.read(oid)


class ExportWriter:
    """Writes episodes into one folder. Those with the same subject share its files' space."""

    def __init__(self, store: Store, output: Path, subjects: dict[str, Path] | None = None) -> None:
        self._store = store
        self.output = output
        self._written: Once[Path] = Once()
        # For each snapshot, an exported folder that holds it.
        self._subjects = {} if subjects is None else subjects
        self._first_of_subject: Once[threading.Lock] = Once()

    def export(self, episode_id: str) -> Path:
        return self._written.get(episode_id, lambda: self._export(episode_id))

    def write_index(self, index: Document) -> None:
        self.output.mkdir(parents=True, exist_ok=True)
        sweep(self.output)
        files.write_whole(self.output / EVALUATION, pretty(index))

    def _export(self, episode_id: str) -> Path:
        store, destination = self._store, self.output / episode_id
        members, contents, snapshot_id = _layout(store, episode_id)
        self.output.mkdir(parents=True, exist_ok=True)
        # A sweep lists the whole folder, so `write_index` does it once for all episodes.
        with Scratch(self.output, sweeping=False) as scratch:
            folder = scratch.path / episode_id
            for path, oid in contents.items():
                if path != _SNAPSHOT:
                    (folder / path).parent.mkdir(parents=True, exist_ok=True)
                    (folder / path).write_bytes(_printed(store, path, oid))
            rest = closure(store, [episode_id], stop=lambda oid: oid == snapshot_id)
            self._pack(rest, episode_id, folder / _CLOSURE_PACK)
            index = {"episode_bundle_version": _VERSION, "episode_id": episode_id}
            index["created_at"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
            (folder / INDEX).write_bytes(pretty({**index, "members": members}))
            with self._first_of_subject.get(snapshot_id, threading.Lock):
                if snapshot_id:
                    self._add_subject(snapshot_id, folder)
                if (destination / INDEX).is_file():
                    files.remove(destination)
                folder.rename(destination)
                self._subjects[str(snapshot_id)] = destination
        return destination

    def _add_subject(self, snapshot_id: str, folder: Path) -> None:
        earlier = self._subjects.get(snapshot_id)
        if earlier is None or not earlier.is_dir():
            (folder / _SNAPSHOT).write_bytes(_printed(self._store, _SNAPSHOT, snapshot_id))
            self._pack(closure(self._store, [snapshot_id]), snapshot_id, folder / _SUBJECT_PACK)
            return
        for name in (_SNAPSHOT, _SUBJECT_PACK):
            try:
                os.link(earlier / name, folder / name)
            except OSError:
                # Some file systems have no hard links, and all have a limit on them.
                shutil.copyfile(earlier / name, folder / name)

    def _pack(self, oids: Iterable[str], root: str, path: Path) -> None:
        with path.open("xb") as file:
            write_pack(self._store, oids, Contents(roots=[root]), file)


class ExportReader:
    """Reads exported folders into a store, and checks that each is whole on its own."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._subjects: Once[str] = Once(keep=64)

    def read(self, root: Path) -> str:
        """Return the episode's id. A folder that is not what it claims is a Disagreement."""
        try:
            data = files.read_regular(root, INDEX, 1 << 20)
        except (OSError, ValueError) as cause:
            raise UsageFault(
                "EPISODE_UNAVAILABLE",
                f"{root} has no readable {INDEX}",
                "name a folder that `trvs eval --output` made",
            ) from cause
        index = parse(data, root / INDEX, "EPISODE_UNAVAILABLE")
        if index.get("episode_bundle_version") != _VERSION:
            raise UsageFault(
                "EPISODE_UNAVAILABLE", f"{root} has an unknown format", "upgrade traaviis"
            )
        members = index.get("members")
        try:
            with self.store.batch() as transaction:
                if isinstance(members, dict) and "closure" not in members:
                    return _read_first_format(transaction, root, index)
                return self._read(transaction, root, index)
        except (EvidenceFault, TaskFault, UsageFault, Unsupported) as refusal:
            raise _mismatch(refusal.cause) from refusal

    def _read(self, transaction: Transaction, root: Path, index: Document) -> str:
        present = {}
        for path, entry in files.walk(root):
            if entry.is_file(follow_symlinks=False):
                present[path] = entry
            elif not entry.is_dir(follow_symlinks=False):
                raise _mismatch(f"{path} is a link or a special file")
        if _CLOSURE_PACK not in present:
            raise _mismatch(f"{_CLOSURE_PACK} is missing")
        episode_id, held = _unpack(transaction, root / _CLOSURE_PACK, "episode")
        members, contents, snapshot_id = _layout(transaction, episode_id)
        needed = closure(
            transaction, [episode_id], stop=lambda oid: oid == snapshot_id, held=set(held)
        )
        _require_closure(held, needed)
        expected_files = {
            *contents,
            INDEX,
            _CLOSURE_PACK,
            *([_SUBJECT_PACK] if snapshot_id else []),
        }
        for path in sorted(present.keys() ^ expected_files):
            raise _mismatch(f"{path} is {'not part of it' if path in present else 'missing'}")
        if snapshot_id:
            shared = [os.stat(root / name) for name in (_SUBJECT_PACK, _SNAPSHOT)]
            identity = tuple((each.st_dev, each.st_ino, each.st_ctime_ns) for each in shared)
            if self._subjects.get(identity, lambda: self._read_subject(root)) != snapshot_id:
                raise _mismatch(f"{_SUBJECT_PACK} holds another subject")

        stated = {key: value for key, value in index.items() if key != "created_at"}
        expected = {
            "episode_bundle_version": _VERSION,
            "episode_id": episode_id,
            "members": members,
        }
        if canonical(stated) != canonical(expected):
            raise _mismatch(f"{INDEX} does not describe {episode_id}")
        if ids.is_id(root.name) and root.name != episode_id:
            raise _mismatch(f"the folder is named for another episode than {episode_id}")
        for path in contents.keys() - {_SNAPSHOT}:
            _require_same(transaction, root, path, contents[path])
        return episode_id

    def _read_subject(self, root: Path) -> str:
        with self.store.batch() as transaction:
            snapshot_id, held = _unpack(transaction, root / _SUBJECT_PACK, "snap")
            _require_closure(held, closure(transaction, [snapshot_id]))
            _require_same(transaction, root, _SNAPSHOT, snapshot_id)
        return snapshot_id


def _unpack(transaction: Transaction, path: Path, kind: str) -> tuple[str, list[str]]:
    with path.open("rb") as file:
        contents, held = read_pack(file, transaction, path.name)
    if contents.roots != held[:1] or not held or ids.kind_of(held[0]) != kind:
        raise _mismatch(f"{path.name} holds something else")
    return held[0], held


def _require_closure(held: list[str], needed: Iterable[str]) -> None:
    if differing := set(held).symmetric_difference(needed):
        raise _mismatch(f"the packs lack {min(differing)}, or hold it for no reason")


def _require_same(objects: Objects, root: Path, path: str, oid: str) -> None:
    expected = _printed(objects, path, oid)
    try:
        found = files.read_regular(root, path, max(2 * len(expected), 1 << 20))
    except ValueError as fault:
        raise _mismatch(f"{path} {fault}") from fault
    respelled = path.endswith(".json") and expected.startswith(b"{")
    if found != expected and not (respelled and pretty(parse(found, path)) == expected):
        raise _mismatch(f"{path} has been altered")


def _read_first_format(transaction: Transaction, root: Path, index: Document) -> str:
    """Read a folder that holds its subject as files, and has no pack."""
    folder = PackageFiles.read(transaction, root)
    members = index["members"]
    episode_id, document = folder.admit("episode", "receipt.json", index.get("episode_id"))
    receipt = convert(document, Receipt, "receipt.json")
    folder.admit("task", "task.json", receipt.task_id)
    folder.admit("rew", "reward.json", receipt.reward_id)
    folder.admit("trace", "evidence/trace.json", receipt.trace_id)
    folder.admit("finding", "evidence/finding.json", receipt.outputs.get("finding_id"))
    folder.admit_tree(
        str(receipt.subject.get("snapshot_id")), _SNAPSHOT, str(members.get("subject"))
    )
    if diff := folder.members.get("evidence/candidate.patch"):
        text = transaction.read(diff.blob, MAX_MEMBER_DOCUMENT_BYTES).decode(errors="replace")
        transaction.put_document("patch", {"patch_version": "residency.patch.v1", "diff": text})
    for name in receipt.verification_evidence:
        transaction.put_json(folder.json(f"evidence/verifiers/{name}.json"))
    if violations := folder.members.get("evidence/process/policy-violations.json"):
        listed = parse(
            b'{"paths":%s}' % transaction.read(violations.blob, 1 << 20), "policy violations"
        )
        transaction.put_json(listed["paths"])
    for oid in closure(transaction, [episode_id]):
        if not transaction.has(oid):
            raise _mismatch(f"nothing in the folder has the bytes of {oid}")
    known = {*_layout(transaction, episode_id)[1], INDEX, "evidence/candidate.patch"}
    for path in sorted(folder.members.keys() - known):
        if not path.startswith(f"{members.get('subject')}/"):
            raise _mismatch(f"{path} is not part of it")
    return episode_id


def _mismatch(cause: str) -> Disagreement:
    return Disagreement("EPISODE_EVIDENCE_MISMATCH", cause, "get a good copy of the episode")
