"""Reading `env.toml`. Every mistake is reported with its file and key, before any work is done."""

import datetime
import difflib
import os
import tomllib
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from traaviis.objects import ids, refs
from traaviis.objects.canonical import Document
from traaviis.objects.documents import (
    REPOSITORY,
    WORLD,
    Argument,
    Cap,
    Grader,
    Seconds,
    Signal,
    SignalName,
    Step,
    Transition,
    Variables,
    Weight,
    convert,
)
from traaviis.objects.refusal import Refusal, UsageFault
from traaviis.sandbox.clones import is_url

MAX_SOURCE_BYTES = 64 << 20

PythonVersion = Annotated[str, Meta(pattern=r"\A[23]\.(0|[1-9][0-9]?)\Z")]
_ExitCodes = Annotated[list[Annotated[int, Meta(ge=0, le=255)]], Meta(min_length=1)]
_Text = Annotated[str, Meta(pattern=r"\A[^\x00]*\S[^\x00]*\Z")]


class Revision(Struct):
    """A subject that is a commit of a git repository."""

    git: Argument
    rev: Argument
    submodules: bool = False


class CommandSource(Struct):
    run: Annotated[list[Argument], Meta(min_length=1)]
    baseline: _ExitCodes | None = None
    patched: _ExitCodes | None = None
    fail_to_pass: Annotated[list[str], Meta(min_length=1)] | None = None
    pass_to_pass: list[str] | None = None
    # Tests that the task's source lists, and that cannot pass here even with its solution.
    left_out: list[str] | None = None
    timeout: Seconds | None = None
    cwd: str | None = None
    report: str | None = None


class RewardSource(Struct):
    signals: dict[SignalName, Weight | Signal]
    caps: list[Cap] = []
    aggregation: Literal["terminal", "process"] | None = None
    transitions: list[Transition] = []
    # Without these an episode has no score. By default they are all of the signals.
    required: list[SignalName] | None = None
    not_applicable: list[SignalName] = []


class AnyTask(Struct, kw_only=True):
    """The keys of a `[[task]]` that every substrate has."""

    name: str
    objective: _Text
    reward: RewardSource
    splits: list[str] = []
    solution: Argument | None = None
    environment: Variables = {}
    timeout: Seconds | None = None


class TaskSource(AnyTask, kw_only=True):
    """A repository task as `env.toml` spells it."""

    subject: Argument | Revision
    hidden: Argument | None = None
    python: PythonVersion | None = None
    packages: list[str] = []
    requirements: list[str] | str = []
    as_of: datetime.date | None = None
    protected: list[str] = []
    writable: list[str] | None = None
    exclude: list[str] = []
    must_cite: list[str] = []
    must_remain: list[str] = []
    setup: list[Step] = []
    test: list[CommandSource] = []
    grader: Grader | None = None


class WorldTaskSource(AnyTask, kw_only=True):
    world: Argument
    goal: Annotated[Document, Meta(min_length=1)]
    max_epochs: Annotated[int, Meta(ge=1, le=100_000)] = 100
    faults: list[str] = []


_TASK_KINDS: dict[str, type[TaskSource] | type[WorldTaskSource]] = {
    REPOSITORY: TaskSource,
    WORLD: WorldTaskSource,
}
_USUAL_REWARDS = {REPOSITORY: {"tests": 1.0}, WORLD: {"goal": 1.0}}


_NEEDED_KEYS = {"tests": "test", "identity": "must_remain", "goal": "goal", "grader": "grader"}


class _TopLevel(Struct):
    name: str | None = None
    description: str | None = None
    substrate: str | None = None
    defaults: Document = {}
    task: list[Document] = []


@dataclass(frozen=True)
class Source:
    """A checked `env.toml`."""

    file: Path
    name: str
    description: str | None
    tasks: list[TaskSource | WorldTaskSource]
    # Each path is asked for several times, and resolving one costs a call for each of its folders.
    _places: dict[str, Path] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def lock_file(self) -> Path:
        return self.file.with_suffix(".lock")

    def place(self, path: str) -> Path:
        if path not in self._places:
            self._places[path] = Path(os.path.realpath(self.file.parent / os.path.expanduser(path)))
        return self._places[path]

    def answers(self) -> list[Path]:
        """Return the tasks' hidden folders and solutions."""
        named = (getattr(task, key, None) for task in self.tasks for key in ("hidden", "solution"))
        return [self.place(path) for path in named if path]

    def where(self, task: AnyTask) -> str:
        return f"{self.file}: task {task.name!r}"


def read_source(folder: str | Path) -> Source:
    """Read and check an authoring folder, or its `env.toml`."""
    file = Path(folder) if Path(folder).is_file() else Path(folder, "env.toml")
    top = _table(read_toml(file), _TopLevel, file)
    has_worlds = any("world" in table for table in (top.defaults, *top.task))
    substrate = top.substrate or (WORLD if has_worlds else REPOSITORY)
    if substrate not in _TASK_KINDS:
        raise UsageFault(
            "UNKNOWN_SUBSTRATE",
            f"{file}: `substrate` is {top.substrate!r}",
            f"leave it out, or write {REPOSITORY!r} or {WORLD!r}",
        )
    if not top.task:
        raise UsageFault("ENV_MALFORMED", f"{file} has no task", "add a [[task]] table")
    _known_keys(top.defaults, _TASK_KINDS[substrate], f"{file}: [defaults]")
    tasks = [
        _task(file, substrate, top.defaults, table, number)
        for number, table in enumerate(top.task, 1)
    ]
    require_distinct((task.name for task in tasks), "TASK_DUPLICATE", f"{file}: the task name")
    name = refs.require_label(top.name or file.resolve().parent.name, f"{file}: `name`")
    source = Source(file, name, top.description, tasks)
    for task in tasks:
        _check_paths(source, task)
    return source


def read_toml(file: Path) -> Document:
    if not file.is_file():
        raise UsageFault(
            "ENV_MISSING", f"there is no {file}", "name a folder with one; `trvs init DIR` makes it"
        )
    try:
        if file.stat().st_size > MAX_SOURCE_BYTES:
            raise ValueError(f"larger than {MAX_SOURCE_BYTES} bytes")
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except UnicodeError as cause:
        raise UsageFault(
            "ENV_MALFORMED", f"{file} is not UTF-8 text", "save it as UTF-8"
        ) from cause
    except (ValueError, RecursionError) as cause:
        raise UsageFault("ENV_MALFORMED", f"{file}: {cause}", "correct the TOML") from cause


def read_reward(table: object, where: object) -> RewardSource:
    """Read a reward: `signals` and `caps`, or just a weight for each signal."""
    if isinstance(table, dict):
        if "signals" not in table:
            settings = {k: v for k, v in table.items() if not isinstance(v, int | float | dict)}
            table = {"signals": {k: v for k, v in table.items() if k not in settings}, **settings}
        # A reward document's own constant keys may stay, so that one can be pasted in.
        constant = ("reward_spec_version", "substrate_profile")
        table = {key: value for key, value in table.items() if key not in constant}
    reward = _table(table, RewardSource, f"{where}: `reward`")
    if reward.aggregation == ("terminal" if reward.transitions else "process") or not (
        reward.signals or reward.transitions
    ):
        raise UsageFault(
            "ENV_MALFORMED",
            f"{where}: `reward` is empty, or its `aggregation` does not fit its `transitions`",
            'give `signals`, or `transitions` with aggregation = "process"',
        )
    required = set(reward.signals if reward.required is None else reward.required)
    capped = {cap.when.signal for cap in reward.caps}
    if unanswerable := (required | capped) - reward.signals.keys() or (
        required & set(reward.not_applicable)
    ):
        raise UsageFault(
            "CLOSURE_VERIFIER",
            f"{where}: `{min(unanswerable)}` is required or capped, and is not a scored signal",
            "give it a weight in the reward, and do not list it under `not_applicable`",
        )
    return reward


def require_distinct(values: Iterable[str], code: str, what: str) -> None:
    for value, count in Counter(values).items():
        if count > 1:
            raise UsageFault(code, f"{what} {value!r} appears twice", "remove or rename one")


def _task(
    file: Path, substrate: str, defaults: Document, table: Document, number: int
) -> TaskSource | WorldTaskSource:
    merged = {**defaults, **table}
    where = f"{file}: task {merged.get('name', number)!r}"
    _known_keys(merged, _TASK_KINDS[substrate], where)
    if isinstance(defaults.get("environment"), dict) and isinstance(table.get("environment"), dict):
        merged["environment"] = defaults["environment"] | table["environment"]
    if isinstance(subject := merged.get("subject"), dict):
        if "snapshot_id" in subject:
            raise UsageFault(
                "SUBJECT_PREBOUND", f"{where}: `subject` declares an id", "name a folder instead"
            )
        _known_keys(subject, Revision, f"{where}: `subject`")
    for command in merged["test"] if isinstance(merged.get("test"), list) else ():
        _known_keys(command, CommandSource, f"{where}: [[task.test]]")
    _known_keys(merged.get("grader"), Grader, f"{where}: `grader`")
    try:
        convert(merged.get("python", "3.14"), PythonVersion, where)
    except Refusal as refusal:
        raise UsageFault(
            "ENV_MALFORMED",
            f"{where}: `python` is {merged['python']!r}",
            'give two numbers in quotes, such as python = "3.10"',
        ) from refusal
    usual = {"grader": 1.0} if "grader" in merged else _USUAL_REWARDS[substrate]
    merged["reward"] = read_reward(merged.get("reward", usual), where)
    task: TaskSource | WorldTaskSource = convert(
        merged, _TASK_KINDS[substrate], where, "ENV_MALFORMED"
    )
    refs.require_label(task.name, f"{file}: the task name")
    for split in task.splits:
        refs.require_label(split, f"{where}: the split")
    require_distinct(task.splits, "SPLIT_DUPLICATE", f"{where}: the split")
    for signal, key in _NEEDED_KEYS.items():
        if signal in task.reward.signals and not getattr(task, key, None):
            raise UsageFault(
                "CLOSURE_VERIFIER",
                f"{where} is scored by `{signal}`, and has no `{key}`",
                "add that to the task, or give the task another `reward`",
            )
    return task


def _check_paths(source: Source, task: TaskSource | WorldTaskSource) -> None:
    wanted: list[tuple[str, str | None, Callable[[Path], bool], str]]
    if isinstance(task, WorldTaskSource):
        wanted = [(key, getattr(task, key), Path.is_file, "file") for key in ("world", "solution")]
    else:
        subject = task.subject.git if isinstance(task.subject, Revision) else task.subject
        is_elsewhere = isinstance(task.subject, Revision) and is_url(subject)
        wanted = [
            ("subject", None if is_elsewhere else subject, Path.is_dir, "folder"),
            ("hidden", task.hidden, Path.is_dir, "folder"),
            ("solution", task.solution, Path.exists, "folder or file"),
        ]
        if task.grader:
            script = f"{task.hidden or 'hidden'}/{task.grader.script}"
            wanted.append(("grader", script, lambda p: bool(task.hidden) and p.is_file(), "file"))
    for key, path, is_there, what in wanted:
        if path is not None and not is_there(source.place(path)):
            raise UsageFault(
                "ENV_MISSING",
                f"{source.where(task)}: `{key}` is {path!r}, and there is no such {what}",
                "paths are absolute, or relative to env.toml",
            )


def _table[Table: Struct](table: object, view: type[Table], where: object) -> Table:
    _known_keys(table, view, where)
    return convert(table, view, where, "ENV_MALFORMED")


def _known_keys(table: Any, view: type[Struct], where: object) -> None:
    known = view.__struct_fields__
    for key in table if isinstance(table, dict) else ():
        if key in ids.ID_FIELDS.values():
            raise UsageFault(
                "SOURCE_PREBOUND", f"{where} declares `{key}`", "remove it: `pack` derives every id"
            )
        if key not in known:
            [nearest] = difflib.get_close_matches(key, known, n=1, cutoff=0)
            raise UsageFault(
                "ENV_MALFORMED",
                f"{where}: unknown key `{key}`; did you mean `{nearest}`?",
                f"the keys here are {', '.join(known)}",
            )
