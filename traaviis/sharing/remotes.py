"""Remotes: plain files, one for each object and each published name."""

import contextlib
from collections.abc import Callable, Container, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct, to_builtins

from traaviis.objects import ids
from traaviis.objects.canonical import Document, parse, pretty
from traaviis.objects.documents import convert
from traaviis.objects.packfile import Contents, read_pack, write_pack
from traaviis.objects.refusal import Disagreement, EvidenceFault, Unsupported
from traaviis.objects.store import Objects, Transaction
from traaviis.sharing.transports import TRANSFERS_AT_ONCE, protocol_of, transport_to

FORMAT = "traaviis.remote.v1"

_MARKER = "trvs-remote.json"
_MAX_DRAFTS = 512
_MAX_DRAFT_BYTES = 256 << 20
_MAX_LISTING_BYTES = 64 << 20


class _Marker(Struct):
    remote_version: str
    # For a reader that cannot list a folder.
    names: list[str] = []


class _Published(Struct):
    name: str
    contents: Contents


@dataclass
class Transfer:
    """What a push or a pull moved."""

    names: list[str] = field(default_factory=list)
    objects: int = 0
    bytes: int = 0


class Remote:
    """A folder, bucket or web site that holds published objects."""

    def __init__(self, url: str | Path, scratch: Path) -> None:
        self._transport = transport_to(str(url), scratch)
        self.shown = self._transport.shown
        self.protocol = protocol_of(str(url))

    def names(self) -> list[str] | None:
        """Return the published names, or None if this is no remote yet."""
        document = self._read_json(_MARKER)
        if document is None:
            return None
        marker = convert(document, _Marker, self.shown, "REMOTE_CORRUPT")
        if marker.remote_version != FORMAT:
            cause = f"{self.shown} has the format {marker.remote_version[:40]!r}"
            raise Unsupported("REMOTE_FORMAT", cause, "upgrade traaviis")
        return marker.names

    def published(self, ref: str) -> Contents | None:
        document = self._read_json(_place_of_ref(ref))
        if document is None:
            return None
        contents = convert(document, _Published, self.shown, "REMOTE_CORRUPT").contents
        if ref not in contents.refs or not contents.names_only_ids():
            raise EvidenceFault(
                "REMOTE_CORRUPT", f"{self.shown}: {ref} is malformed", "push it again"
            )
        return contents

    def publish(self, ref: str, contents: Contents) -> None:
        self._write_json(_place_of_ref(ref), to_builtins(_Published(ref, contents)))

    def update_marker(self) -> None:
        """List what is published. Names that a racing push left out are found again."""
        names = self.names() or []
        known = {_place_of_ref(name) for name in names}
        for place in self._listing("refs") - known:
            document = self._read_json(place) if place.endswith(".json") else None
            names += [str(document.get("name"))] if document else []
        self._write_json(_MARKER, to_builtins(_Marker(FORMAT, sorted(set(names)))))

    def send(self, objects: Objects, oids: Iterable[str]) -> Transfer:
        """Write those objects that the remote lacks. All are durable there on return."""
        held = self._listing("objects")
        wanted = {place_of_object(oid): oid for oid in oids}
        lacking = {place: oid for place, oid in wanted.items() if place not in held}
        size = self._write(
            lacking, lambda place, file: write_pack(objects, [lacking[place]], Contents(), file)
        )
        # Also those that a killed push left.
        self._settle(list(wanted))
        return Transfer(objects=len(lacking), bytes=size)

    def fetch(
        self, transaction: Transaction, oids: list[str], optional: Container[str] = ()
    ) -> Transfer:
        """Hash objects into the transaction. Those that are `optional` need not be there."""
        hint, moved = (
            "delete that file if it is there, and push again from a sound store",
            Transfer(),
        )
        places = list(map(place_of_object, oids))
        with contextlib.closing(self._transport.read(places)) as arriving:
            for oid, place, file in zip(oids, places, arriving, strict=True):
                where = f"{self.shown}/{place}"
                if file is None and oid in optional:
                    continue
                if file is None:
                    raise EvidenceFault("REMOTE_CORRUPT", f"{where} is missing", hint)
                try:
                    held = read_pack(file, transaction, where)[1]
                except (Disagreement, Unsupported) as refusal:
                    raise EvidenceFault("REMOTE_CORRUPT", refusal.cause, hint) from refusal
                if held != [oid]:
                    raise EvidenceFault("REMOTE_CORRUPT", f"{where} is not {oid}", hint)
                moved.objects += 1
                moved.bytes += file.tell()
        return moved

    def _write(self, places: Iterable[str], fill: Callable[[str, BinaryIO], object]) -> int:
        """Return the bytes written. One thread drafts, as more would only wait for each other."""
        drafts: dict[Path, str] = {}
        total = delivered = 0

        def deliver() -> None:
            with ThreadPoolExecutor(TRANSFERS_AT_ONCE) as pool:
                list(pool.map(self._transport.deliver, drafts, drafts.values()))
            drafts.clear()

        with self._transport.reaching():
            try:
                for place in places:
                    drafts[draft := self._transport.draft(place)] = place
                    with draft.open("xb") as file:
                        fill(place, file)
                        total += file.tell()
                    if len(drafts) >= _MAX_DRAFTS or total - delivered > _MAX_DRAFT_BYTES:
                        deliver()
                        delivered = total
                deliver()
            finally:
                for draft in drafts:
                    draft.unlink(missing_ok=True)
        return total

    def _settle(self, places: list[str]) -> None:
        with self._transport.reaching():
            self._transport.settle(places)

    def _listing(self, folder: str) -> set[str]:
        with self._transport.reaching():
            return self._transport.listing(folder)

    def _read_json(self, place: str) -> Document | None:
        [data] = (f.read(_MAX_LISTING_BYTES) if f else None for f in self._transport.read([place]))
        return None if data is None else parse(data, f"{self.shown}/{place}", "REMOTE_CORRUPT")

    def _write_json(self, place: str, document: object) -> None:
        self._write([place], lambda _, file: file.write(pretty(document)))
        self._settle([place])


def place_of_object(oid: str) -> str:
    key = ids.to_key(oid).hex()
    return f"objects/{key[:2]}/{key[2:]}"


def _place_of_ref(ref: str) -> str:
    # A name may hold anything; its hash is safe in every file system and URL.
    return f"refs/{ids.object_id(ref.encode(errors='replace'))[-64:]}.json"
