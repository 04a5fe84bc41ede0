"""From an id, a prefix of one, a ref or a bare name to the id."""

import re
from collections.abc import Iterator

from traaviis.objects import ids, refs
from traaviis.objects.database import Tables
from traaviis.objects.refusal import NameUnknown, NameUnresolved, UsageFault
from traaviis.objects.store import Store

_NAMESPACES = ("envs", "evals", "batches", "tasks", "splits")
_MAX_CANDIDATES = 8


def rev_parse(store: Store, name: str, kind: str | None = None) -> str:
    """Return the id that a name stands for. With `kind`, only objects of that kind count."""
    if ids.is_id(name):
        found = {name: name}
        store.size(name)
    elif target := refs.read(store, name):
        found = {name: target}
    else:
        found = _of_kind(refs_named(store, name), kind) or _by_prefix(store, name, kind)
    if not found:
        raise NameUnknown(
            "NAME_UNKNOWN",
            f"nothing in {store.path} is named {name[:200]!r}",
            "`trvs show-ref` lists the names",
        )
    if len(set(found.values())) > 1:
        raise NameUnresolved(
            "NAME_AMBIGUOUS", f"{name!r} could be {' or '.join(found)}", "give one of them in full"
        )
    if not _of_kind(found, kind):
        raise UsageFault(
            "KIND_MISMATCH",
            f"{name} is of the kind `{ids.kind_of(min(found.values()))}`, and not `{kind}`",
            "`trvs show-ref` lists what there is",
        )
    return min(found.values())


def refs_named(store: Store, name: str) -> dict[str, str]:
    """Return the refs that a bare name may stand for."""
    spelled = [f"{namespace}/{name}" for namespace in _NAMESPACES]
    spelled += [f"tasks/{env.removeprefix('envs/')}/{name}" for env in refs.listing(store, "envs/")]
    return {ref: target for ref in spelled if (target := refs.read(store, ref))}


def _of_kind(found: dict[str, str], kind: str | None) -> dict[str, str]:
    return {name: oid for name, oid in found.items() if kind in (None, ids.kind_of(oid))}


def _by_prefix(store: Store, name: str, kind: str | None) -> dict[str, str]:
    match = re.fullmatch(ids.ABBREVIATION_PATTERN, name)
    if match is None:
        return {}
    label, digits = match[1] or "", match[2]

    def matches(tables: Tables) -> Iterator[str]:
        for key, _ in tables.scan("objects", bytes.fromhex(digits[: len(digits) // 2 * 2])):
            oid = ids.from_key(key)
            wanted = oid.startswith(label) if label else kind in (None, ids.kind_of(oid))
            if wanted and oid[-64:].startswith(digits):
                yield oid

    found = store.database.read(lambda tables: list(matches(tables)))
    return {oid: oid for oid in found[:_MAX_CANDIDATES]}
