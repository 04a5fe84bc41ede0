"""An agent: a command, what of the host it is given, and how it appears in the sandbox."""

import contextlib
import os
import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from traaviis.agents.secrets import Secrets
from traaviis.formats.answers import answers_within
from traaviis.objects import ids, trees
from traaviis.objects.canonical import Document
from traaviis.objects.documents import FileEntry
from traaviis.objects.once import Once
from traaviis.objects.refusal import Refusal, TaskFault, UsageFault
from traaviis.objects.store import Objects, Transaction
from traaviis.sandbox import system
from traaviis.sandbox.launch import Mount
from traaviis.sandbox.programs import Program, find_program, shebang
from traaviis.sandbox.sandbox import Sandbox

_RESERVED = ("/proc", "/sys", "/dev", "/workspace", "/trvs", "/toolchain", "/agent", "/etc")


@dataclass(frozen=True)
class Agent:
    """`{objective}` in an argument is replaced by the task's objective."""

    argv: Sequence[str]
    # Host variables to pass on. Their values are secrets, scrubbed from all that is kept.
    pass_env: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    mounts: Sequence[str | Path] = ()
    allow_hosts: Sequence[str] = ()
    network: bool = False
    # The name of the note that keeps all of standard output, if that is the agent's transcript.
    transcript: str | None = None

    def running(self, argv: Sequence[str]) -> Agent:
        """Return an agent with the same access and this command."""
        return replace(self, argv=argv)


@dataclass(frozen=True)
class Invocation:
    """An agent's command as it is run on one task."""

    argv: list[str]
    # The command as the trace keeps it, with no host path.
    recorded: list[str]
    mounts: list[Mount]


@dataclass(frozen=True)
class PackedAgent:
    """An agent for another machine, with its secrets and its own files."""

    agent: Agent
    secret_values: Mapping[str, str] = field(repr=False)
    # By its place in the command: the file's name, and its content, which None leaves to the node.
    files: Mapping[int, tuple[str, FileEntry | None]]


class AdmittedAgent:
    """An agent whose settings have been checked. Its program is looked for when first run."""

    def __init__(
        self,
        agent: Agent,
        sandbox: Sandbox,
        host: Mapping[str, str] = os.environ,
        files: Mapping[int, str] | None = None,
    ) -> None:
        """`host` holds the secrets. `files` are those that the command names, if already known."""
        _check(agent, host)
        self.agent = agent
        self.secret_values = {name: host[name] for name in agent.pass_env}
        self.secrets = Secrets(self.secret_values.values())
        places = [os.path.abspath(os.path.expanduser(place)) for place in agent.mounts]
        self._mounts = [Mount(place, place) for place in map(_mountable, places)]
        self._sandbox = sandbox
        self._program: Once[Program] = Once()
        if files is None:
            named = enumerate(agent.argv)
            files = {at: os.path.abspath(word) for at, word in named if at and os.path.isfile(word)}
        self._files = {number: place for number, place in files.items() if number}
        self._program_name = files.get(0, agent.argv[0])
        sandbox.hide(answer for place in places for answer in answers_within(Path(place)))

    def packed(self, transaction: Transaction) -> PackedAgent:
        """Installed programs, the system's files and mounts stay behind: each node has its own."""
        own = dict(self._files)
        with contextlib.suppress(Refusal):
            own |= {0: self._find().path} if self._find().loose else {}

        def carried(place: str) -> tuple[str, FileEntry | None]:
            if system.is_visible(place) or self._is_mounted(place):
                return place, None
            mode = trees.file_mode(os.stat(place).st_mode)
            content = transaction.put_stream(trees.read_pieces(os.path.realpath(place)))
            return os.path.basename(place), FileEntry(mode, content)

        agent = replace(self.agent, mounts=[mount.source for mount in self._mounts])
        return PackedAgent(agent, self.secret_values, {at: carried(p) for at, p in own.items()})

    @classmethod
    def unpacked(cls, packed: PackedAgent, sandbox: Sandbox, objects: Objects) -> AdmittedAgent:
        places = {number: name for number, (name, _) in packed.files.items()}
        for number, (name, file) in packed.files.items():
            if file:
                places[number] = str(sandbox.lasting_folder() / name)
                trees.write_file(places[number], objects.stream(file.blob), file.mode)
        return cls(packed.agent, sandbox, packed.secret_values, places)

    def facts(self) -> Document:
        """Return what the agent was given, for a receipt."""
        agent, confined = self.agent, not self._sandbox.confinement.trusted_local
        network = "allowlist" if agent.allow_hosts else "none"
        given = {
            "allowed_hosts": sorted(set(agent.allow_hosts)),
            "mounts": sorted(os.path.basename(mount.source) for mount in self._mounts),
            "secrets": sorted(self.secret_values),
            "settings": {name: self.secrets.scrub_text(value) for name, value in agent.env.items()},
        }
        return {
            "filesystem": "isolated" if confined else "observed",
            "network": network if confined and not agent.network else "unrestricted",
            **{name: value for name, value in given.items() if value},
        }

    def identity(self) -> Document:
        """Return what must stay the same for two runs to count as runs of one agent."""
        own = [*self._files.values(), *(mount.source for mount in self._mounts)]
        # A missing program is for each episode to report.
        with contextlib.suppress(Refusal):
            own.append(self._find().path)
        return {
            "command": [
                os.path.basename(word) if number in self._files else self.secrets.scrub_text(word)
                for number, word in enumerate(self.agent.argv)
            ],
            "files": [[os.path.basename(p), _digest(p)] for p in own if os.path.isfile(p)],
            "sandbox": self.facts(),
        }

    def invocation(self, objective: str, subject: Container[str], imports: bool) -> Invocation:
        """`imports` says that the task sets PYTHONPATH, which is not meant for the agent itself."""
        words = list(self.agent.argv)
        argv = [word.replace("{objective}", objective) for word in words]
        if argv != words:
            _require_room(argv, objective)
        recorded = [
            os.path.basename(word) if re.fullmatch(r"/\S*[^/\s]", word) else word for word in words
        ]
        mounts = list(self._mounts)

        def show(number: int, place: str) -> str:
            recorded[number] = os.path.basename(place)
            if self._is_mounted(place):
                return place  # There it finds its neighbours.
            mounts.append(Mount(place, f"/agent/{number}/{recorded[number]}"))
            return mounts[-1].target

        for number, place in self._files.items():
            if os.path.normpath(words[number]) not in subject and not system.is_visible(place):
                argv[number] = show(number, place)
        if "/" not in words[0] or os.path.normpath(words[0]) not in subject:
            program = self._find()
            mounts += program.mounts
            path = show(0, program.path) if program.loose else program.path
            recorded[0] = os.path.basename(words[0])
            argv[:1] = [*(_isolated(program) if imports else program.interpreter), path]
        return Invocation(argv, [self.secrets.scrub_text(word) for word in recorded], mounts)

    def _is_mounted(self, place: str) -> bool:
        return any(Path(place).is_relative_to(mount.source) for mount in self._mounts)

    def _find(self) -> Program:
        return self._program.get(None, lambda: find_program(self._program_name))


def _require_room(argv: Sequence[str], objective: str) -> None:
    """Linux bounds each argument, and all together. The variables need some of the latter."""
    sizes = [len(word.encode()) + 1 for word in argv]
    each, together = 32 * os.sysconf("SC_PAGESIZE"), os.sysconf("SC_ARG_MAX") // 2
    if max(sizes) > each or sum(sizes) > together:
        raise TaskFault(
            "LAUNCH_FAILED",
            f"the objective has {len(objective.encode())} bytes, which is too long for the agent's "
            f"command line: an argument may have {each - 1}",
            "have the agent read it from the JSON file that $TRVS_TASK names, or shorten it",
        )


def _isolated(program: Program) -> Sequence[str]:
    """Keep an installed Python agent from importing the subject in place of its own libraries."""
    interpreter = program.interpreter or shebang(program.path)
    if not program.loose and len(interpreter) == 1 and "/bin/python" in interpreter[0]:
        return [interpreter[0], "-E"]
    return program.interpreter


def _check(agent: Agent, host: Mapping[str, str]) -> None:
    words = [*agent.argv, *agent.env, *agent.env.values()]
    if isinstance(agent.argv, str) or not (agent.argv and agent.argv[0]):
        raise UsageFault(
            "AGENT_MISSING", "no agent command", "end the line with --agent PROGRAM ARGS…"
        )
    if any(re.search("[\0\ud800-\udfff]", word) for word in words):
        raise UsageFault(
            "AGENT_INVALID", "the agent's command or settings are not UTF-8 text", "retype them"
        )
    for name in (*agent.pass_env, *agent.env):
        if not name or "=" in name:
            raise UsageFault(
                "AGENT_INVALID",
                f"{name.partition('=')[0]!r} must be a variable's name alone",
                "write --pass-env NAME, or --env NAME=VALUE",
            )
    if tokens := [name for name in agent.pass_env if name.startswith("RAY_AUTH_")]:
        cause = f"{tokens[0]} would let an agent run code on any node of a cluster"
        raise UsageFault("AGENT_INVALID", cause, "drop that --pass-env")
    if unset := [name for name in agent.pass_env if name not in host]:
        raise UsageFault(
            "SECRET_UNSET", f"{', '.join(unset)} is not set here", "export it, or drop --pass-env"
        )
    if agent.allow_hosts:
        from traaviis.sandbox.proxy import allowed_addresses

        allowed_addresses(agent.allow_hosts)


def _mountable(place: str) -> str:
    if not os.path.exists(place):
        raise UsageFault("MOUNT_INVALID", f"--mount {place} does not exist", "check the path")
    if place in ("/", "/tmp", "/home", "/run", "/var", *_RESERVED):
        raise UsageFault(
            "MOUNT_INVALID",
            f"--mount {place} would cover a folder of the sandbox's own",
            "mount only the folder that the agent needs",
        )
    return place


def _digest(path: str) -> str:
    return ids.file_id(path).removeprefix("sha256:")
