"""Reading world and scenario files, and naming them in refusals."""

import contextlib
import os
from collections.abc import Iterator

import click

from traaviis.engine.engines import load_engine
from traaviis.objects.canonical import Document, parse
from traaviis.objects.refusal import Refusal, UsageFault

type File = str | os.PathLike[str]

_MAX_BYTES = 64 << 20

scenario_option = click.option(
    "--scenario", metavar="FILE", help="A scenario.v1 document, in place of the default scenario."
)


@contextlib.contextmanager
def naming(world: File, scenario: File | None = None) -> Iterator[None]:
    """Say which files a refusal from the engine is about."""
    try:
        yield
    except Refusal as refusal:
        files = os.fspath(world) + ("" if scenario is None else f" with {os.fspath(scenario)}")
        raise refusal.at(files) from refusal


def read_world(file: File) -> tuple[str, str]:
    """Return a world's source and its id."""
    source, engine = _read_text(file), load_engine()
    with naming(file):
        return source, engine.identify(source)


def read_scenario(file: File | None) -> Document | None:
    """Return a scenario file's document. The engine judges what is in it."""
    if file is None:
        return None
    return parse(_read_text(file).encode(), os.fspath(file), "WRL_BAD_SCENARIO")


def _read_text(file: File) -> str:
    name = os.fspath(file)
    try:
        with open(name, "rb") as opened:
            data = opened.read(_MAX_BYTES + 1)
    except OSError as cause:
        code = "FILE_MISSING" if isinstance(cause, FileNotFoundError) else "IO_ERROR"
        raise UsageFault(code, f"{name}: {cause.strerror}", "give the path of a file") from cause
    if len(data) > _MAX_BYTES:
        raise UsageFault(
            "FILE_TOO_LARGE", f"{name} is over {_MAX_BYTES >> 20} MiB", "check the path"
        )
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as cause:
        line = cause.object.count(b"\n", 0, cause.start) + 1
        raise UsageFault(
            "FILE_NOT_UTF8", f"{name}: line {line} is not UTF-8 text", "save the file as UTF-8"
        ) from cause
