"""What every format of a report says: the ranking, the grid, and what was spent."""

import itertools
import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from msgspec import to_builtins

from traaviis.objects.canonical import Document
from traaviis.objects.refusal import UsageFault
from traaviis.objects.store import Store
from traaviis.runs.comparison import ranking
from traaviis.runs.finding import StoredRun, evaluations_of, require_evaluation, require_run
from traaviis.runs.index import reward_range
from traaviis.runs.records import Record, read_records
from traaviis.runs.summary import Bounds, mean, summarize
from traaviis.terminal.figures import counted, sentences, verdict

# Each figure that a record may note, and how it is said.
SPENT = {
    "cost_usd": "${:,.4f}",
    "input_tokens": "{:,.0f} tokens in",
    "output_tokens": "{:,.0f} tokens out",
    "cached_tokens": "{:,.0f} tokens cached",
    "agent_seconds": "agent {:,.2f} s",
    "verify_seconds": "verifying {:,.2f} s",
}


@dataclass(frozen=True)
class Row:
    """One task, with each candidate's attempts in the order of the ranking."""

    name: str
    cells: list[list[Record]]

    @property
    def disputed(self) -> bool:
        """Say whether candidates' means differ; or, with one candidate, its attempts' rewards."""
        groups = self.cells if len(self.cells) > 1 else [[record] for record in self.cells[0]]
        return len({round(m, 12) for m in map(mean_of, groups) if m is not None}) > 1


@dataclass(frozen=True)
class ReportData:
    """What every format of a report is made from."""

    kept: StoredRun
    bounds: Bounds
    ranking: list[Document]
    # By candidate, in the order of the ranking.
    records: dict[str, list[Record]]
    rows: list[Row]

    @classmethod
    def of(cls, kept: StoredRun, records: dict[str, list[Record]], bounds: Bounds) -> ReportData:
        indexes = {}
        for key, each in records.items():
            entries = to_builtins([record.entry() for record in each])
            summary = summarize(entries, kept.header.repeat, bounds)
            indexes[key] = {"episodes": entries, "summary": summary}
        places = ranking(indexes)
        ranked = {place["candidate_key"]: records[place["candidate_key"]] for place in places}
        rows: dict[str, Row] = {}
        for column, each in enumerate(ranked.values()):
            for record in each:
                if record.task_id not in rows:
                    rows[record.task_id] = Row(record.name, [[] for _ in ranked])
                rows[record.task_id].cells[column].append(record)
        return cls(kept, bounds, places, ranked, sorted(rows.values(), key=lambda row: row.name))

    @property
    def attempts(self) -> int:
        return sum(map(len, self.records.values()))

    def each_attempt(self) -> Iterator[tuple[str, Record]]:
        """Yield task by task, so that a task's subject is loaded once."""
        for row in self.rows:
            for key, cell in zip(self.records, row.cells, strict=True):
                yield from ((key, record) for record in cell)

    def facts(self) -> list[str]:
        header, reruns = self.kept.header, len(self.kept.header.reruns)
        subject = "/".join(filter(None, (header.label, header.split)))
        return [
            f"{'Batch' if self.kept.is_batch else 'Evaluation'} on {subject}",
            counted(len(self.rows), "task"),
            counted(self.attempts, "attempt"),
            *([f"rescored from {header.rescored_from}"] if header.rescored_from else []),
            *([f"{counted(reruns, 'earlier attempt')} replaced by --rerun"] if reruns else []),
            time.strftime("started %Y-%m-%d %H:%M UTC", time.gmtime(header.started)),
        ]

    def warning(self) -> str | None:
        if self.kept.header.finished:
            return None
        caveat = " Candidates' means may cover different tasks." if self.kept.is_batch else ""
        return f"Unfinished: {self.attempts} of {self.kept.header.planned} attempts kept.{caveat}"

    def comparisons(self) -> Iterator[str]:
        for above, below in itertools.pairwise(self.ranking):
            if paired := above["over_next"]:
                ours, theirs = above["candidate_key"], below["candidate_key"]
                yield (
                    f"{ours} against {theirs}: {counted(paired['wins'], 'win')}, "
                    f"{counted(paired['losses'], 'loss', 'losses')}, "
                    f"{counted(paired['ties'], 'tie')}, p = {paired['p_value']:.3g}; "
                    f"{verdict(paired, theirs, ours)}."
                )


def remarks(summary: Document) -> list[str]:
    """Return what a summary says beside its mean: solved, errors, endings and pass@k."""
    return sentences(summary)[1:]


def mean_of(records: Iterable[Record]) -> float | None:
    rewards = [record.reward for record in records if record.reward is not None]
    return mean(rewards) if rewards else None


def outcome(record: Record) -> str:
    if record.status != "ok":
        return record.status
    return "solved" if record.solved else "failed"


def noted(record: Record) -> dict[str, float]:
    return record.usage | {f"{what}_seconds": value for what, value in record.seconds.items()}


def spent(records: list[Record]) -> list[str]:
    """Total each figure. One that only some attempts noted says how many did."""
    notes, totals = list(map(noted, records)), []
    for name, form in SPENT.items():
        if values := [note[name] for note in notes if name in note]:
            share = f" ({len(values)} of {len(notes)} noted)" if len(values) < len(notes) else ""
            totals.append(form.format(math.fsum(values)) + share)
    return totals


def gather(store: Store, name: str, attempt: int | None) -> ReportData:
    """With `attempt`, take only that one at each task, of one evaluation."""
    kept = (require_evaluation if attempt else require_run)(store, name)
    # Records, since an index may be stale or have no summary.
    records: dict[str, list[Record]] = {key: [] for key in kept.header.candidates}
    for key, evaluation in evaluations_of(store, kept).items():
        records[key] = read_records(store, evaluation.ref)
    if attempt:
        records = {key: [r for r in each if r.attempt == attempt] for key, each in records.items()}
        if not any(records.values()):
            cause = f"{kept.name} has no attempt number {attempt}"
            raise UsageFault("ATTEMPT_UNKNOWN", cause, "see `trvs show` for its attempts")
    task_ids = {record.task_id for each in records.values() for record in each}
    return ReportData.of(kept, records, reward_range(store, task_ids))
