"""What `show` has described, as text for a person."""

import contextlib
import json
import shlex
from collections.abc import Iterator

from traaviis.objects import ids
from traaviis.objects.canonical import Document
from traaviis.objects.documents import NOTES_LEFT_OUT
from traaviis.runs.records import Record, outcome_of
from traaviis.terminal.console import printable, say, table, write
from traaviis.terminal.figures import counted, figure, sentences
from traaviis.terminal.maps import print_map, print_rewards
from traaviis.terminal.printing import one_line, print_ranking, result_of

_MAX_COMMAND = 200
_MAX_LINES = 60
_LONG_LINE = 1000
_COLORS = {"pass": "green", "fail": "red", "error": "red"}


def print_shown(shown: Document, *, everything: bool, step_only: bool) -> None:
    printers = {
        "episode": _print_step if step_only else _print_episode,
        "task": _print_task,
        "environment": _print_environment,
        "world": _print_world,
    }
    printers.get(shown["kind"], _print_run)(shown, None if everything else _MAX_LINES)


def _brief(argv: list[str]) -> str:
    line = shlex.join(argv)
    return line if len(line) <= _MAX_COMMAND else f"{line[:_MAX_COMMAND]}..."


def _quote(title: str, text: str, limit: int | None) -> None:
    text = text.rstrip()
    end = text[-limit * _LONG_LINE :] if limit else text
    if lines := end.splitlines():
        cut = limit is not None and (len(lines) > limit or len(end) < len(text))
        say(f"\n{title}" + (" (its end; --all shows all)" if cut else ""), bold=True)
        say("\n".join(f"  | {line}" for line in lines[-(limit or 0) :]))


def _print_episode(shown: Document, limit: int | None) -> None:
    receipt, record = shown["receipt"], shown["record"] or {}
    facts, outcome = receipt["execution_facts"] or {}, outcome_of(receipt)
    exit_code = (facts.get("agent_process") or {}).get("exit_code")
    ending = f"{outcome['ending'] or 'remote'}" + (f", exit code {exit_code}" if exit_code else "")
    ending += ", output cut" if outcome["flooded"] else ""
    spent = [f"{what} {seconds:.2f} s" for what, seconds in record.get("seconds", {}).items()]
    spent += [f"{what} {value:g}" for what, value in record.get("usage", {}).items()]
    kept = [f"{name} {ids.short(blob)}" for name, blob in record.get("files", {}).items()]
    fields = {
        "task": f"{shown['name']} ({ids.short(receipt['task_id'])})",
        "reward": f"{figure(receipt['reward'])}, {receipt['status']}",
        "agent": f"{_brief(shown['command'])}: {ending}".lstrip(": ") if facts else "not started",
        "trespass": ", ".join(shown["violations"][:limit]),
        "set aside": ", ".join(facts.get("protected_paths_set_aside", ())[:limit]),
        "left out": ", ".join(facts.get("files_left_out", ())),
        "kept in": shown["evaluation"],
        "spent": ", ".join(spent),
        "notes": ", ".join(kept),
        "scored again after": "; ".join(record.get("retries", ())),
    }
    say(receipt["episode_id"], bold=True)
    say("\n".join(table([["", name, value] for name, value in fields.items() if value])) + "\n")
    for signal, verdict in shown["verdicts"].items():
        detail = verdict["detail"]
        why = f": {detail['reason']}" if "reason" in detail else ""
        say(
            f"{signal} {verdict['state']}{why}".replace("\n", " "),
            color=_COLORS.get(verdict["state"]),
        )
        unmet = [["", state, test] for test, state in detail.get("unmet", {}).items()]
        for line in table(unmet[:limit]):
            say(line)
    if finding := shown["finding"]:
        cited = (
            f"{c.get('path')}:{c.get('start_line')}"
            for c in finding["citations"]
            if isinstance(c, dict)
        )
        _quote("finding", "\n".join([str(finding["statement"]), *cited]), limit)
    passed = shown["verdicts"].get("tests", {}).get("state") == "pass"
    for label, text in shown["logs"].items():
        if label == NOTES_LEFT_OUT:
            _quote("notes left out", text, limit)
        elif not passed or limit is None:
            _quote(label, text, limit)
    if shown["map"]:
        print_map(shown["map"])
        print_rewards(shown["map"], limit)
    elif film := shown["film"]:
        epochs = enumerate(zip(film["films"], film["epoch_batches"], strict=False), 1)
        lines = (f"{t:>4}  {digest[:12]}  {json.dumps(claims)}" for t, (digest, claims) in epochs)
        _quote(f"film {receipt['trace_id']}", "\n".join(lines), limit)
    for stream in ("stdout", "stderr"):
        _quote(f"agent's {stream}", shown[stream], limit and 10)
    if shown["diff"]:
        # Last and unindented, so that all of this can be piped to `git apply`.
        say()
        write("\r\n".join(map(printable, shown["diff"].split("\r\n"))).encode())


def _task_lines(shown: Document) -> Iterator[list[str]]:
    task, policy = shown["task"], shown["task"].get("agent_run_policy", {})
    weights = (f"{name} {signal['weight']}" for name, signal in shown["reward"]["signals"].items())
    yield ["subject", ", ".join(map(str, task["subject"].values()))]
    yield ["goal", json.dumps(task["world"]["goal"]) if "world" in task else ""]
    yield ["hidden", (task.get("hidden") or {}).get("snapshot_id", "")]
    yield ["lock", task.get("lock", "")]
    yield ["reward", ", ".join(weights)]
    for paid in shown["reward"].get("transitions", ()):
        amount = f"{paid['share']} in all" if "share" in paid else f"{paid['reward']} each time"
        yield ["event", f"{paid['event']} {amount}"]
    for cap in shown["reward"].get("caps", ()):
        yield ["cap", f"{cap['reward_max']} if {cap['when']['signal']} is {cap['when']['state']}"]
    yield ["writable", ", ".join(policy.get("writable_paths", ()))]
    yield ["protected", ", ".join(task.get("protected", ()))]
    with contextlib.suppress(LookupError, TypeError):
        for test in task["test_plan"]["commands"]:
            yield ["test", shlex.join([test["tool"], *test.get("args", ())])]
            yield from (["must fix", each] for each in test.get("fail_to_pass", ()))


def _print_task(shown: Document, limit: int | None) -> None:
    say(f"{shown['name']}  {shown['task']['task_id']}", bold=True)
    say("\n".join(table([["", *row] for row in _task_lines(shown) if row[1]][:limit])))
    _quote("objective", shown["task"].get("instructions", {}).get("objective", ""), None)
    if shown["map"]:
        print_map(shown["map"])


def _print_world(shown: Document, limit: int | None) -> None:
    say(f"{shown['profile']}  {shown['semantic_artifact_id']}", bold=True)
    print_map(shown["map"])


def _print_step(shown: Document, limit: int | None) -> None:
    say(f"{shown['name']}  {shown['receipt']['episode_id']}", bold=True)
    print_map(shown["map"])
    if limit is None:
        _quote("observation", shown["map"]["frame"]["text"], None)


def _print_environment(shown: Document, limit: int | None) -> None:
    say(f"{shown['name']}  {shown['env_id']}", bold=True)
    splits = ", ".join(f"{name} ({len(tasks)})" for name, tasks in sorted(shown["splits"].items()))
    say("\n".join(filter(None, [shown["description"], shown["bundle_id"], f"splits: {splits}\n"])))
    rows = [["", name, ids.short(task)] for name, task in sorted(shown["tasks"].items())]
    _print_rows(table(rows[:limit]), len(rows))


def _print_run(shown: Document, limit: int | None) -> None:
    of = "/".join(filter(None, (shown["environment"], shown["split"])))
    say(f"{shown['kind']} {shown['name']}, of {of}, started {shown['started']}", bold=True)
    if shown["agent"]:
        say(f"agent: {_brief(shown['agent'])}")
    if shown["rescored_from"]:
        say(f"rescored from {shown['rescored_from']}")
    if shown["reruns"]:
        say(f"{counted(len(shown['reruns']), 'earlier attempt')} replaced by --rerun")
    if shown["summary"] is None:
        say(result_of(shown))
    elif shown["kind"] == "batch":
        print_ranking(shown["summary"]["ranking"])
    else:
        say("\n".join(sentences(shown["summary"])))
    if shown["records"]:
        say()
        _print_rows([one_line(Record(**each)) for each in shown["records"]], shown["episodes"])


def _print_rows(lines: list[str], total: int) -> None:
    rest = [f"  and {total - len(lines)} more; --all lists them"] if total > len(lines) else []
    say("\n".join([*lines, *rest]))
