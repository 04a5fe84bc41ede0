"""`write-evaluation`: keep episodes as an evaluation, making those that are missing."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, TypedDict

import click
from msgspec import structs

from traaviis.agents.agent import AdmittedAgent, Agent
from traaviis.formats.exports import ExportWriter
from traaviis.kernel.protocol import Notes
from traaviis.kernel.receipts import read_episode
from traaviis.kernel.retries import DEFAULT_RETRIES
from traaviis.objects import refs
from traaviis.objects.canonical import Document, parse
from traaviis.objects.documents import Receipt, convert, load
from traaviis.objects.links import verify_closure
from traaviis.objects.names import rev_parse
from traaviis.objects.refusal import EvidenceFault, UsageFault
from traaviis.objects.store import Store
from traaviis.plumbing.plan_evaluation import plan_evaluation
from traaviis.runs.episodes import Attempter, EpisodeWork, unscored_attempt
from traaviis.runs.evaluating import Evaluation, EvaluationPlan, Progress, fill
from traaviis.runs.harness import Harness
from traaviis.runs.keeping import OpenEvaluation
from traaviis.runs.records import RERUNS, Record, command_of
from traaviis.sandbox.launch import Confinement
from traaviis.terminal.printing import report_evaluation
from traaviis.terminal.run_options import output_option, repeat_option, split_option
from traaviis.terminal.stores import store_for

__all__ = ["Evaluation", "Keeping", "write_evaluation"]


class Keeping(TypedDict, total=False):
    """The options of `write_evaluation`, for the commands that pass them on."""

    name: str | None
    resume: bool
    rerun: Collection[str]
    retries: int
    output: str | Path | ExportWriter | None
    progress: Progress | None


def write_evaluation(
    harness: Harness,
    plan: EvaluationPlan,
    source: Agent | Attempter | list[Record],
    *,
    name: str | None = None,
    resume: bool = False,
    rerun: Collection[str] = (),
    retries: int = DEFAULT_RETRIES,
    output: str | Path | ExportWriter | None = None,
    progress: Progress | None = None,
) -> Evaluation:
    """Keep a plan's episodes as `evals/NAME`. Each is durable as soon as it is scored.

    An agent is run and scored as by `run_agent` and `score`. A function gives the attempts to
    score. Records are episodes that are scored already.
    """
    store, header = harness.store, structs.replace(plan.header, runner=harness.sandbox.facts())
    if not isinstance(exporter := output, ExportWriter):
        exporter = ExportWriter(store, Path(exporter)) if exporter else None
    harness.sandbox.hide(filter(None, [plan.origin, exporter.output if exporter else None]))
    maker = AdmittedAgent(source, harness.sandbox) if isinstance(source, Agent) else source
    if isinstance(maker, AdmittedAgent):
        header.agent = maker.identity()
    elif isinstance(maker, list):
        header.agent, header.runner = _as_recorded(store, maker)
    with OpenEvaluation.begin(store, header, name, resume=resume or bool(rerun)) as run:
        again = [r for r in run.records.values() if any(RERUNS[kind](r) for kind in rerun)]
        kept = {r.slot.label: found for r in again if (found := unscored_attempt(store, r))}
        run.drop(again)
        work = None
        if isinstance(maker, list):
            for record in maker:
                run.keep(store.batch(), record)
        else:
            work = EpisodeWork(header.substrate_profile, maker, retries, kept)
        return fill(harness, run, plan.slots, work, exporter, progress or Progress(), retries)


def _as_recorded(store: Store, records: list[Record]) -> tuple[Document | None, Document | None]:
    """Return the agent and the sandbox that the receipts name, each if they all agree on it."""
    agents, sandboxes = list[Document | None](), list[Document]()
    for record in records:
        receipt = load(store, str(record.episode_id), Receipt)
        if facts := receipt.execution_facts:
            agent = {"command": command_of(store, receipt), "sandbox": facts.get("sandbox")}
            agents.append(agent if record.ending else None)
            keys = ["verifier_runner", *(["runner"] if record.ending else [])]
            sandboxes += filter(None, map(facts.get, keys))
    return _agreed(agents), _agreed(sandboxes)


def _agreed(claims: list[Any]) -> Any:
    return claims[0] if claims and claims.count(claims[0]) == len(claims) else None


def _records(store: Store, plan: EvaluationPlan, lines: Iterable[bytes]) -> Iterator[Record]:
    """Give each episode the next free attempt at its task."""
    free = defaultdict(list)
    for slot in reversed(plan.slots):
        free[slot.task_id].append(slot)
    for line in filter(None, (line.decode("utf-8-sig", "replace").strip() for line in lines)):
        name, _, noted = line.partition(" ")
        episode_id = rev_parse(store, name, "episode")
        document = parse(noted.encode() or b"{}", "the notes", "INPUT_INVALID")
        notes = convert(document, Notes, "the notes", "INPUT_INVALID")
        for fault in verify_closure(store, notes.files.values(), indexes=False).faults.values():
            raise EvidenceFault("ATTEMPT_INCOMPLETE", fault, "use the store where it was scored")
        if not (slots := free[load(store, episode_id, Receipt).task_id]):
            cause = f"{episode_id} is of no task of the split, or one attempt too many"
            raise UsageFault("TASK_MISMATCH", cause, "check ENV, --split and --repeat")
        yield Record.of(slots.pop(), read_episode(store, episode_id, notes))


@click.command("write-evaluation")
@click.argument("environment", metavar="ENV")
@click.argument("file", type=click.File("rb"), default="-")
@split_option
@repeat_option
@click.option("--name", help="Keep it as evals/NAME. A batch's candidate is BATCH/KEY.")
@output_option
def command(environment: str, file: BinaryIO, split: str, repeat: int, **keeping: Any) -> int:
    """Keep the episodes that FILE or standard input lists as an evaluation, and print it.

    A line is an episode's id, or what `trvs score --no-ref` prints, which has its notes too.

    \b
    Example:
      trvs write-evaluation lab episodes.txt --name first
    """
    for part in keeping["name"].split("/", 1) if keeping["name"] else ():
        refs.require_label(part, "--name")
    # Nothing is launched, so no sandbox is needed.
    with (
        store_for(environment) as store,
        Harness(store, Confinement(trusted_local=True)) as harness,
    ):
        plan = plan_evaluation(store, environment, split, repeat)
        evaluation = write_evaluation(harness, plan, list(_records(store, plan, file)), **keeping)
    return report_evaluation(evaluation, keeping["output"], as_json=True)
