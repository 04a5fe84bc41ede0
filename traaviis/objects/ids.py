"""Ids: which part of each kind of document is hashed, and how an id is spelled."""

import re
from hashlib import file_digest, sha256
from os import PathLike

from traaviis.objects.canonical import Document, canonical, parse
from traaviis.objects.refusal import Malformed

BLOB = "blob"

ID_FIELDS = {
    "snap": "snapshot_id",
    "rew": "reward_id",
    "task": "task_id",
    "finding": "finding_id",
    "patch": "patch_id",
    "trace": "trace_id",
    "episode": "episode_id",
    "env": "env_id",
    "bundle": "bundle_id",
    "film": "film_id",
}

# A kind's position here is its number in stores and pack files, so the list only grows.
KINDS = (BLOB, *ID_FIELDS)

_PREFIXES = {kind: "sha256:" if kind == BLOB else f"{kind}-" for kind in KINDS}
_KIND_BYTES = {_PREFIXES[kind]: bytes([number]) for number, kind in enumerate(KINDS)}
_PREFIX_PATTERN = "|".join(_PREFIXES.values())

ID_PATTERN = f"(?:{_PREFIX_PATTERN})[0-9a-f]{{64}}"
ABBREVIATION_PATTERN = f"({_PREFIX_PATTERN})?([0-9a-f]{{4,64}})"

_EVENT_KEYS = (
    "command", "cwd", "environment_keys", "exit_code", "stdout_digest", "stderr_digest",
    "files_created_digest", "files_modified_digest", "files_deleted_digest",
    "file_modes_changed_digest", "result_file_digest", "policy_violations_digest",
)  # fmt: skip

_HASHED_KEYS = {
    "episode": (
        "episode_version", "substrate_profile", "task_id", "reward_id", "subject", "trace_id",
        "outputs", "verification", "verification_evidence", "verifier_versions", "reward",
        "status", "validity", "replayability", "execution_facts",
    ),
    "env": (
        "environment_version", "substrate_profile", "subject", "tasks", "rewards", "profiles",
        "splits",
    ),
}  # fmt: skip


def spell(kind: str, hex_digest: str) -> str:
    return _PREFIXES[kind] + hex_digest


def file_id(path: str | PathLike[str]) -> str:
    """Return the id that a host file's bytes would have as a blob."""
    with open(path, "rb") as file:
        return f"sha256:{file_digest(file, 'sha256').hexdigest()}"


def object_id(data: bytes, kind: str = BLOB) -> str:
    """Return the id of an object's stored bytes."""
    return _PREFIXES[kind] + sha256(data).hexdigest()


def document_id(kind: str, document: Document) -> str:
    return object_id(hashed_bytes(kind, document), kind)


def fingerprint(value: object) -> str:
    """Return the digest of a JSON value, which is its id as a blob."""
    return object_id(canonical(value))


def hashed_bytes(kind: str, document: Document) -> bytes:
    """Return the bytes that a document's id hashes, which are the bytes that are stored."""
    if kind in _HASHED_KEYS:
        return canonical(_only(document, _HASHED_KEYS[kind]))
    if kind == "trace":
        events = document.get("events", [])
        if not (isinstance(events, list) and all(isinstance(event, dict) for event in events)):
            raise Malformed(
                "DOCUMENT_MALFORMED", "a trace's `events` must list objects", "correct the trace"
            )
        hashed = [_only(event, _EVENT_KEYS) for event in events]
        return canonical({"trace_version": document.get("trace_version"), "events": hashed})
    part = {key: value for key, value in document.items() if key != ID_FIELDS[kind]}
    if kind == "patch" and isinstance(part.get("diff"), str):
        part["diff"] = with_lf(part["diff"].encode()).decode()
    return canonical(part)


def is_stored_form(kind: str, data: bytes, source: object) -> bool:
    """Say whether a document is spelled as its id hashes it. What is no document is refused."""
    return hashed_bytes(kind, parse(data, source, "DOCUMENT_MALFORMED", spelling=False)) == data


def with_lf(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def with_id(oid: str, document: Document) -> Document:
    """Return a stored document as it is printed: carrying its own id."""
    return {**document, ID_FIELDS[kind_of(oid)]: oid}


def is_id(text: object) -> bool:
    return isinstance(text, str) and re.fullmatch(ID_PATTERN, text) is not None


def kind_of(oid: str) -> str:
    return BLOB if oid.startswith("sha256:") else oid[:-65]


def short(oid: str) -> str:
    """Abbreviate an id for people. Commands take the result while it is unambiguous."""
    return oid[:-52]


def to_key(oid: str) -> bytes:
    """Return an id in binary: the digest, then the kind's number."""
    try:
        return bytes.fromhex(oid[-64:]) + _KIND_BYTES[oid[:-64]]
    except (KeyError, ValueError) as cause:
        raise Malformed(
            "ID_MALFORMED", f"{oid[:100]!r} is not an id", "ids end in 64 hex digits"
        ) from cause


def from_key(key: bytes) -> str:
    """Undo `to_key`. Raises IndexError on bytes that are no key."""
    return spell(KINDS[key[32]], key[:32].hex())


def _only(document: Document, keys: tuple[str, ...]) -> Document:
    return {key: document[key] for key in keys if key in document}
