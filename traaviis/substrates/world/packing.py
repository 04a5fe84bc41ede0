"""From a world task in `env.toml` to its documents."""

from traaviis.formats.env_toml import MAX_SOURCE_BYTES, Source, WorldTaskSource
from traaviis.formats.tasks import task_basics
from traaviis.objects.canonical import Document, canonical
from traaviis.objects.documents import WORLD, Reward, load
from traaviis.objects.refusal import Refusal, UsageFault
from traaviis.objects.store import Transaction
from traaviis.substrates.world.rubric import require_payable
from traaviis.substrates.world.verifiers import shortfalls


def pack_world(source: Source, task: WorldTaskSource, transaction: Transaction) -> str:
    from traaviis.engine.fold import Fold
    from traaviis.engine.profiles import lower_any
    from traaviis.engine.world import World

    file, faults = source.place(task.world), sorted(set(task.faults))
    try:
        with file.open(encoding="utf-8-sig", newline="") as opened:
            world = lower_any(opened.read(MAX_SOURCE_BYTES))
        run = Fold(world, faults) if isinstance(world, World) else world.profile.start(world)
    except UnicodeError as cause:
        raise UsageFault(
            "ENV_MALFORMED", f"{file} is not UTF-8 text", "save it as UTF-8"
        ) from cause
    except Refusal as refusal:
        raise refusal.at(file) from refusal
    basics, where = task_basics(task, WORLD, transaction), source.where(task)
    _check_goal(task.goal, run.view(), where)
    if faults and not isinstance(world, World):
        raise UsageFault(
            "ENV_MALFORMED", f"{where}: a world with a map has no `faults`", "remove it"
        )
    try:
        reward = load(transaction, basics["reward_id"], Reward)
        require_payable(reward, None if isinstance(world, World) else world)
    except Refusal as refusal:
        raise refusal.at(where) from refusal
    document = {
        **basics,
        "subject": {"semantic_artifact_id": world.id},
        "termination": {"mode": "interactive"},
        "world": {
            "source": world.formatted,
            "goal": task.goal,
            "max_epochs": task.max_epochs,
            "numeric_faults": faults,
        },
    }
    return transaction.put_document("task", document)


def _check_goal(goal: Document, start: Document, where: str) -> None:
    hint = f"a goal is part of an observation, such as {canonical(start).decode()[:600]}"
    try:
        canonical(goal)
    except TypeError as cause:
        raise UsageFault(
            "ENV_MALFORMED", f"{where}: `goal` holds a date or a time", hint
        ) from cause
    for place, found in shortfalls(goal, start):
        if found is None:
            raise UsageFault(
                "ENV_MALFORMED", f"{where}: no observation has the goal's `{place}`", hint
            )
