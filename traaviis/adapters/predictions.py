"""Matching ready-made diffs to the tasks that they answer."""

from collections import Counter
from collections.abc import Callable, Mapping

from traaviis.adapters.lab import label
from traaviis.adapters.swebench.records import Prediction
from traaviis.objects import ids
from traaviis.objects.canonical import Document
from traaviis.objects.refusal import UsageFault
from traaviis.substrates.repository.attempts import MAX_DIFF_BYTES
from traaviis.terminal.figures import counted

_MAX_LISTED = 5


def diffs_by_task(
    given: list[Prediction], names: list[str], warn: Callable[[str], None]
) -> dict[str, bytes]:
    """Return the diffs by task name. As in SWE-bench, the last prediction for a task wins."""
    known = set(names)
    keys = [p.instance_id if p.instance_id in known else label(p.instance_id) for p in given]
    diffs = {key: each.diff for key, each in zip(keys, given, strict=True) if key in known}
    if not diffs:
        raise UsageFault(
            "TASK_MISMATCH",
            f"no prediction names a task: the first is for {given[0].instance_id[:200]!r}, and "
            f"the first task is {min(names)!r}",
            "set each `instance_id` to a task's name, or grade another environment or split",
        )
    if large := [key for key, diff in diffs.items() if len(diff) > MAX_DIFF_BYTES]:
        cause = f"the patch for {large[0]} is larger than {MAX_DIFF_BYTES} bytes"
        raise UsageFault("PREDICTIONS_MALFORMED", cause, "make it smaller, or empty")
    if strays := [key for key in keys if key not in known]:
        warn(f"{some(strays, 'prediction')} named no task here, and will be ignored")
    if repeated := [key for key, count in Counter(keys).items() if count > 1 and key in known]:
        warn(f"{some(repeated, 'task')} had several predictions, of which the last counts")
    return diffs


def some(names: list[str], noun: str) -> str:
    listed = [*sorted(names)[:_MAX_LISTED], *(["..."] if len(names) > _MAX_LISTED else [])]
    return f"{counted(len(names), noun)} ({', '.join(listed)})"


def identity_of(given: list[Prediction], diffs: Mapping[str, bytes]) -> Document:
    """Return what stands for the agent, so that a run resumes only with the same diffs."""
    models = sorted({each.model_name_or_path for each in given if each.model_name_or_path})
    digest = ids.fingerprint({key: ids.object_id(diff) for key, diff in diffs.items()})
    named = [model.encode(errors="replace").decode() for model in models[:_MAX_LISTED]]
    return {"command": ["predictions", *named], "files": [["predictions", digest]]}
