"""Results that more than one command prints."""

import itertools
import shlex
import sys
from collections.abc import Iterable
from dataclasses import asdict
from typing import TYPE_CHECKING

from traaviis.objects import ids
from traaviis.objects.canonical import Document
from traaviis.runs.records import Record
from traaviis.terminal.console import print_json, say, table
from traaviis.terminal.figures import counted, figure, paired_sentence, sentences

if TYPE_CHECKING:
    from traaviis.kernel.replay import Replay
    from traaviis.runs.evaluating import Evaluation
    from traaviis.sharing.remotes import Transfer

REPLAY_EXIT_CODES = {"closed": 0, "mismatch": 1, "unavailable": 2}
_COLORS = {"closed": "green", "mismatch": "red", "unavailable": "yellow"}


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


def print_replay(name: str, replay: Replay) -> None:
    reward = f"  reward {figure(replay.reward)}" if replay.outcome == "closed" else ""
    say(f"{replay.outcome}  {replay.episode_id or name}{reward}", color=_COLORS[replay.outcome])
    for reason in replay.reasons:
        say(f"  {reason}", err=replay.outcome == "unavailable")


def one_line(record: Record) -> str:
    words = [figure(record.reward).rjust(5), ids.short(record.episode_id or ""), record.name]
    words += [f"#{record.attempt}"] if record.attempt > 1 else []
    words += [f"({record.ending})"] if record.ending not in (None, "finished") else []
    words += (
        [f"{record.status}: {record.error or ''}".rstrip(": ")] if record.status != "ok" else []
    )
    return "  ".join(filter(None, words)).replace("\n", " ")


def result_of(run: Document) -> str:
    if run["served"] and not run["finished"]:
        return f"served, {run['episodes']} kept so far"
    if not run["finished"]:
        return f"unfinished, {run['episodes']} of {run['planned']} kept"
    if run["kind"] == "batch":
        places = run["summary"]["ranking"]
        return "; ".join(f"{p['candidate_key']} {_mean(p['summary'])}" for p in places[:3])
    totals = run["totals"]
    counts = {"scored": totals["scored"], "episodes": totals["tasks"], "errors": totals["error"]}
    return _mean({"mean": totals["reward_mean"], **counts})


def _mean(summary: Document) -> str:
    errors = counted(summary["errors"], "error")
    return f"{figure(summary['mean'])} over {summary['scored']}/{summary['episodes']}, {errors}"


def overall(outcomes: Iterable[str]) -> str:
    """A mismatch is a verdict, whatever else could not be judged."""
    seen = set(outcomes)
    return next((worst for worst in ("mismatch", "unavailable") if worst in seen), "closed")


def report_transfer(transfer: Transfer, verb: str, as_json: bool) -> None:
    if as_json:
        print_json(asdict(transfer))
    else:
        moved = f"{transfer.objects} objects, {transfer.bytes / 1e6:.2f} MB"
        say(f"{verb} {', '.join(transfer.names) or 'nothing'}: {moved}")
