"""How files reach a remote and come back: straight in a folder, or through fsspec."""

import contextlib
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO

from traaviis.objects import files
from traaviis.objects.refusal import MachineFault, Refusal, UsageFault, extra_missing

TRANSFERS_AT_ONCE = 16

_EXTRAS = {"s3": "s3", "http": "http", "https": "http"}

# Each file is open until the next is asked for. None stands for one that is not there.
type Arrivals = Generator[BinaryIO | None]


class Transport(ABC):
    """Files by their places below a root."""

    def __init__(self, url: str, scratch: Path) -> None:
        import fsspec

        self.shown = _shown(url)
        self._scratch = scratch
        self._fs, root = fsspec.url_to_fs(url)
        self._root = root.rstrip("/")

    @abstractmethod
    def draft(self, place: str) -> Path:
        """Return a new name on this machine, for writing what is to be delivered to `place`."""

    @abstractmethod
    def deliver(self, draft: Path, place: str) -> None:
        """The file appears whole or not at all. Threads may call this."""

    @abstractmethod
    def settle(self, places: list[str]) -> None:
        """Make sure that no crash loses files that were delivered."""

    @abstractmethod
    def read(self, places: list[str]) -> Arrivals: ...

    @abstractmethod
    def listing(self, folder: str) -> set[str]: ...

    @contextlib.contextmanager
    def reaching(self) -> Iterator[None]:
        try:
            yield
        except Refusal:
            raise
        except Exception as cause:
            # Each file system raises its own client's errors.
            said = re.sub(r"//[^/ ]*@", "//", str(cause)) or type(cause).__name__
            raise MachineFault(
                "REMOTE_UNREACHABLE",
                f"{self.shown}: {said}",
                "check the address and credentials, and run it again: it goes on where it stopped",
            ) from cause


class _Folder(Transport):
    def draft(self, place: str) -> Path:
        destination = Path(f"{self._root}/{place}")
        if not os.path.isdir(folder := destination.parent):
            folder.mkdir(parents=True, exist_ok=True)
        return files.temporary_name(destination)

    def deliver(self, draft: Path, place: str) -> None:
        files.publish(draft, Path(f"{self._root}/{place}"), sync_name=False)

    def settle(self, places: list[str]) -> None:
        folders = {os.path.dirname(place) for place in places}
        for folder in folders | set(map(os.path.dirname, folders)):
            files.sync(Path(self._root, folder))

    def read(self, places: list[str]) -> Arrivals:
        for place in places:
            file = None
            with self.reaching(), contextlib.suppress(FileNotFoundError):
                file = open(f"{self._root}/{place}", "rb")  # noqa: SIM115
            with file or contextlib.nullcontext():
                yield file

    def listing(self, folder: str) -> set[str]:
        held = files.walk(top) if os.path.isdir(top := f"{self._root}/{folder}") else ()
        return {f"{folder}/{path}" for path, entry in held if entry.is_file()}


class _Service(Transport):
    def draft(self, place: str) -> Path:
        return self._scratch / os.urandom(8).hex()

    def deliver(self, draft: Path, place: str) -> None:
        self._fs.put_file(str(draft), f"{self._root}/{place}")
        draft.unlink()

    def settle(self, places: list[str]) -> None:
        """A service keeps what it has acknowledged."""

    def read(self, places: list[str]) -> Arrivals:
        with ThreadPoolExecutor(TRANSFERS_AT_ONCE) as pool:
            for copy in pool.map(self._download, places):
                with copy.open("rb") if copy else contextlib.nullcontext() as file:
                    yield file
                if copy:
                    copy.unlink()

    def listing(self, folder: str) -> set[str]:
        self._fs.invalidate_cache()
        return {path[len(self._root) + 1 :] for path in self._fs.find(f"{self._root}/{folder}")}

    def _download(self, place: str) -> Path | None:
        copy = self.draft(place)
        with self.reaching(), contextlib.suppress(FileNotFoundError):
            self._fs.get_file(f"{self._root}/{place}", str(copy))
            return copy
        return None


def protocol_of(url: str) -> str:
    return url.partition("://")[0] if "://" in url else "file"


def transport_to(url: str, scratch: Path) -> Transport:
    protocol = protocol_of(url)
    if protocol not in ("file", *_EXTRAS) or "::" in url.replace("[::", ""):
        raise UsageFault(
            "REMOTE_UNSUPPORTED", f"{_shown(url)} is no remote", "give a folder, s3:// or https://"
        )
    if protocol == "file":
        return _Folder(url, scratch)
    try:
        return _Service(url, scratch)
    except ImportError as cause:
        raise extra_missing(_EXTRAS[protocol], f"{protocol}://") from cause


def _shown(url: str) -> str:
    """Credentials in an address must not reach a message."""
    return re.sub(r"//[^/]*@", "//", url).partition("?")[0]
