"""What an import has found so far, kept in its folder so that the same command can go on."""

import os
from pathlib import Path
from typing import Self

import msgspec

from traaviis.objects import files, ids
from traaviis.objects.refusal import UsageFault

FOLDER = ".import"


class ImportJournal:
    def __init__(self, folder: Path, settings: object) -> None:
        """Claim a new folder, or one that an import wrote. Entries hold for equal `settings`."""
        self.path = folder / FOLDER
        self._source = folder / "env.toml"
        self._settings = _digest(msgspec.json.encode(settings, order="sorted"))
        if not self.path.is_dir():
            files.require_vacant(folder)
        self._require_unedited()
        self.path.mkdir(parents=True, exist_ok=True)
        self._lock = os.open(self.path, os.O_RDONLY)
        if not files.try_lock(self._lock):
            os.close(self._lock)
            raise UsageFault(
                "DEST_BUSY", f"another import is writing {folder}", "wait for it to end"
            )
        (self.path / ".gitignore").write_text("*\n")

    def recall[Entry](self, name: str, kind: type[Entry]) -> Entry | None:
        try:
            return msgspec.json.decode(self._place(name).read_bytes(), type=kind)
        except FileNotFoundError, msgspec.DecodeError:
            return None

    def remember(self, name: str, entry: object) -> None:
        self.forget(name)
        files.write_whole(self._place(name), msgspec.json.encode(entry))

    def forget(self, name: str = "*") -> None:
        for place in self.path.glob(f"{name}.*.json"):
            place.unlink()

    def publish_source(self) -> None:
        """Move the `env.toml` that was written in `path` to its place."""
        staged = self.path / self._source.name
        self._require_unedited()
        files.write_whole(self._mark_of(staged), b"")
        files.publish(staged, self._source)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._lock)

    def _place(self, name: str) -> Path:
        return self.path / f"{name}.{self._settings}.json"

    def _mark_of(self, source: Path) -> Path:
        return self.path / f"wrote-{_digest(source.read_bytes())}"

    def _require_unedited(self) -> None:
        if self._source.exists() and not self._mark_of(self._source).exists():
            raise UsageFault(
                "DEST_NOT_EMPTY",
                f"{self._source} has been edited since it was imported",
                "name a new folder, or move that file away to have it written anew",
            )


def _digest(data: bytes) -> str:
    return ids.object_id(data)[-16:]
