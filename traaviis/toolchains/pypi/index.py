"""The package index, as the host's settings name it. Downloading runs none of a package's code."""

from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

from traaviis.objects.refusal import Refusal, ToolUnavailable

if TYPE_CHECKING:
    from unearth import Link, Package
    from unearth.evaluator import Evaluator


def toolchain_unavailable(cause: str) -> Refusal:
    return ToolUnavailable(
        "TOOLCHAIN_UNAVAILABLE",
        cause,
        "check the requirements and the network; your settings for uv or pip name the indexes",
    )


class Index:
    def __init__(self) -> None:
        from traaviis.toolchains.pypi.index_settings import places

        self.urls, self.folders, self.pooled = places()

    def uv_options(self) -> list[str]:
        options = [f"--find-links={place}" for place in self.folders]
        options += [f"--index={url}" for url in self.urls[:-1]]
        return [*options, f"--default-index={self.urls[-1]}" if self.urls else "--no-index"]

    def download(
        self, requirement: str, python: tuple[int, ...], hashes: Sequence[str] | None, folder: Path
    ) -> None:
        """Save the best file that meets a requirement, and has one of the hashes if given."""
        from packaging.requirements import Requirement
        from packaging.utils import canonicalize_name
        from unearth import PackageFinder, TargetPython
        from unearth.auth import MultiDomainBasicAuth
        from unearth.fetchers import PyPIClient

        name = canonicalize_name(Requirement(requirement).name)
        allowed = {"sha256": [digest.removeprefix("sha256:") for digest in hashes or ()]}
        wanted = set(allowed["sha256"])

        class Finder(PackageFinder):
            def build_evaluator(self, package_name: str, allow_yanked: bool = False) -> Evaluator:
                # Some projects list 20,000 files, and weighing each takes seconds in all.
                evaluator = super().build_evaluator(package_name, allow_yanked)
                weigh = evaluator.evaluate_link

                def if_wanted(link: Link) -> Package | None:
                    stated = (link.hash_option or {}).get("sha256")
                    return None if wanted and stated and wanted.isdisjoint(stated) else weigh(link)

                evaluator.evaluate_link = if_wanted  # type: ignore[method-assign]
                return evaluator

        with PyPIClient(timeout=120, follow_redirects=True) as session:
            session.auth = MultiDomainBasicAuth(prompting=False, index_urls=self.urls)
            finder = Finder(session, target_python=TargetPython(python))  # type: ignore[arg-type]
            try:
                best: Package | None = None
                # As with uv, an index is asked only if those before it have nothing.
                for url in self.urls or [""]:
                    # The finder raises for a name that a folder lacks.
                    has = "://" in url or (bool(url) and Path(url, name).is_dir())
                    finder.sources = [{"url": url, "type": "index"}] if has else []
                    for place in self.folders:
                        finder.add_find_links(place)
                    matches = finder.find_matches(
                        requirement, allow_yanked=bool(hashes), hashes=allowed if hashes else None
                    )
                    if best := next(iter(matches), None):
                        break
                if best is None:
                    raise toolchain_unavailable(f"no index has a file of {requirement} to be used")
                digest = sha256()
                with (
                    session.get_stream(best.link.normalized) as response,
                    (folder / Path(best.link.filename).name).open("wb") as file,
                ):
                    response.raise_for_status()
                    for piece in response.iter_bytes():
                        digest.update(piece)
                        file.write(piece)
            except Refusal:
                raise
            except Exception as cause:
                # The finder passes on whatever its HTTP client raises.
                raise toolchain_unavailable(f"cannot download {requirement}: {cause}") from cause
        if hashes and digest.hexdigest() not in allowed["sha256"]:
            raise toolchain_unavailable(f"{best.link.filename} does not have its locked hash")
