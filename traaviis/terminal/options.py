"""The options that every command which runs something has in common."""

import functools
import platform
import shlex
from collections.abc import Callable
from typing import Any

import click

from traaviis.agents.agent import Agent
from traaviis.agents.presets import PRESETS, with_preset
from traaviis.objects.refusal import MachineFault, UsageFault
from traaviis.sandbox.launch import Confinement, Limits
from traaviis.sandbox.reaper import adopt_orphans
from traaviis.sandbox.sizes import parse_size

type Callback = Callable[..., Any]

_REST = "agent_argv"

jobs_option = click.option(
    "-j", "--jobs", type=click.IntRange(1, 65536), help="Episodes at a time.  [default: the cores]"
)


class AgentCommand(click.Command):
    """A command whose `--agent` takes the rest of the line, exactly as typed."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        for at, word in enumerate(args):
            if word == "--agent" or word.startswith("--agent="):
                rest = [*word.split("=", 1)[1:], *args[at + 1 :]]
                ctx.meta[_REST] = rest[1:] if rest[:1] == ["--"] else rest
                return super().parse_args(ctx, args[:at])
        return super().parse_args(ctx, args)


def _with_options(function: Callback, *options: Callable[[Callback], Callback]) -> Callback:
    for option in reversed(options):
        function = option(function)
    return function


def require_linux() -> None:
    if platform.system() != "Linux":
        cause = f"episodes run only on Linux, and this is {platform.system()}"
        raise MachineFault("SANDBOX_UNAVAILABLE", cause, "`trvs doctor` says how to get there")


def confinement_options(function: Callback) -> Callback:
    """Add the sandbox's options, and pass them on as `confinement`."""

    @functools.wraps(function)
    def wrapper(
        trusted_local: bool, rebuild: bool, memory: str, processes: int, disk: str, **rest: Any
    ) -> Any:
        limits = Limits(parse_size(memory, "--memory"), processes, parse_size(disk, "--disk"))
        if min(limits.memory, limits.disk) < 1 << 20:
            raise UsageFault(
                "SIZE_INVALID", "a limit is under 1M", "give it a unit, as in 512M or 4G"
            )
        require_linux()
        adopt_orphans()
        return function(confinement=Confinement(limits, trusted_local, rebuild), **rest)

    usual = Limits()
    return _with_options(
        wrapper,
        _limit("--memory", "SIZE", f"{usual.memory >> 30}G", "Memory for each sandbox."),
        _limit("--processes", "N", usual.processes, "Processes and threads for each sandbox."),
        _limit("--disk", "SIZE", f"{usual.disk >> 30}G", "Disk for each sandbox."),
        click.option("--trusted-local", is_flag=True, help="Use no sandbox. Receipts say so."),
        click.option("--rebuild", is_flag=True, help="Use no toolchain that came from elsewhere."),
    )


def _limit(
    name: str, metavar: str, default: str | int, text: str
) -> Callable[[Callback], Callback]:
    kind = click.IntRange(8, 1 << 22) if isinstance(default, int) else str
    return click.option(
        name, metavar=metavar, type=kind, default=default, show_default=True, help=text
    )


def access_options(function: Callback) -> Callback:
    """Add what an agent may reach, and pass it on as `access`: an agent with no command yet."""

    @functools.wraps(function)
    def wrapper(
        pass_env: list[str],
        settings: list[str],
        mounts: list[str],
        allow_hosts: list[str],
        network: bool,
        **rest: Any,
    ) -> Any:
        if bare := [setting for setting in settings if "=" not in setting]:
            raise UsageFault(
                "AGENT_INVALID",
                f"--env {bare[0]} has no value",
                "write --env KEY=VALUE; --pass-env KEY passes the host's value as a secret",
            )
        env = dict(setting.split("=", 1) for setting in settings)
        return function(access=Agent((), pass_env, env, mounts, allow_hosts, network), **rest)

    def many(flag: str, name: str, metavar: str, text: str) -> Callable[[Callback], Callback]:
        return click.option(flag, name, multiple=True, metavar=metavar, help=text)

    return _with_options(
        wrapper,
        many("--pass-env", "pass_env", "NAME", "Pass a host variable, as a secret."),
        many("--env", "settings", "KEY=VALUE", "Set a plain variable."),
        many("--mount", "mounts", "PATH", "Show a host path, read-only, at the same place."),
        many("--allow-host", "allow_hosts", "HOST[:PORT]", "Let the agent reach one host."),
        click.option("--network", is_flag=True, help="Give the agent the host's whole network."),
    )


def agent_options(function: Callback) -> Callback:
    """Add the ways to name an agent, and pass the result on as `agent`. Use with AgentCommand."""

    @functools.wraps(function)
    def wrapper(
        access: Agent, agent_command: str | None, preset: str | None, model: str | None, **rest: Any
    ) -> Any:
        argv = click.get_current_context().meta.get(_REST)
        if agent_command is not None:
            if argv is not None:
                raise click.UsageError("give --agent or --agent-command, not both")
            try:
                argv = shlex.split(agent_command)
            except ValueError as cause:
                raise click.UsageError(f"--agent-command: {cause}") from cause
        agent = access.running(argv or ())
        if model and not preset:
            raise click.UsageError("--model goes with --preset")
        return function(agent=with_preset(preset, agent, model) if preset else agent, **rest)

    return _with_options(
        access_options(wrapper),
        click.option(
            "--agent",
            metavar="ARGV...",
            expose_value=False,
            help="The agent's command. It takes the rest of the line.",
        ),
        click.option("--agent-command", metavar="TEXT", help="The same, split as a shell would."),
        click.option(
            "--preset",
            type=click.Choice(list(PRESETS)),
            help="A known agent, with its keys and hosts. --agent then adds arguments.",
        ),
        click.option("--model", help="The model for a preset."),
    )


def locking_options(function: Callback) -> Callback:
    """Add the options of packing, and pass on `relock` and `confinement`."""
    return _with_options(
        function,
        click.option(
            "--relock",
            is_flag=True,
            help="Renew env.lock: today's Python, and the newest releases.",
        ),
        click.option(
            "--trusted-local",
            "confinement",
            is_flag=True,
            callback=lambda _, __, is_trusted: Confinement(trusted_local=is_trusted),
            help="Need no sandbox. Only wheels can be locked.",
        ),
    )


def rescoring_options(function: Callback) -> Callback:
    return _with_options(
        function,
        click.argument("source", metavar="NAME|EPISODE"),
        click.option("--reward", metavar="FILE", help="Another reward, as TOML or JSON."),
        click.option(
            "--env", "environment", metavar="ENV", help="An environment with corrected tasks."
        ),
    )
