"""SWE-bench's files: rows, predictions, and the summary of a run."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from traaviis.objects.canonical import Document
from traaviis.objects.documents import Argument, convert
from traaviis.objects.refusal import UsageFault, extra_missing

MAX_FILE_BYTES = 1 << 30

_InstanceId = Annotated[str, Meta(pattern=r"\A[^\x00]+\Z")]
_DATA_SET = re.compile(r"\w[\w.-]*/(?!.*\.(jsonl?|parquet)\Z)\w[\w.-]*")
_SPACE = re.compile(r"[\s\ufeff]*")


class Row(Struct):
    """One SWE-bench instance."""

    instance_id: _InstanceId
    repo: str
    base_commit: Argument
    problem_statement: str
    test_patch: str
    # Classic exports spell a list as a string of JSON. `read_rows` leaves only lists.
    fail_to_pass: list[str] | str = field(name="FAIL_TO_PASS")
    pass_to_pass: list[str] | str = field(name="PASS_TO_PASS")
    patch: str | None = None
    # With `repo`, it picks the official spec.
    version: str | float | None = None
    environment_setup_commit: Argument | None = None


class Prediction(Struct):
    """A model's diff for one instance."""

    instance_id: _InstanceId
    model_patch: str | None
    model_name_or_path: str | None = None

    @property
    def diff(self) -> bytes:
        return as_bytes(self.model_patch or "")


def as_bytes(text: str) -> bytes:
    """Python spells a byte that is no UTF-8 as a lone surrogate, and JSON carries those."""
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeError:
        return text.encode(errors="replace")


def files_of(rows: str | Path) -> list[Path]:
    """Return a file, or else the files of the Hugging Face data set of that name."""
    if os.path.lexists(rows) or not _DATA_SET.fullmatch(str(rows)):
        return [Path(rows)]
    try:
        import huggingface_hub
    except ImportError as cause:
        raise extra_missing("parquet", f"{rows} is no file, and reading a data set") from cause
    try:
        wanted = ["*.parquet", "*.jsonl"]
        root = Path(
            huggingface_hub.snapshot_download(str(rows), repo_type="dataset", allow_patterns=wanted)
        )
    except Exception as cause:  # Those of its HTTP library come through as they are.
        said = " ".join(f"{rows} is no file, nor to be had from Hugging Face: {cause}".split())
        raise UsageFault("ROWS_MALFORMED", said, "check the name and the network") from cause
    for split in ("test", ""):
        for pattern in wanted:
            if found := [
                f for f in sorted(root.rglob(pattern)) if split in str(f.relative_to(root))
            ]:
                return found
    raise UsageFault("ROWS_MALFORMED", f"{rows} holds no Parquet or JSON lines", "check the name")


def read_rows(*files: Path) -> list[Row]:
    rows: dict[str, Row] = {}
    for where, record in (each for file in files for each in _records(file, "ROWS_MALFORMED")):
        row = convert(record, Row, where, "ROWS_MALFORMED")
        row.fail_to_pass = _listed(row.fail_to_pass, f"{where}: FAIL_TO_PASS")
        row.pass_to_pass = _listed(row.pass_to_pass, f"{where}: PASS_TO_PASS")
        if rows.setdefault(row.instance_id, row) != row:
            cause = f"{where}: an earlier, different row is also {row.instance_id!r}"
            raise UsageFault("ROWS_MALFORMED", cause, "remove or rename one")
    return list(rows.values())


def read_predictions(file: Path) -> list[Prediction]:
    code = "PREDICTIONS_MALFORMED"
    return [convert(record, Prediction, where, code) for where, record in _records(file, code)]


def summary(outcomes: Mapping[str, str], faults: Mapping[str, str]) -> Document:
    """Return the summary file, given each instance's outcome and the errors that are the task's.

    An outcome is `resolved`, `unresolved`, `empty_patch`, `error` or `incomplete`.
    """

    def having(*wanted: str) -> list[str]:
        return sorted(name for name, outcome in outcomes.items() if outcome in wanted)

    groups = {
        "submitted": having("resolved", "unresolved", "empty_patch", "error"),
        "completed": having("resolved", "unresolved"),
        **{name: having(name) for name in ("resolved", "unresolved", "empty_patch", "error")},
        "infra_failure": sorted(faults),
        "ambiguous_failure": [],
    }
    return {
        "total_instances": len(outcomes),
        **{f"{name}_instances": len(members) for name, members in groups.items()},
        **{f"{name}_ids": members for name, members in groups.items()},
        "incomplete_ids": having("incomplete"),
        "failure_reasons": dict(sorted(faults.items())),
        "schema_version": 2,
    }


def _listed(tests: list[str] | str, where: str) -> list[str]:
    try:
        parsed = json.loads(tests.strip() or "[]") if isinstance(tests, str) else tests
    except (ValueError, RecursionError) as cause:
        hint = 'write it as ["id", ...], or as a string that holds that'
        raise UsageFault("ROWS_MALFORMED", f"{where} is not a JSON list", hint) from cause
    return convert(parsed, list[str], where, "ROWS_MALFORMED")


def _records(file: Path, code: str) -> list[tuple[str, Any]]:
    """Return each record with its place. The content decides the form, whatever the ending."""
    try:
        with file.open("rb") as opened:
            too_large = file.stat().st_size > MAX_FILE_BYTES
            data = b"" if too_large else opened.read(MAX_FILE_BYTES + 1)
        if too_large or len(data) > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {MAX_FILE_BYTES} bytes")
        records = _parquet(data) if data.startswith(b"PAR1") else list(_json(data))
        if not records:
            raise ValueError("it holds no record")
    except OSError as cause:
        raise UsageFault(code, f"{file}: {cause.strerror or cause}", "check the path") from cause
    except UnicodeError as cause:
        raise UsageFault(code, f"{file} is not UTF-8 text", "save it as UTF-8") from cause
    except (ValueError, RecursionError) as cause:
        hint = "give a JSON array, an object of records by id, JSON lines or Parquet"
        raise UsageFault(code, f"{file}: {cause}", hint) from cause
    return [(f"{file}: record {number}", record) for number, record in enumerate(records, 1)]


def _json(data: bytes) -> Iterator[Any]:
    text, decoder, at = data.decode(json.detect_encoding(data)), json.JSONDecoder(), 0
    while (space := _SPACE.match(text, at)) and space.end() < len(text):
        value, at = decoder.raw_decode(text, space.end())
        if isinstance(value, dict) and all(isinstance(each, dict) for each in value.values()):
            yield from ({"instance_id": key, **record} for key, record in value.items())
        else:
            yield from value if isinstance(value, list) else [value]


def _parquet(data: bytes) -> list[Any]:
    try:
        import pyarrow
        from pyarrow import parquet
    except ImportError as cause:
        raise extra_missing("parquet", "reading Parquet") from cause
    return list(parquet.ParquetFile(pyarrow.BufferReader(data)).read().to_pylist())
