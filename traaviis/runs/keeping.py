"""Holding a run's ref while it is filled, so that a stop at any moment loses nothing."""

import contextlib
import os
import time
from collections.abc import Iterator, Mapping

from msgspec import convert, structs, to_builtins

from traaviis.objects import files, ids, refs
from traaviis.objects.canonical import Document
from traaviis.objects.refusal import Refusal, UsageFault
from traaviis.objects.store import Store, Transaction
from traaviis.runs.carrying import held_layers, keep_layers
from traaviis.runs.index import index_of, summary_of
from traaviis.runs.records import (
    HEADER_NOTE,
    Header,
    Record,
    Rerun,
    latest,
    read_header,
    read_records,
)

_NONE: Document = {}


@contextlib.contextmanager
def claim(store: Store, ref: str) -> Iterator[None]:
    """Hold a name, so that two processes never add to one run."""
    path = store.path / "tmp" / f"run-{ids.object_id(ref.encode())[-32:]}"
    with files.needing_room(store.path):
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        # A file that is no longer there was another's, who has only just finished.
        if not (files.try_lock(descriptor) and os.fstat(descriptor).st_nlink):
            raise UsageFault(
                "RUN_BUSY", f"{ref} is running now", "wait for it, or choose another name"
            )
        try:
            yield
        finally:
            path.unlink(missing_ok=True)
    finally:
        os.close(descriptor)


def fresh_name(label: str) -> str:
    stem = label[:40] if refs.is_label(label[:40]) else "run"
    return f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"


def name_for(store: Store, namespace: str, header: Header, *, resume: bool) -> str:
    """Return a new name, or that of the newest run that this one could resume."""
    if not resume:
        return fresh_name(header.label)
    for ref, earlier in latest(store, namespace):
        if ref.count("/") == 1 and not earlier.differences(header):
            return ref.removeprefix(namespace)
    raise UsageFault(
        "RESUME_UNKNOWN",
        "no run here has this environment and agent",
        "give --name; `trvs log` lists the names",
    )


@contextlib.contextmanager
def holding_run(
    store: Store, ref: str, header: Header, blank: Document, *, resume: bool, below: str = ""
) -> Iterator[Header]:
    """Hold a run's ref, and yield its header: the earlier one, if it is resumed.

    A new ref points at `blank`, and needs the refs under `below` to be free too.
    """
    transaction = store.batch()  # A read-only store is refused before anything else is tried.
    with claim(store, ref):
        if resume and (earlier := read_header(store, ref)):
            yield _require_same(ref, earlier, header)
            return
        for used in (ref, *(refs.listing(store, below) if below else ())):
            if refs.read(store, used):
                raise name_in_use(used)
        header.started = time.time()
        with transaction:
            seal_run(transaction, ref, header, blank, expected=None)
        yield header


def name_in_use(ref: str) -> Refusal:
    return UsageFault(
        "NAME_IN_USE",
        f"{ref} exists already",
        f"choose another name, or `trvs update-ref -d {ref}`; a stopped run goes on with --resume",
    )


class OpenEvaluation:
    """An evaluation that is being filled. Each record is durable once `keep` returns."""

    def __init__(self, store: Store, name: str, header: Header) -> None:
        self.store = store
        self.name = name
        self.ref = f"evals/{name}"
        self.header = header
        self.records: dict[tuple[str, int], Record] = {}

    @classmethod
    @contextlib.contextmanager
    def begin(
        cls, store: Store, header: Header, name: str | None, *, resume: bool = False
    ) -> Iterator[OpenEvaluation]:
        run = cls(store, name or name_for(store, "evals/", header, resume=resume), header)
        with holding_run(
            store, run.ref, header, index_of(header, (), None), resume=resume
        ) as run.header:
            run.records = {(r.task_id, r.attempt): r for r in read_records(store, run.ref)}
            yield run

    def keep(self, transaction: Transaction, record: Record) -> None:
        note = transaction.put_json(to_builtins(record))
        refs.attach(transaction, self.ref, record.slot.label, note, about=record.episode_id)
        transaction.commit()
        # The index needs no notes, and a long run would fill memory with them.
        bare = structs.replace(record, files=_NONE, seconds=_NONE, usage=_NONE)
        self.records[record.task_id, record.attempt] = bare

    def seal(
        self, runtime_context: Document | None, exported: Mapping[str, str | None] | None = None
    ) -> Document:
        """Point the ref at the index of the records so far, and return that."""
        index = index_of(self.header, self.records.values(), runtime_context, exported)
        index["summary"] = summary_of(self.store, index, self.header.repeat)
        with self.store.batch() as transaction:
            tasks = (task_id for task_id, _ in self.records)
            keep_layers(transaction, self.ref, held_layers(self.store, tasks))
            seal_run(transaction, self.ref, self.header, index)
        return index

    def drop(self, records: list[Record]) -> None:
        """Forget attempts, so that they run again. The header goes on listing them."""
        if not records:
            return
        with self.store.batch() as transaction:
            for record in records:
                self.header.reruns.append(convert(record, Rerun, from_attributes=True))
                refs.attach(transaction, self.ref, record.slot.label, None)
                del self.records[record.task_id, record.attempt]
            seal_run(
                transaction,
                self.ref,
                self.header,
                index_of(self.header, self.records.values(), None),
            )


def seal_run(
    transaction: Transaction,
    ref: str,
    header: Header,
    index: Document,
    expected: str | None = refs.ANY,
) -> None:
    """Point a ref at an index. The header repeats its totals, so that `log` is quick."""
    header.totals, header.summary = index.get("totals"), index.get("summary")
    header.finished = "unfinished" not in index
    refs.move(transaction, ref, transaction.put_json(index), expected)
    refs.attach(transaction, ref, HEADER_NOTE, transaction.put_json(to_builtins(header)))


def _require_same(ref: str, earlier: Header, now: Header) -> Header:
    if changed := earlier.differences(now):
        raise UsageFault(
            "RESUME_MISMATCH",
            f"{ref} was started with another {' and another '.join(changed)}",
            "put things back as they were, or start a new run under another name",
        )
    return earlier
