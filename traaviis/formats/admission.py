"""Writing a package, and opening one from anywhere: every id is derived again from its bytes."""

import itertools
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path

from traaviis.formats import packages
from traaviis.formats.packages import BUNDLE, MANIFEST, SUBJECTS, members_of
from traaviis.formats.tasks import world_of
from traaviis.objects import files, ids, paths, trees
from traaviis.objects.canonical import Document, parse, pretty
from traaviis.objects.documents import (
    REPOSITORY,
    WORLD,
    Bundle,
    FileEntry,
    Manifest,
    Reward,
    TaskSpec,
    convert,
    load,
)
from traaviis.objects.links import closure
from traaviis.objects.packfile import Contents, read_pack, require_whole, write_pack
from traaviis.objects.refusal import Disagreement, Unsupported, UsageFault
from traaviis.objects.store import Transaction
from traaviis.objects.trees import Snapshot

MAX_MEMBER_DOCUMENT_BYTES = 64 << 20

_ID_CODES = {
    "env": "REOPEN_ENV_ID",
    "task": "REOPEN_TASK_ID",
    "rew": "REOPEN_REWARD_ID",
    "snap": "REOPEN_SUBJECT_ID",
    "bundle": "BUNDLE_ID",
}


def altered(code: str, cause: str) -> Disagreement:
    return Disagreement(code, cause, "get a good copy, or edit the source and pack it again")


class PackageFiles:
    """Files by path, with their content in a transaction."""

    def __init__(
        self, transaction: Transaction, members: Mapping[str, FileEntry], source: object
    ) -> None:
        self.transaction = transaction
        self.members = members
        self.source = source
        # Where a package's pack of subjects would be. A stored bundle has them in the store.
        self.pack: Path | None = None
        self._sorted = Snapshot(dict.fromkeys(members, ""), {})

    @classmethod
    def read(cls, transaction: Transaction, root: Path, *, but: str | None = None) -> PackageFiles:
        members = {}
        for path, entry in files.walk(root, lambda path, _: path not in paths.NEVER_IN_A_TREE):
            if entry.is_dir(follow_symlinks=False) or path in paths.NEVER_IN_A_TREE:
                continue
            mode = entry.stat(follow_symlinks=False).st_mode
            if not stat.S_ISREG(mode):
                raise altered("PATH_UNSAFE", f"{root}: {path} is a link or a special file")
            if path == but:
                continue
            blob = transaction.put_stream(trees.read_pieces(entry.path))
            members[paths.require_safe(path, root)] = FileEntry(trees.file_mode(mode), blob)
        return cls(transaction, members, root)

    @classmethod
    def open(cls, transaction: Transaction, place: Path) -> PackageFiles:
        """Read a package's folder, or its archive."""
        if place.is_dir():
            folder = cls.read(transaction, place, but=SUBJECTS)
            folder.pack = place / SUBJECTS
            return folder
        with place.open("rb") as file:
            contents, held = read_pack(file, transaction, place)
        if [ids.kind_of(root) for root in contents.roots] != ["bundle"]:
            raise UsageFault(
                "ENV_MISSING",
                f"{place} is not the archive of an environment",
                "`trvs archive-bundle` makes one; `trvs unpack-objects` reads any other pack",
            )
        require_whole(transaction, contents, held, place)
        return cls.of_bundle(transaction, contents.roots[0], place)

    @classmethod
    def of_bundle(cls, transaction: Transaction, bundle_id: str, source: object) -> PackageFiles:
        members = {
            paths.require_safe(member.path, source): FileEntry(member.mode, member.blob)
            for member in load(transaction, bundle_id, Bundle).members
        }
        listing = pretty(transaction.document_with_id(bundle_id))
        return cls(
            transaction, {**members, BUNDLE: FileEntry("0644", transaction.put(listing))}, source
        )

    def json(self, path: str) -> Document:
        member = self.members.get(paths.normalize(path, self.source))
        if member is None:
            raise altered("BUNDLE_MEMBER_MISSING", f"{self.source} has no {path}")
        data = self.transaction.read(member.blob, MAX_MEMBER_DOCUMENT_BYTES)
        return parse(data, f"{self.source}: {path}", "ENV_MALFORMED")

    def admit(
        self, kind: str, path: str, expected: str | None = None, parsed: Document | None = None
    ) -> tuple[str, Document]:
        """Store a document, whose id must be the one that it claims and the one expected."""
        document = parsed or self.json(path)
        oid = self.transaction.put_document(kind, document)
        for claimed in (document.get(ids.ID_FIELDS[kind], oid), expected or oid):
            if claimed != oid:
                raise altered(
                    _ID_CODES.get(kind, "REOPEN_ID"),
                    f"{self.source}: {path} is {oid}, and not {str(claimed)[:100]}",
                )
        return oid, document

    def admit_tree(self, snapshot_id: str, document_path: str, root: str) -> None:
        """Store a snapshot, whose files must be exactly those below `root`."""
        tree = convert(self.admit("snap", document_path, snapshot_id)[1], Snapshot, document_path)
        tree.check(f"{self.source}: {document_path}")
        root = paths.normalize(root, self.source)
        excluded, binary = paths.matcher(tree.exclusions), set(tree.binary_paths)
        present = {path[len(root) + 1 :]: self.members[path] for path in self._sorted.below(root)}
        for path in sorted(present.keys() | tree.files.keys()):
            found = present.get(path)
            if path not in tree.files:
                fault = None if excluded(path) else "is not in the snapshot"
            elif found is None:
                fault = "is missing"
            elif found.mode != tree.file_modes[path]:
                fault = "has another mode"
            else:
                # The first snapshots hash text with its line ends made LF.
                same = found.blob == tree.files[path] or (
                    path not in binary
                    and self.transaction.put(ids.with_lf(self.transaction.read(found.blob)))
                    == tree.files[path]
                )
                fault = None if same else "has other bytes"
            if fault:
                raise altered("REOPEN_SUBJECT_BYTES", f"{self.source}: {root}/{path} {fault}")

    def admit_packed(self, subjects: list[str]) -> None:
        """Store the subjects that are not there as files. The pack must hold exactly those."""
        if self.pack and self.pack.is_file():
            if not subjects:
                raise altered("BUNDLE_MEMBER_EXTRA", f"{self.pack} is not part of the package")
            with self.pack.open("rb") as file:
                try:
                    contents, held = read_pack(file, self.transaction, self.pack)
                except Unsupported as refusal:
                    raise altered("PACK_CORRUPT", refusal.cause) from refusal
            if contents != Contents(subjects):
                raise altered("REOPEN_SUBJECT_ID", f"{self.pack} holds other subjects")
            require_whole(self.transaction, contents, held, self.pack)
        elif self.pack and subjects:
            cause = f"{self.source} has {subjects[0]} neither in snapshots/ nor in a {SUBJECTS}"
            raise altered("BUNDLE_MEMBER_MISSING", cause)
        for snapshot_id in subjects:
            load(self.transaction, snapshot_id, Snapshot).check(f"{self.source}: {snapshot_id}")

    def require_exactly(self, bundle: Bundle) -> None:
        listed = {member.path: FileEntry(member.mode, member.blob) for member in bundle.members}
        differing = {path for path, _ in listed.items() ^ self.members.items()}
        for path in sorted(differing - {BUNDLE}):
            wanted, found = listed.get(path), self.members.get(path)
            if found is None:
                code, fault = "MISSING", "is missing"
            elif wanted is None:
                code, fault = "EXTRA", "is not part of the package"
            elif wanted.blob != found.blob:
                code, fault = "HASH", "has other bytes"
            else:
                code, fault = "MODE", "has another mode"
            raise altered(f"BUNDLE_MEMBER_{code}", f"{self.source}: {path} {fault}")


def admit_package(folder: PackageFiles) -> tuple[str, str]:
    """Check a package and store its documents. Return its env id and its bundle id."""
    where = f"{folder.source}: {MANIFEST}"
    manifest = convert(parsed := folder.json(MANIFEST), Manifest, where, "ENV_MALFORMED")
    if manifest.substrate_profile not in (REPOSITORY, WORLD):
        raise Unsupported(
            "SUBSTRATE_NOT_EVALUABLE",
            f"{where} names the substrate {manifest.substrate_profile[:80]!r}",
            "upgrade traaviis",
        )
    task_ids = [member.task_id for member in manifest.tasks]
    reward_ids = [member.reward_id for member in manifest.rewards]
    for listing in (task_ids, reward_ids, *manifest.splits.values()):
        _require_sorted(listing, where)
    env_id, _ = folder.admit("env", MANIFEST, parsed=parsed)
    for name, members in manifest.splits.items():
        if strangers := set(members).difference(task_ids):
            raise altered("SPLIT_UNRESOLVED", f"{where}: {name!r} lists {min(strangers)}, no task")

    rewards = {
        each.reward_id: convert(
            folder.admit("rew", each.path, each.reward_id)[1], Reward, each.path
        )
        for each in manifest.rewards
    }
    specs = []
    for member in manifest.tasks:
        spec = convert(folder.admit("task", member.path, member.task_id)[1], TaskSpec, member.path)
        _check_task(folder, manifest, rewards, spec, f"{folder.source}: {member.path}")
        specs.append(spec)
    packed = packages.packed_subjects(specs, folder.members)
    folder.admit_packed(packed)
    needed_trees = {pair for spec in specs for pair in packages.trees_of(spec)}
    for snapshot_id, role in sorted(needed_trees - {(each, "subjects") for each in packed}):
        folder.admit_tree(snapshot_id, *packages.tree_places(manifest.subject, snapshot_id, role))

    bundled_env_id, bundle_id = admit_members(folder)
    if bundled_env_id != env_id:
        raise altered("REOPEN_ENV_ID", f"{folder.source}: {BUNDLE} is of another environment")
    return env_id, bundle_id


def admit_members(folder: PackageFiles) -> tuple[str, str]:
    """Check that a package holds just what its bundle lists. Return its env id and bundle id."""
    where = f"{folder.source}: {BUNDLE}"
    bundle = convert(parsed := folder.json(BUNDLE), Bundle, where, "ENV_MALFORMED")
    _require_sorted((member.path for member in bundle.members), where)
    bundle_id, _ = folder.admit("bundle", BUNDLE, parsed=parsed)
    folder.require_exactly(bundle)
    return bundle.env_id, bundle_id


def _check_task(
    folder: PackageFiles,
    manifest: Manifest,
    rewards: Mapping[str, Reward],
    spec: TaskSpec,
    where: str,
) -> None:
    if spec.reward_id not in rewards:
        raise altered("TASK_UNBOUND", f"{where} names a reward that the package does not list")
    plan = spec.verifier_plan
    answerable = rewards[spec.reward_id].signals.keys() - set(plan.not_applicable)
    if unanswerable := set(plan.required) - answerable:
        raise altered("CLOSURE_VERIFIER", f"{where} requires `{min(unanswerable)}`, never scored")
    if spec.substrate_profile == WORLD:
        world_of(spec, where)
    shared = {key: value for key, value in manifest.subject.items() if key.endswith("_id")}
    if spec.substrate_profile != manifest.substrate_profile or (shared | spec.subject) != (
        spec.subject | shared
    ):
        raise altered("REOPEN_SUBJECT_ID", f"{where} is about another subject")
    if spec.lock and folder.members.get(packages.lock_place(spec.lock)) != FileEntry(
        "0644", spec.lock
    ):
        raise altered("REOPEN_LOCK", f"{where} names a lock that is missing or has other bytes")


def _require_sorted(listing: Iterable[str], where: str) -> None:
    for earlier, later in itertools.pairwise(listing):
        if earlier >= later:
            raise altered("MANIFEST_NONCANONICAL", f"{where}: {later} is repeated or out of order")


def write_package(transaction: Transaction, bundle_id: str, destination: Path) -> None:
    """Write a package folder. It is opened again from disk before it appears."""
    members = members_of(transaction, bundle_id)
    modes: dict[str, str] = {path: member.mode for path, member in members.items()}
    tree = Snapshot({path: member.blob for path, member in members.items()}, modes)
    with files.new_folder(destination) as folder:
        trees.write_tree(transaction, tree, folder)
        listing = pretty(transaction.document_with_id(bundle_id))
        trees.write_file(str(folder / BUNDLE), [listing], "0644")
        tasks = load(transaction, load(transaction, bundle_id, Bundle).env_id, Manifest).tasks
        specs = (load(transaction, member.task_id, TaskSpec) for member in tasks)
        if subjects := packages.packed_subjects(specs, members):
            # Snapshots lie side by side, so that each is compressed against the one before.
            held = sorted(
                closure(transaction, subjects), key=lambda oid: ids.kind_of(oid) == "snap"
            )
            with files.new_file(folder / SUBJECTS) as pack:
                write_pack(transaction, held, Contents(subjects), pack)
        admit_package(PackageFiles.open(transaction, folder))
