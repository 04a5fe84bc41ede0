"""`fsck`: check hashes, form, refs and reachability, and name what each fault affects."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field

import click

from traaviis.objects import ids, links, records, refs
from traaviis.objects.refusal import Malformed, Refusal
from traaviis.objects.store import Store
from traaviis.terminal.console import json_option, print_json, say

_MAX_LISTED = 8


@dataclass
class Fault:
    code: str
    # An object's id, or a ref.
    subject: str
    cause: str
    # The refs and the episodes that reach it.
    affects: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, subject: str, refusal: Refusal) -> Fault:
        return cls(refusal.code, subject, refusal.cause)


@dataclass
class Health:
    """What `fsck` found."""

    objects: int
    unreachable: int
    faults: list[Fault]


def fsck(store: Store, *, quick: bool = False) -> Health:
    """`quick` trusts an object whose BLAKE3 checksum holds, and decompresses only documents."""
    faults: dict[str, Fault] = {}
    # Refs first: all that they reach was written before them, whatever else is being written.
    roots = refs.roots(store)
    present = _check_objects(store, faults, quick)
    survey = _Survey(store, present, faults)
    for ref, oid in roots:
        if not ids.is_id(oid):
            faults[ref] = Fault("REF_CORRUPT", ref, f"{ref} does not hold an id", [ref])
            continue
        for subject in survey.faults_below(links.as_root(oid)):
            if ref not in faults[subject].affects[-1:]:
                faults[subject].affects.append(ref)
    for fault in faults.values():
        fault.affects = sorted(set(fault.affects), key=lambda name: (ids.is_id(name), name))
    return Health(len(present), len(present - survey.reached), list(faults.values()))


def _check_objects(store: Store, faults: dict[str, Fault], quick: bool) -> set[str]:
    """Return the ids of all objects, sound or not."""
    present, folder = set(), store.large_objects

    def rows() -> Iterator[tuple[str, bytes]]:
        for key, record in itertools.chain.from_iterable(store.database.pages("objects")):
            if len(key) != 33 or key[32] >= len(ids.KINDS):
                faults[key.hex()] = Fault("OBJECT_CORRUPT", key.hex(), f"{key.hex()} is no key")
            else:
                present.add(oid := ids.from_key(key))
                yield oid, record

    if quick:
        for oid in (oid for oid, record in rows() if not records.is_intact(folder, oid, record)):
            faults[oid] = Fault.of(oid, records.corrupt(oid))
        return present
    for oid, data in records.decode_ahead(folder, rows()):
        if not (data and links.is_leaf(oid)):
            try:
                _check_form(oid, (data,) if data else store.stream(oid))
            except Refusal as fault:
                faults[oid] = Fault.of(oid, fault)
    return present


def _check_form(oid: str, pieces: Iterable[bytes]) -> None:
    if (kind := ids.kind_of(oid)) == ids.BLOB:
        for _ in pieces:
            pass
    elif not ids.is_stored_form(kind, b"".join(pieces), oid):
        raise Malformed("DOCUMENT_MALFORMED", f"{oid} is not in canonical form", "")


class _Survey:
    def __init__(self, store: Store, present: set[str], faults: dict[str, Fault]) -> None:
        self._store = store
        self._present = present
        self._faults = faults
        self._below: dict[str, frozenset[str]] = {}
        self.reached: set[str] = set()

    def faults_below(self, node: str) -> frozenset[str]:
        oid = links.id_of(node)
        if links.may_be_absent(node) and oid not in self._present:
            return frozenset()
        self.reached.add(oid)
        if oid not in self._present:
            self._faults.setdefault(oid, Fault("OBJECT_MISSING", oid, f"{oid} is missing"))
        if ids.kind_of(oid) == "snap" and node not in self._below:
            parts = map(self.faults_below, self._parts(oid))
            if damaged := frozenset().union(*parts):
                self._faults[oid] = Fault("OBJECT_CORRUPT", oid, f"{oid} lacks {min(damaged)}")
                self._below[node] = damaged | {oid}
        if oid in self._faults:
            return self._below.get(node, frozenset()) | {oid}
        if links.is_leaf(node):
            return frozenset()
        if node not in self._below:
            self._below[node] = self._follow(node, oid)
        return self._below[node]

    def _parts(self, oid: str) -> list[str]:
        record = self._store.record(oid) or b""
        parts = records.parts_of(record)
        # A damaged list names blobs that never were.
        return parts if parts and records.is_intact(self._store.large_objects, oid, record) else []

    def _follow(self, node: str, oid: str) -> frozenset[str]:
        try:
            linked = links.links(self._store, node)
        except Refusal as fault:
            self._faults[oid] = Fault.of(oid, fault)
            return frozenset([oid])
        # Most links are to sound blobs, below which there is nothing to find.
        sound = ({*filter(links.is_leaf, linked)} & self._present).difference(self._faults)
        self.reached |= sound
        found = frozenset().union(*(self.faults_below(n) for n in linked if n not in sound))
        for subject in found if ids.kind_of(oid) == "episode" else ():
            self._faults[subject].affects.append(oid)
        return found


@click.command("fsck")
@click.option("--quick", is_flag=True, help="Check BLAKE3 checksums in place of every hash.")
@json_option
def command(quick: bool, as_json: bool) -> int:
    """Check every object and ref. Exits 1 if there is a fault.

    \b
    Example:
      trvs fsck --quick
    """
    with Store() as store:
        health = fsck(store, quick=quick)
    if as_json:
        print_json(asdict(health))
        return int(bool(health.faults))
    for fault in health.faults:
        more = len(fault.affects) - _MAX_LISTED
        listed = ", ".join([*fault.affects[:_MAX_LISTED], *([f"{more} more"] if more > 0 else [])])
        say(f"[{fault.code}] {fault.cause}", color="red")
        say(f"  affects {listed}" if listed else "  no ref reaches it, so `trvs gc` drops it")
    say(f"{health.objects} objects, {health.unreachable} unreachable, {len(health.faults)} faults")
    if health.faults:
        say("next: pack, pull or unpack a good copy, which heals a damaged or missing object")
    return int(bool(health.faults))
