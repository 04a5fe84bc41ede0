"""`serve`: let outside clients drive an environment's episodes."""

import contextlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import click

from traaviis.adapters.serving import serving
from traaviis.objects.refusal import extra_missing
from traaviis.plumbing.open_environment import open_environment
from traaviis.sandbox.launch import Confinement
from traaviis.terminal.console import say
from traaviis.terminal.options import confinement_options, jobs_option
from traaviis.terminal.run_options import name_option, split_option
from traaviis.terminal.stores import store_for


@click.command("serve")
@click.argument("environment", metavar="ENV")
@click.option("--ors", is_flag=True, help="Speak the Open Reward Standard, over HTTP.")
@click.option(
    "--mcp", is_flag=True, help="Speak MCP: on stdio, or with --port or --http over HTTP."
)
@click.option("--jsonl", is_flag=True, help="Speak JSON lines, on stdio.")
@click.option("--http", is_flag=True, help="With --mcp: serve HTTP, at /mcp.")
@split_option
@click.option("--task", help="With --jsonl: start this task at once.")
@click.option("--host", default="127.0.0.1", show_default=True, help="Others need TRVS_API_KEY.")
@click.option("--port", type=click.IntRange(0, 65535), help="0 picks a free one.  [default: 8080]")
@click.option("--public-name", "names", multiple=True, help="Another host name that clients use.")
@name_option
@click.option("--max-sessions", type=click.IntRange(1, 4096), default=256, show_default=True)
@click.option("--idle-timeout", type=click.FloatRange(0.1), default=900, show_default=True)
@jobs_option
@confinement_options
def command(
    environment: str,
    ors: bool,
    mcp: bool,
    jsonl: bool,
    http: bool,
    split: str,
    task: str | None,
    host: str,
    port: int | None,
    names: tuple[str, ...],
    name: str | None,
    max_sessions: int,
    idle_timeout: float,
    jobs: int | None,
    confinement: Confinement,
) -> None:
    """Serve an environment to trainers and hosted agents. Their episodes show up in `trvs log`.

    \b
    Examples:
      trvs serve lab --ors --split test --port 8080
      trvs serve lab --mcp
    """
    if ors + mcp + jsonl != 1:
        raise click.UsageError("give one of --ors, --mcp and --jsonl")
    on_http = ors or (mcp and (http or port is not None))
    try:
        from traaviis.adapters import jsonl as lines

        if on_http:
            from traaviis.adapters import ors as standard
            from traaviis.adapters import web
        if mcp:
            from traaviis.adapters import mcp as protocol
    except ImportError as cause:
        raise extra_missing("mcp" if mcp else "serve", "`trvs serve`") from cause

    with contextlib.ExitStack() as stack:
        store = stack.enter_context(store_for(environment))
        opened = open_environment(store, environment)
        opened.tasks(split)
        if on_http:
            key = os.environ.get("TRVS_API_KEY")
            address = web.Address(host, 8080 if port is None else port, key, names)
            listener = stack.enter_context(address.listen())
        # Each session may wait on one call, and closing one needs a thread too.
        pool = ThreadPoolExecutor(2 * max_sessions)
        stack.callback(pool.shutdown, wait=False, cancel_futures=True)
        server = stack.enter_context(
            serving(
                store,
                opened,
                split=split,
                name=name,
                max_sessions=max_sessions,
                idle_seconds=float("inf") if jsonl else idle_timeout,
                jobs=jobs,
                confinement=confinement,
            )
        )
        where = "stdio"
        if on_http:
            shown = f"[{host}]" if ":" in host else host
            where = f"http://{shown}:{listener.getsockname()[1]}{'/mcp' if mcp else ''}"
        say(f"serving {opened.name} on {where}, keeping episodes in {server.run.name}", err=True)
        with contextlib.suppress(KeyboardInterrupt):
            if on_http:
                app = (protocol if mcp else standard).application(server, pool)
                web.run(app, address, listener, server.close_all)
            elif mcp:
                protocol.serve_stdio(server, pool)
            else:
                lines.serve_lines(server, sys.stdin.buffer, sys.stdout.buffer, task)
