"""Remotes: plain files, one for each object and each published name, wherever fsspec reaches."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec import Struct, to_builtins

from traaviis.objects import files, ids
from traaviis.objects.canonical import Document, parse, pretty
from traaviis.objects.documents import convert
from traaviis.objects.packfile import Contents
from traaviis.objects.refusal import Refusal, extra_missing

FORMAT = "traaviis.remote.v1"
TRANSFERS_AT_ONCE = 16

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

    def lacking(self, oids: list[str]) -> list[str]:
        held = self._listing("objects")
        return [oid for oid in oids if place_of_object(oid) not in held]

    def upload(self, file: Path, place: str) -> None:
        """The file appears whole or not at all."""
        with self._reaching():
            if self.protocol != "file":
                self._fs.put_file(str(file), f"{self._root}/{place}")
                return
            destination = Path(self._root, place)
            destination.parent.mkdir(parents=True, exist_ok=True)
            with file.open("rb") as source, files.new_file(destination) as copy:
                shutil.copyfileobj(source, copy)

    def download(self, place: str) -> Path | None:
        """Return a local copy for the caller to delete, or None if there is no such file."""
        file = self.new_file()
        with self._reaching(), contextlib.suppress(FileNotFoundError):
            self._fs.get_file(f"{self._root}/{place}", str(file))
            return file
        return None

    def new_file(self) -> Path:
        return self._scratch / os.urandom(8).hex()

    def _listing(self, folder: str) -> set[str]:
        with self._reaching():
            self._fs.invalidate_cache()
            return {path[len(self._root) + 1 :] for path in self._fs.find(f"{self._root}/{folder}")}

    def _read_json(self, place: str) -> Document | None:
        if (file := self.download(place)) is None:
            return None
        with file.open("rb") as opened:
            return parse(opened.read(_MAX_LISTING_BYTES), f"{self.shown}/{place}", "REMOTE_CORRUPT")

    def _write_json(self, place: str, document: Any) -> None:
        (file := self.new_file()).write_bytes(pretty(document))
        self.upload(file, place)

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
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
