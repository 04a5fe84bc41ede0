"""From a world task in `env.toml` to its documents."""

from traaviis.objects.canonical import Document, canonical
from traaviis.objects.documents import WORLD
from traaviis.objects.refusal import Refusal
from traaviis.objects.store import Batch
from traaviis.substrates.authoring import MAX_SOURCE_BYTES, Source, WorldTaskSource
from traaviis.substrates.tasks import task_basics
from traaviis.substrates.world.verifiers import shortfalls


def pack_world(source: Source, task: WorldTaskSource, batch: Batch) -> str:
    from traaviis.engine.fold import Fold
    from traaviis.engine.world import lower

    file, faults = source.place(task.world), sorted(set(task.faults))
    try:
        with file.open(encoding="utf-8-sig", newline="") as opened:
            world = lower(opened.read(MAX_SOURCE_BYTES))
        start = Fold(world, faults).view()
    except UnicodeError as cause:
        raise Refusal("ENV_MALFORMED", f"{file} is not UTF-8 text", "save it as UTF-8") from cause
    except Refusal as refusal:
        raise Refusal(refusal.code, f"{file}: {refusal.cause}", refusal.hint) from refusal
    _check_goal(task.goal, start, source.where(task))
    document = {
        **task_basics(task, WORLD, batch),
        "subject": {"semantic_artifact_id": world.id},
        "termination": {"mode": "interactive"},
        "world": {
            "source": world.formatted,
            "goal": task.goal,
            "max_epochs": task.max_epochs,
            "numeric_faults": faults,
        },
    }
    return batch.put_document("task", document)


def _check_goal(goal: Document, start: Document, where: str) -> None:
    hint = f"a goal is part of an observation, such as {canonical(start).decode()[:600]}"
    try:
        canonical(goal)
    except TypeError as cause:
        raise Refusal("ENV_MALFORMED", f"{where}: `goal` holds a date or a time", hint) from cause
    for place, found in shortfalls(goal, start):
        if found is None:
            raise Refusal(
                "ENV_MALFORMED", f"{where}: no observation has the goal's `{place}`", hint
            )
