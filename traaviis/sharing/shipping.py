"""What travels with a name, and taking it in at the other end."""

import re
from collections.abc import Iterable

from msgspec import structs, to_builtins

from traaviis.formats import packages
from traaviis.formats.packages import members_of
from traaviis.objects import ids, refs
from traaviis.objects.documents import Bundle, Manifest, load
from traaviis.objects.names import refs_named, rev_parse
from traaviis.objects.packfile import Contents, PackedRef
from traaviis.objects.refusal import Disagreement, NameUnresolved, UsageFault
from traaviis.objects.store import Objects, Store, Transaction
from traaviis.runs.carrying import held_layers
from traaviis.runs.environments import LABELS_NOTE, Labels
from traaviis.runs.records import HEADER_NOTE, RECORD_NOTES, Header, Record
from traaviis.toolchains.layers import LAYER_NOTES

# Notes about this machine.
_LOCAL_NOTES = "local/"
# Archives of 0.1.0 carry locked files, each under this and its name.
_WHEEL_NOTES = "wheels/"
_MAX_KEY_BYTES = 510


def ref_of(store: Store, name: str) -> str | None:
    """Return the ref that a name stands for, or None if it names an object."""
    if refs.read(store, name):
        return name
    found = refs_named(store, name)
    if len(found) > 1:
        raise NameUnresolved(
            "NAME_AMBIGUOUS", f"{name!r} could be {' or '.join(found)}", "give one in full"
        )
    return next(iter(found), None)


def family(ref: str) -> list[str]:
    """Return the prefixes of the refs that belong to one."""
    namespace, _, name = ref.partition("/")
    below = {"envs": ("tasks", "splits"), "batches": ("evals",)}.get(namespace, ())
    return [f"{each}/{name}/" for each in below]


def contents_of(
    transaction: Transaction, names: Iterable[str], *, solutions: bool = True
) -> Contents:
    store, contents = transaction.store, Contents()
    for name in names:
        if (head := ref_of(store, name)) is None:
            root = rev_parse(store, name)
            is_cut = not solutions and ids.kind_of(root) == "bundle"
            contents.roots.append(without_solutions(transaction, root) if is_cut else root)
            continue
        for ref in (
            head,
            *(each for prefix in family(head) for each in refs.listing(store, prefix)),
        ):
            notes = {
                k: v for k, v in refs.notes(store, ref).items() if not k.startswith(_LOCAL_NOTES)
            }
            if LABELS_NOTE in notes and not solutions:
                labels = load(store, notes[LABELS_NOTE], Labels)
                bundle_id = labels.bundle_id and without_solutions(transaction, labels.bundle_id)
                notes[LABELS_NOTE] = transaction.put_json(
                    to_builtins(structs.replace(labels, bundle_id=bundle_id))
                )
            if (
                ref.startswith("envs/")
                and ids.kind_of(env_id := str(refs.read(store, ref))) == "env"
            ):
                tasks = (member.task_id for member in load(store, env_id, Manifest).tasks)
                notes |= {LAYER_NOTES + key: oid for key, oid in held_layers(store, tasks).items()}
            contents.refs[ref] = PackedRef(str(refs.read(store, ref)), notes)
    return Contents(sorted(set(contents.roots)), dict(sorted(contents.refs.items())))


def without_solutions(transaction: Transaction, bundle_id: str) -> str:
    members = members_of(transaction, bundle_id)
    kept = {path: file for path, file in members.items() if not path.startswith(packages.SOLUTIONS)}
    return transaction.put_document(
        "bundle", packages.bundle(load(transaction, bundle_id, Bundle).env_id, kept)
    )


def take_refs(
    transaction: Transaction, contents: Contents, source: object, *, force: bool = False
) -> None:
    """Move the refs when the transaction commits. One that means something else here is refused."""
    store = transaction.store
    current = {ref: refs.read(store, ref) for ref in contents.refs}
    for ref, packed in contents.refs.items():
        if current[ref] not in (None, packed.target) and not force:
            raise UsageFault(
                "REF_CONFLICT",
                f"{ref} is {current[ref]} here, and {packed.target} in {source}",
                "pass --force to replace it, or use another store through TRVS_DIR",
            )
        for prefix in family(ref) if force else ():
            for stale in refs.listing(store, prefix).keys() - contents.refs.keys():
                refs.move(transaction, stale, None)
    for ref, packed in contents.refs.items():
        refs.move(transaction, ref, packed.target, current[ref])
        ours = refs.notes(store, ref)
        if current[ref] != packed.target:
            for label in ours.keys() - packed.notes.keys():
                if not label.startswith(_LOCAL_NOTES):
                    refs.attach(transaction, ref, label, None)
        for label, note in packed.notes.items():
            # Equal results may have other logs and times, and ours are not to be lost.
            if current[ref] != packed.target or label not in ours or force:
                refs.attach(
                    transaction, ref, label, note, _about(transaction, ref, packed, label, source)
                )


def _about(objects: Objects, ref: str, packed: PackedRef, label: str, source: object) -> str | None:
    """Check a note from elsewhere, and return the id that it is to be found by."""
    if not label.isprintable() or len(f"{ref}{label}".encode()) > _MAX_KEY_BYTES:
        raise Disagreement(
            "PACK_CORRUPT", f"{source}: {ref} has a malformed note", "get a good copy"
        )
    note = packed.notes[label]
    if label.startswith(RECORD_NOTES):
        episode_id = load(objects, note, Record).episode_id
        return episode_id if ids.is_id(episode_id) else None
    if re.fullmatch(f"{LAYER_NOTES}[0-9a-f]{{64}}", label):
        return label.removeprefix(LAYER_NOTES)
    if label == HEADER_NOTE:
        load(objects, note, Header)
    elif label.startswith(_LOCAL_NOTES):
        raise Disagreement("PACK_CORRUPT", f"{source}: {ref} has a local note", "get a good copy")
    return (
        note if label.startswith(_WHEEL_NOTES) else packed.target if label == LABELS_NOTE else None
    )
