"""`batch`: `eval` for each candidate, then `compare` for each pair."""

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import click

from traaviis.kernel.retries import DEFAULT_RETRIES
from traaviis.objects import refs
from traaviis.objects.canonical import Document
from traaviis.plumbing import runs
from traaviis.plumbing.console import json_option, print_json, say
from traaviis.plumbing.harness import Harness
from traaviis.plumbing.open_environment import Environment, open_environment, store_for
from traaviis.plumbing.options import access_options, confinement_options
from traaviis.plumbing.plan_run import header_of
from traaviis.plumbing.pools import Pool
from traaviis.plumbing.replay import Replayer
from traaviis.plumbing.runs import Header
from traaviis.plumbing.staging import not_persisted, staged, write_member
from traaviis.porcelain.cluster import pool_option
from traaviis.porcelain.evaluate import evaluate
from traaviis.porcelain.filling import stopped
from traaviis.porcelain.printing import print_ranking
from traaviis.porcelain.progress import ConsoleProgress, Progress
from traaviis.porcelain.run_options import rerun_option, resume_option, retries_option
from traaviis.report.batches import batch_index
from traaviis.sandbox.launch import Confinement
from traaviis.substrates.agents import AdmittedAgent, Agent
from traaviis.substrates.candidates import checked_key, read_candidates
from traaviis.substrates.exports import EVALUATION, Exporter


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
    retries: int = DEFAULT_RETRIES,
    output: str | Path | None = None,
    progress: Progress | None = None,
) -> BatchResult:
    """Run the candidates one at a time, in key order, and keep it all as `batches/NAME`."""
    store, resume = harness.store, resume or bool(rerun)
    environment = open_environment(store, environment)
    header = _header(harness, environment, split, candidates)
    name = name or runs.name_for(store, "batches/", header, resume=resume)
    ref, evaluations = f"batches/{refs.require_label(name, '--name')}", {}
    subjects: dict[str, Path] = {}
    blank = {"env_id": header.env_id, "unfinished": True}
    begun = runs.begin(store, ref, header, blank, resume=resume, below=f"evals/{name}/")
    with staged(output) as tree, begun as header:
        # A finished batch that is resumed is unfinished again, until it is sealed anew.
        with store.batch() as writing:
            runs.seal(writing, ref, header, blank)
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
                    retries=retries,
                    output=Exporter(store, folder, subjects) if folder else None,
                    progress=progress,
                )
                if failure := evaluation.export_failure:
                    raise not_persisted(output, failure)
                if folder:
                    (folder / EVALUATION).rename(folder.parent / EVALUATION)
                evaluations[key] = evaluation.index
            write = functools.partial(write_member, tree)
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
    header = header_of(harness, environment, split)
    header.candidates = sorted(map(checked_key, candidates))
    header.planned *= len(candidates)
    agents = [
        AdmittedAgent(candidates[key], harness.sandbox).identity() for key in header.candidates
    ]
    header.agent = {
        part: [agent[part] for agent in agents] for part in ("command", "files", "sandbox")
    }
    return header


@click.command("batch")
@click.argument("environment", metavar="ENV")
@click.argument("split", default="all")
@click.option("--candidates", "file", metavar="FILE", required=True, help="The candidate set.")
@click.option("--name", help="Keep the batch as batches/NAME.  [default: a new name]")
@resume_option
@rerun_option
@retries_option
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
    retries: int,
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
            retries=retries,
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
