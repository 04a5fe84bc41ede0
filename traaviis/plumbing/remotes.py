"""Remotes: plain files, one for each object and each published name, wherever fsspec reaches."""

import contextlib
import os
import re
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from msgspec import Struct, to_builtins

from traaviis.objects import files, ids
from traaviis.objects.canonical import Document, parse, pretty
from traaviis.objects.documents import convert
from traaviis.objects.packfile import Contents, read_pack, write_pack
from traaviis.objects.refusal import Refusal, extra_missing
from traaviis.objects.store import Batch, Objects

FORMAT = "traaviis.remote.v1"

_TRANSFERS_AT_ONCE = 16
_MARKER = "trvs-remote.json"
_EXTRAS = {"file": None, "s3": "s3", "http": "http", "https": "http"}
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
    names: list[str] = field(default_factory=list)
    objects: int = 0
    bytes: int = 0


class Remote:
    def __init__(self, url: str | Path, scratch: Path) -> None:
        import fsspec

        # Credentials in an address must not reach a message.
        self.shown = re.sub(r"//[^/]*@", "//", str(url)).partition("?")[0]
        self.protocol = str(url).partition("://")[0] if "://" in str(url) else "file"
        self._scratch = scratch
        if self.protocol not in _EXTRAS or "::" in str(url).replace("[::", ""):
            raise Refusal(
                "REMOTE_UNSUPPORTED",
                f"{self.shown} is no remote",
                "give a folder, s3:// or https://",
            )
        try:
            self._fs, root = fsspec.url_to_fs(str(url))
        except ImportError as cause:
            raise extra_missing(str(_EXTRAS[self.protocol]), f"{self.protocol}://") from cause
        self._root = root.rstrip("/")

    def names(self) -> list[str] | None:
        """Return the published names, or None if this is no remote yet."""
        document = self._read_json(_MARKER)
        if document is None:
            return None
        marker = convert(document, _Marker, self.shown, "REMOTE_CORRUPT")
        if marker.remote_version != FORMAT:
            cause = f"{self.shown} has the format {marker.remote_version[:40]!r}"
            raise Refusal("REMOTE_FORMAT", cause, "upgrade traaviis")
        return marker.names

    def published(self, ref: str) -> Contents | None:
        document = self._read_json(_place_of_ref(ref))
        if document is None:
            return None
        contents = convert(document, _Published, self.shown, "REMOTE_CORRUPT").contents
        if ref not in contents.refs or not contents.names_only_ids():
            raise Refusal("REMOTE_CORRUPT", f"{self.shown}: {ref} is malformed", "push it again")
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

        def send_one(oid: str) -> int:
            with self._writing(place_of_object(oid), sync_name=False) as file:
                write_pack(objects, [oid], Contents(), file)
                return file.tell()

        held = self._listing("objects")
        lacking = [oid for oid in oids if place_of_object(oid) not in held]
        with ThreadPoolExecutor(_TRANSFERS_AT_ONCE) as pool:
            sent = sum(pool.map(send_one, lacking))
        if self.protocol == "file":
            with self._reaching():
                for folder in (*Path(self._root).glob("objects/*"), Path(self._root, "objects")):
                    files.sync(folder)
        return Transfer(objects=len(lacking), bytes=sent)

    def fetch(self, batch: Batch, oids: list[str]) -> int:
        """Hash objects into the batch, and return the bytes that travelled."""
        hint, size = "delete that file if it is there, and push again from a sound store", 0
        places = list(map(place_of_object, oids))
        with contextlib.closing(self._reading(places)) as arriving:
            for oid, place, file in zip(oids, places, arriving, strict=True):
                where = f"{self.shown}/{place}"
                if file is None:
                    raise Refusal("REMOTE_CORRUPT", f"{where} is missing", hint)
                try:
                    if read_pack(file, batch, where)[1] != [oid]:
                        raise Refusal("REMOTE_CORRUPT", f"{where} is not {oid}", hint)
                except Refusal as refusal:
                    if refusal.code.startswith("PACK_"):
                        raise Refusal("REMOTE_CORRUPT", refusal.cause, hint) from refusal
                    raise
                size += file.tell()
        return size

    @contextlib.contextmanager
    def _writing(self, place: str, *, sync_name: bool = True) -> Iterator[BinaryIO]:
        """The file appears whole or not at all."""
        if self.protocol == "file":
            destination = Path(self._root, place)
            with self._reaching():
                if not os.path.isdir(folder := destination.parent):
                    folder.mkdir(parents=True, exist_ok=True)
                with files.new_file(destination, sync_name=sync_name) as file:
                    yield file
            return
        with (copy := self._new_copy()).open("xb") as file:
            yield file
        with self._reaching():
            self._fs.put_file(str(copy), f"{self._root}/{place}")
        copy.unlink()

    def _reading(self, places: list[str]) -> Generator[BinaryIO | None, None, None]:
        """Yield each file, open until the next is asked for, or None if there is none."""
        if self.protocol == "file":
            for place in places:
                with contextlib.ExitStack() as stack:
                    file = None
                    with self._reaching(), contextlib.suppress(FileNotFoundError):
                        file = stack.enter_context(open(f"{self._root}/{place}", "rb"))
                    yield file
            return
        with ThreadPoolExecutor(_TRANSFERS_AT_ONCE) as pool:
            for copy in pool.map(self._download, places):
                with copy.open("rb") if copy else contextlib.nullcontext() as file:
                    yield file
                if copy:
                    copy.unlink()

    def _download(self, place: str) -> Path | None:
        copy = self._new_copy()
        with self._reaching(), contextlib.suppress(FileNotFoundError):
            self._fs.get_file(f"{self._root}/{place}", str(copy))
            return copy
        return None

    def _new_copy(self) -> Path:
        return self._scratch / os.urandom(8).hex()

    def _listing(self, folder: str) -> set[str]:
        top = f"{self._root}/{folder}"
        with self._reaching():
            if self.protocol == "file":
                # fsspec would stat each one.
                held = files.walk(top) if os.path.isdir(top) else ()
                return {f"{folder}/{path}" for path, entry in held if entry.is_file()}
            self._fs.invalidate_cache()
            return {path[len(self._root) + 1 :] for path in self._fs.find(top)}

    def _read_json(self, place: str) -> Document | None:
        [data] = (f.read(_MAX_LISTING_BYTES) if f else None for f in self._reading([place]))
        return None if data is None else parse(data, f"{self.shown}/{place}", "REMOTE_CORRUPT")

    def _write_json(self, place: str, document: Any) -> None:
        with self._writing(place) as file:
            file.write(pretty(document))

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except Refusal:
            raise
        except Exception as cause:
            # Each file system raises its own client's errors.
            said = re.sub(r"//[^/ ]*@", "//", str(cause)) or type(cause).__name__
            raise Refusal(
                "REMOTE_UNREACHABLE",
                f"{self.shown}: {said}",
                "check the address and credentials, and run it again: it goes on where it stopped",
            ) from cause


def place_of_object(oid: str) -> str:
    key = ids.to_key(oid).hex()
    return f"objects/{key[:2]}/{key[2:]}"


def _place_of_ref(ref: str) -> str:
    # A name may hold anything; its hash is safe in every file system and URL.
    return f"refs/{ids.object_id(ref.encode(errors='replace'))[-64:]}.json"
