"""`eval`: run an agent on a split of an environment."""

import shlex
import sys
from collections.abc import Callable, Collection
from pathlib import Path

import click

from traaviis.objects import refs
from traaviis.objects.refusal import Refusal
from traaviis.objects.store import Store
from traaviis.plumbing import runs
from traaviis.plumbing.console import json_option, print_json, say
from traaviis.plumbing.harness import Harness
from traaviis.plumbing.open_environment import Environment, open_environment, store_for
from traaviis.plumbing.options import AgentCommand, agent_options, confinement_options
from traaviis.plumbing.pools import Pool
from traaviis.plumbing.runs import Header, Record, Run, Slot
from traaviis.porcelain.cluster import pool_option
from traaviis.porcelain.filling import Evaluation, fill
from traaviis.porcelain.progress import ConsoleProgress, Progress
from traaviis.report.summary import sentences
from traaviis.sandbox.launch import Confinement
from traaviis.substrates.agents import AdmittedAgent, Agent
from traaviis.substrates.exports import Exporter

MAX_EPISODES = 10_000_000

RERUNS: dict[str, Callable[[Record], bool]] = {
    "errors": lambda record: record.status == "error",
    "crashes": lambda record: record.ending == "crashed",
}

rerun_option = click.option(
    "--rerun",
    multiple=True,
    type=click.Choice(list(RERUNS)),
    help="Resume, and run these kept attempts again too.",
)


def evaluate(
    harness: Harness,
    environment: str | Path | Environment,
    agent: Agent,
    *,
    split: str = "all",
    name: str | None = None,
    resume: bool = False,
    rerun: Collection[str] = (),
    repeat: int = 1,
    output: str | Path | Exporter | None = None,
    progress: Progress | None = None,
) -> Evaluation:
    """Run the agent on each task of a split, `repeat` times, and keep it all as `evals/NAME`."""
    store, resume = harness.store, resume or bool(rerun)
    if not isinstance(environment, Environment):
        environment = open_environment(store, environment)
    slots = slots_of(environment, split, repeat)
    exporter = Exporter(store, Path(output)) if isinstance(output, str | Path) else output
    harness.sandbox.hide(filter(None, [environment.origin, exporter.output if exporter else None]))
    admitted = AdmittedAgent(agent, harness.sandbox)
    header = header_of(harness, environment, split, repeat, admitted)
    if name is None and resume:
        name = latest_like(store, "evals/", header)
    with Run.begin(store, header, name, resume=resume) as run:
        run.drop([r for r in run.records.values() if any(RERUNS[kind](r) for kind in rerun)])
        return fill(harness, run, slots, admitted, exporter, progress or Progress())


def slots_of(environment: Environment, split: str, repeat: int) -> list[Slot]:
    tasks, names = environment.tasks(split), environment.task_names()
    if not 1 <= repeat <= MAX_EPISODES // len(tasks):
        raise Refusal(
            "REPEAT_INVALID",
            f"{repeat} repeats of {len(tasks)} tasks is not 1 to {MAX_EPISODES} episodes",
            "choose another --repeat",
        )
    return [Slot(task, names[task], attempt + 1) for task in tasks for attempt in range(repeat)]


def header_of(
    harness: Harness, environment: Environment, split: str, repeat: int, agent: AdmittedAgent | None
) -> Header:
    subject = environment.manifest.subject
    return Header(
        label=environment.name,
        env_id=environment.id,
        split=split,
        substrate_profile=environment.manifest.substrate_profile,
        subject={key: value for key, value in subject.items() if key.endswith("_id")} or subject,
        repeat=repeat,
        planned=repeat * len(environment.tasks(split)),
        agent=agent.identity() if agent else None,
        runner=harness.sandbox.facts(),
    )


def latest_like(store: Store, namespace: str, header: Header) -> str:
    """Return the name of the newest run that this one could resume."""
    for ref, earlier in runs.latest(store, namespace):
        if ref.count("/") == 1 and not earlier.differences(header):
            return ref.removeprefix(namespace)
    raise Refusal(
        "RESUME_UNKNOWN",
        "no run here has this environment and agent",
        "give --name; `trvs log` lists the names",
    )


def report_evaluation(evaluation: Evaluation, output: str | None, as_json: bool) -> int:
    """Print the index for a program or a pipe, and the summary for a person."""
    for_program = as_json or not sys.stdout.isatty()
    if for_program:
        print_json(evaluation.index)
    first, *rest = sentences(evaluation.index["summary"])
    say(f"{evaluation.name}: {first}", err=for_program, bold=True)
    say("\n".join(rest), err=for_program)
    if failure := evaluation.export_failure:
        say(f"[EXPORT_FAILED] cannot write to {output}: {failure}", err=True)
        resume = f"--resume --name {shlex.quote(evaluation.name)}"
        say(f"next: the scores are kept; export them with {resume} and another --output", err=True)
    return evaluation.exit_code


@click.command("eval", cls=AgentCommand)
@click.argument("environment", metavar="ENV")
@click.option("--split", default="all", show_default=True)
@click.option("--name", help="Keep the evaluation as evals/NAME.  [default: a new name]")
@click.option("--resume", is_flag=True, help="Go on with a run that was stopped.")
@rerun_option
@click.option("--repeat", type=click.IntRange(min=1), default=1, help="Attempts at each task.")
@pool_option
@click.option("--output", metavar="DIR", help="Also export each episode, and evaluation.json.")
@json_option
@agent_options
@confinement_options
def command(
    environment: str,
    split: str,
    name: str | None,
    resume: bool,
    rerun: tuple[str, ...],
    repeat: int,
    jobs: int | None,
    pool: Pool,
    output: str | None,
    as_json: bool,
    agent: Agent,
    confinement: Confinement,
) -> int:
    """Run an agent on each task of ENV, in a sandbox, and score what it leaves.

    ENV is a name, an id or a package. A terminal gets the summary; a pipe or --json gets the
    evaluation as JSON.

    \b
    Example:
      trvs eval lab-pkg --split test --output episodes/ --agent python3 agent.py
    """
    if name is not None:
        refs.require_label(name, "--name")
    with store_for(environment) as store:
        opened = open_environment(store, environment)
        opened.tasks(split)
        with Harness(store, confinement, jobs, pool=pool) as harness:
            evaluation = evaluate(
                harness,
                opened,
                agent,
                split=split,
                name=name,
                resume=resume,
                rerun=rerun,
                repeat=repeat,
                output=output,
                progress=ConsoleProgress(),
            )
    return report_evaluation(evaluation, output, as_json)
