"""`batch`: `eval` for each candidate, then `compare` for each pair."""

import contextlib
import itertools
import os
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import click

from traaviis.objects import refs
from traaviis.objects.canonical import Document, pretty
from traaviis.objects.refusal import Refusal
from traaviis.objects.scratch import Scratch
from traaviis.objects.store import Store
from traaviis.plumbing import runs
from traaviis.plumbing.console import json_option, print_json, say, table
from traaviis.plumbing.harness import Harness
from traaviis.plumbing.open_environment import Environment, open_environment, store_for
from traaviis.plumbing.options import access_options, confinement_options
from traaviis.plumbing.pools import Pool
from traaviis.plumbing.replay import Replayer
from traaviis.plumbing.runs import Header
from traaviis.porcelain.cluster import pool_option
from traaviis.porcelain.compare import of_replayed, paired_sentence
from traaviis.porcelain.evaluate import evaluate, header_of, latest_like, rerun_option
from traaviis.porcelain.filling import stopped
from traaviis.porcelain.progress import ConsoleProgress, Progress
from traaviis.report import comparison
from traaviis.report.summary import figure
from traaviis.sandbox.launch import Confinement
from traaviis.substrates.agents import AdmittedAgent, Agent
from traaviis.substrates.candidates import checked_key, read_candidates
from traaviis.substrates.exports import EVALUATION, Exporter

Writer = Callable[[str, Document], None]


@dataclass(frozen=True)
class BatchResult:
    name: str
    # The `traaviis.serial-batch.v1` document.
    index: Document

    @property
    def exit_code(self) -> int:
        codes = (each["code"] for task in self.index["tasks"] for each in task["refusals"])
        return int("EPISODE_EVIDENCE_MISMATCH" in codes)


def batch(
    harness: Harness,
    environment: str | Path | Environment,
    split: str,
    candidates: Mapping[str, Agent],
    *,
    name: str | None = None,
    resume: bool = False,
    rerun: Collection[str] = (),
    output: str | Path | None = None,
    progress: Progress | None = None,
) -> BatchResult:
    """Run the candidates one at a time, in key order, and keep it all as `batches/NAME`."""
    store, resume = harness.store, resume or bool(rerun)
    if not isinstance(environment, Environment):
        environment = open_environment(store, environment)
    header = _header(harness, environment, split, candidates)
    _require_absent(output)
    name = name or (
        latest_like(store, "batches/", header) if resume else runs.fresh_name(header.label)
    )
    ref, evaluations = f"batches/{refs.require_label(name, '--name')}", {}
    subjects: dict[str, Path] = {}
    with runs.claim(store, ref), _staged(output) as tree:
        header = _begin(store, ref, header, resume)
        harness.sandbox.hide(filter(None, [tree]))
        try:
            for key in header.candidates:
                folder = tree and tree / "candidates" / key / "episodes"
                evaluation = evaluate(
                    harness,
                    environment,
                    candidates[key],
                    split=split,
                    name=f"{name}/{key}",
                    resume=resume,
                    rerun=rerun,
                    output=Exporter(store, folder, subjects) if folder else None,
                    progress=progress,
                )
                if failure := evaluation.export_failure:
                    raise _not_persisted(output, failure)
                if folder:
                    (folder / EVALUATION).rename(folder.parent / EVALUATION)
                evaluations[key] = evaluation.index
            write = _writer(tree)
            settings = harness.sandbox.confinement, harness.jobs
            with Harness(store, *settings, replaying=True, pool=harness.pool) as judge:
                index = batch_index(Replayer(judge), evaluations, write)
            write("batch.json", index)
        except KeyboardInterrupt:
            raise stopped("every finished episode", name) from None
        with store.batch() as writing:
            runs.seal(writing, ref, header, index)
    return BatchResult(name, index)


def _header(
    harness: Harness, environment: Environment, split: str, candidates: Mapping[str, Agent]
) -> Header:
    """Admit every candidate, before any is launched."""
    header = header_of(harness, environment, split, 1, None)
    header.candidates = sorted(map(checked_key, candidates))
    header.planned *= len(candidates)
    agents = [
        AdmittedAgent(candidates[key], harness.sandbox).identity() for key in header.candidates
    ]
    header.agent = {
        part: [agent[part] for agent in agents] for part in ("command", "files", "sandbox")
    }
    return header


def _begin(store: Store, ref: str, header: Header, resume: bool) -> Header:
    if earlier := runs.read_header(store, ref) if resume else None:
        header = runs.require_same(ref, earlier, header)
    else:
        for used in (ref, *refs.listing(store, f"evals/{ref.removeprefix('batches/')}/")):
            if refs.read(store, used):
                raise runs.name_in_use(used)
        header.started = time.time()
    with store.batch() as writing:
        runs.seal(writing, ref, header, {"env_id": header.env_id, "unfinished": True})
    return header


def batch_index(replayer: Replayer, evaluations: Mapping[str, Document], write: Writer) -> Document:
    """Compare every pair of finished evaluations on every task, and describe the whole."""
    first = next(iter(evaluations.values()))
    cells = {
        entry["task_id"]: {key: index["episodes"][row] for key, index in evaluations.items()}
        for row, entry in enumerate(first["episodes"])
    }
    entries = [entry for row in cells.values() for entry in row.values()]
    paired = [entry["episode_id"] for entry in entries if len(evaluations) > 1]
    replays = replayer.replay_all(filter(None, paired))
    tasks = [_compare_task(replayer, task_id, row, write) for task_id, row in cells.items()]
    scored = sum(entry["reward"] is not None for entry in entries)
    replayed = {name for replay in replays for name in replay.replayed}
    return {
        "batch_version": "traaviis.serial-batch.v1",
        **{key: first[key] for key in ("substrate_profile", "env_id", "split")},
        "task_ids": list(cells),
        "candidate_order": list(evaluations),
        "candidates": [
            {
                "candidate_key": key,
                "evaluation": f"candidates/{key}/{EVALUATION}",
                "episode_ids": [entry["episode_id"] for entry in index["episodes"]],
                "totals": index["totals"],
            }
            for key, index in evaluations.items()
        ],
        "tasks": tasks,
        "totals": {
            "candidate_count": len(evaluations),
            "task_count": len(cells),
            "episode_count": len(entries),
            "scored_count": scored,
            "unscored_count": len(entries) - scored,
            "comparison_count": sum(len(task["comparisons"]) for task in tasks),
            "refusal_count": sum(len(task["refusals"]) for task in tasks),
        },
        "summary": {"ranking": comparison.ranking(evaluations)},
        "runtime_context": replayer.harness.registry.runtime_context(replayed),
    }


def _compare_task(
    replayer: Replayer, task_id: str, row: Mapping[str, Document], write: Writer
) -> Document:
    compared, refusals = [], []
    for keys in itertools.combinations(row, 2):
        named = dict(zip(("left_candidate", "right_candidate"), keys, strict=True))
        try:
            if lost := [key for key in keys if row[key]["episode_id"] is None]:
                raise Refusal("EPISODE_UNAVAILABLE", f"{lost[0]} has no episode", "")
            store = replayer.harness.store
            sides = [(store, replayer.replay(row[key]["episode_id"])) for key in keys]
            report = of_replayed(sides, replayer.harness.registry)
        except Refusal as refusal:
            refusals.append({**named, "code": refusal.code, "detail": refusal.cause})
            continue
        member = f"comparisons/{task_id}/{'--'.join(keys)}.json"
        write(member, report)
        compared.append({**named, "relation": report["relation"], "comparison_member": member})
    shown = ("episode_id", "status", "reward")
    episodes = {key: {part: entry[part] for part in shown} for key, entry in row.items()}
    return {"task_id": task_id, "episodes": episodes, "comparisons": compared, "refusals": refusals}


def _writer(tree: Path | None) -> Writer:
    def write(member: str, document: Document) -> None:
        if tree:
            (tree / member).parent.mkdir(parents=True, exist_ok=True)
            (tree / member).write_bytes(pretty(document))

    return write


def _require_absent(output: str | Path | None) -> None:
    if output and os.path.lexists(output):
        raise Refusal("OUTPUT_EXISTS", f"{output} exists already", "name a path that does not")


@contextlib.contextmanager
def _staged(output: str | Path | None) -> Iterator[Path | None]:
    """Yield a folder that becomes `output` by one rename, or leaves nothing."""
    if not output:
        yield None
        return
    try:
        parent = Path(output).absolute().parent
        parent.mkdir(parents=True, exist_ok=True)
        with Scratch(parent) as scratch:
            (scratch.path / "tree").mkdir()
            yield scratch.path / "tree"
            _require_absent(output)
            (scratch.path / "tree").rename(output)
    except OSError as failure:
        raise _not_persisted(output, failure.strerror or str(failure)) from failure


def _not_persisted(output: str | Path | None, failure: str) -> Refusal:
    return Refusal(
        "EPISODE_NOT_PERSISTED",
        f"cannot write {output}: {failure}",
        "finished episodes are in the store; go on with --resume and another --output",
    )


def print_ranking(ranking: list[Document]) -> None:
    rows = [
        ["rank", "candidate", "mean", "95% interval", "scored", "errors", "crashes", "timeouts"]
    ]
    for place in ranking:
        summary = place["summary"]
        rows.append(
            [
                str(place["rank"] or "-"),
                place["candidate_key"],
                figure(summary["mean"]),
                " to ".join(map(figure, summary["interval"] or [None])),
                f"{summary['scored']}/{summary['episodes']}",
                *(str(summary[count]) for count in ("errors", "crashes", "timeouts")),
            ]
        )
    say("\n".join(table(rows)))
    for above, below in itertools.pairwise(ranking):
        if paired := above["over_next"]:
            say(
                f"{above['candidate_key']} over {below['candidate_key']}: {paired_sentence(paired)}"
            )


@click.command("batch")
@click.argument("environment", metavar="ENV")
@click.argument("split", default="all")
@click.option("--candidates", "file", metavar="FILE", required=True, help="The candidate set.")
@click.option("--name", help="Keep the batch as batches/NAME.  [default: a new name]")
@click.option("--resume", is_flag=True, help="Go on with a batch that was stopped.")
@rerun_option
@pool_option
@click.option("--output", metavar="DIR", help="Also write every episode and comparison to DIR.")
@json_option
@access_options
@confinement_options
def command(
    environment: str,
    split: str,
    file: str,
    name: str | None,
    resume: bool,
    rerun: tuple[str, ...],
    jobs: int | None,
    pool: Pool,
    output: str | None,
    as_json: bool,
    access: Agent,
    confinement: Confinement,
) -> int:
    """Run several agents on the same tasks, replay their episodes, and rank them.

    Exits 1 only if an episode does not replay.

    \b
    Example:
      trvs batch lab test --candidates candidates.json --name round-1
    """
    candidates = {key: access.running(argv) for key, argv in read_candidates(file).items()}
    with store_for(environment) as store, Harness(store, confinement, jobs, pool=pool) as harness:
        result = batch(
            harness,
            environment,
            split,
            candidates,
            name=name,
            resume=resume,
            rerun=rerun,
            output=output,
            progress=ConsoleProgress(),
        )
    if as_json:
        print_json(result.index)
    else:
        say(f"batch {result.name}", bold=True)
        print_ranking(result.index["summary"]["ranking"])
    refusals = (each for task in result.index["tasks"] for each in task["refusals"])
    for refusal in dict.fromkeys(f"[{each['code']}] {each['detail']}" for each in refusals):
        say(refusal, err=True)
    return result.exit_code
