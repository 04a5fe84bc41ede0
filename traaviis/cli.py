"""The `trvs` command: a lazy table of verbs, and the one place where a refusal becomes text."""

import atexit
import errno
import gc
import os
import signal
import sys
import warnings
from importlib import import_module
from typing import NoReturn

import click

from traaviis import __version__
from traaviis.objects.refusal import MachineFault, Refusal, UsageFault
from traaviis.terminal.console import say

# Each command's module and summary. The summary is here so that `--help` imports nothing.
_SECTIONS = {
    "Daily commands": {
        "init": ("porcelain.init", "Start an environment from a template"),
        "import": ("porcelain.importing", "Make tasks from git history, SWE-bench or Harbor"),
        "pack": ("porcelain.pack", "Freeze an env.toml folder into the store"),
        "check": ("porcelain.check", "Find bad tasks before an agent is paid for"),
        "eval": ("porcelain.evaluate", "Run an agent on an environment's tasks and score it"),
        "eval-one": ("porcelain.eval_one", "Run an agent on one task"),
        "batch": ("porcelain.batch", "Run several agents on the same tasks and rank them"),
        "compare": ("porcelain.compare", "Compare two evaluations, or two episodes"),
        "rescore": ("porcelain.rescore", "Score kept work under another reward or other tests"),
        "grade": ("porcelain.grade", "Score ready-made diffs, with no agent"),
        "log": ("porcelain.log", "List evaluations and batches"),
        "show": ("porcelain.show", "Explain an episode, a task, an environment or a run"),
        "report": ("porcelain.report", "Write a run as one HTML, CSV or Markdown file"),
        "verify-episode": ("porcelain.verify_episode", "Replay episodes with no agent"),
        "serve": ("porcelain.serve", "Let outside clients drive episodes: ORS, MCP, JSON lines"),
        "doctor": ("porcelain.doctor", "Check this machine, and say how to get a sandbox"),
    },
    "Sharing": {
        "archive": ("porcelain.archive", "Put an evaluation or a batch into one file"),
        "verify-eval": ("porcelain.verify_eval", "Replay a whole evaluation and derive its totals"),
        "archive-bundle": ("porcelain.archive_bundle", "Put an environment into one file"),
        "verify-bundle": ("plumbing.verify_bundle", "Check a package or its archive"),
        "push": ("plumbing.push", "Publish environments and results to a folder or S3"),
        "pull": ("plumbing.pull", "Fetch them from a folder, S3 or static HTTP"),
    },
    "Worlds": {
        "id": ("porcelain.worlds.identify", "Print a WRL world's id"),
        "inspect": ("porcelain.worlds.inspect", "Show a world's actors and edges"),
        "run": ("porcelain.worlds.run", "Fold a world and show its film strip"),
        "verify": ("porcelain.worlds.verify", "Fold a world three ways and compare the films"),
        "replay": ("porcelain.worlds.replay", "Fold a world again and check its id and film"),
        "diff": ("porcelain.worlds.diff", "Find the first epoch at which two worlds differ"),
    },
    "Plumbing": {
        "hash-object": ("plumbing.hash_object", "Print a file's id, and optionally store it"),
        "cat-object": ("plumbing.cat_object", "Print an object"),
        "rev-parse": ("plumbing.rev_parse", "Turn names and prefixes into ids"),
        "show-ref": ("plumbing.show_ref", "List refs"),
        "update-ref": ("plumbing.update_ref", "Move or delete a ref"),
        "write-snapshot": ("plumbing.write_snapshot", "Freeze a tree and print its id"),
        "checkout-snapshot": ("plumbing.checkout_snapshot", "Write a snapshot out"),
        "verify-closure": ("plumbing.verify_closure", "Check that all an object reaches is whole"),
        "pack-objects": ("plumbing.pack_objects", "Write a closure as one file"),
        "unpack-objects": ("plumbing.unpack_objects", "Read a pack file into the store"),
        "fsck": ("plumbing.fsck", "Check the store, and name each fault"),
        "gc": ("plumbing.gc", "Drop what no ref reaches, and trim the caches"),
        "open-environment": ("plumbing.open_environment", "Check a package and take it in"),
        "open-task": ("plumbing.open_task", "Find a task, and print its id"),
        "write-environment": ("plumbing.write_environment", "Store and name an env.toml's tasks"),
        "checkout-environment": ("plumbing.checkout_environment", "Write a package out"),
        "build-toolchain": ("plumbing.build_toolchain", "Build the layers that tasks run on"),
        "check-task": ("plumbing.check_task", "Try one task as it is and with its solution"),
        "plan-evaluation": ("plumbing.plan_evaluation", "List the attempts that a split needs"),
        "write-attempt": ("plumbing.write_attempt", "Turn a diff into an attempt"),
        "read-attempts": ("plumbing.read_attempts", "Print kept attempts, to be scored again"),
        "run-agent": ("plumbing.run_agent", "Run an agent and print its attempt"),
        "score": ("plumbing.score", "Verify an attempt and print the episode id"),
        "write-evaluation": ("plumbing.write_evaluation", "Keep episodes as an evaluation"),
        "write-batch": ("plumbing.write_batch", "Keep candidates' evaluations as a batch"),
        "replay-episode": ("plumbing.replay_episode", "Run an episode's verifiers again"),
        "audit-run": ("plumbing.audit_run", "Derive a run's totals again from its receipts"),
        "diff-results": ("plumbing.diff_results", "Print how two evaluations or episodes differ"),
        "list-runs": ("plumbing.list_runs", "Print the evaluations and batches as JSON lines"),
        "describe": ("plumbing.describe", "Print all that is known of a name, as JSON"),
        "probe-machine": ("plumbing.probe_machine", "Print what this machine can do, as JSON"),
    },
}
_COMMANDS = {name: row for section in _SECTIONS.values() for name, row in section.items()}

# What a shell reports for SIGPIPE. Click's own answer, 1, would read as a verdict.
_PIPE_CLOSED = 128 + signal.SIGPIPE

_OS_HINTS = {
    errno.ENOSPC: ("DISK_FULL", "free some disk and try again; nothing that was kept is lost"),
    errno.EDQUOT: ("DISK_FULL", "free some disk and try again; nothing that was kept is lost"),
    errno.ENOENT: ("FILE_MISSING", "check the path"),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = import_module(f"traaviis.{_COMMANDS[cmd_name][0]}").command
        if ctx.resilient_parsing:
            import_module("traaviis.terminal.completion").offer_names(command)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name, summary) for name, (_, summary) in section.items()])

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _COMMANDS and not ctx.resilient_parsing:
            from difflib import get_close_matches

            near = "".join(f" Did you mean {n}?" for n in get_close_matches(args[0], _COMMANDS, 1))
            ctx.fail(f"No such command {args[0]!r}.{near}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        try:
            verdict = super().invoke(ctx)
            if sys.stdout:
                sys.stdout.flush()
            return verdict
        except KeyboardInterrupt as stop:
            # Caught here, since click would drop the message that says how to go on.
            say(f"\n{stop.args[0]}" if stop.args else "", err=True)
            ctx.exit(130)
        except BrokenPipeError:
            _leave(_PIPE_CLOSED)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except BrokenPipeError:
            _leave(_PIPE_CLOSED)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="trvs")
def trvs() -> None:
    """Git for agent evaluation: sandboxed episodes, with receipts that verify offline.

    Exit codes: 0 done and agreed, 1 ran and disagreed, 2 no verdict.

    \b
    For completion in bash (or zsh, with zsh_source):
      eval "$(_TRVS_COMPLETE=bash_source trvs)"
    """


def main() -> NoReturn:
    _insist_on_utf_8()
    # Commands make many objects and few cycles, and nothing needs collecting on the way out.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}", err=True)
    try:
        sys.exit(trvs.main(prog_name="trvs", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as bare:
        click.echo(bare.format_message())
        sys.exit(0)
    except click.ClickException as mistake:
        context = getattr(mistake, "ctx", None)
        command = context.command_path if context else "trvs"
        _refuse(UsageFault("USAGE", mistake.format_message(), f"see `{command} --help`"))
    except click.Abort:
        sys.exit(130)
    except Refusal as refusal:
        _refuse(refusal)
    except OSError as failure:
        code, hint = _OS_HINTS.get(
            failure.errno or 0, ("IO_ERROR", "check the path and permissions")
        )
        where = f"{os.fsdecode(failure.filename)}: " if isinstance(failure.filename, str) else ""
        _refuse(MachineFault(code, f"{where}{failure.strerror or failure}", hint))
    except Exception as failure:
        if os.environ.get("TRVS_DEBUG"):
            raise
        # Python's own exit code for this would read as a verdict.
        hint = "this is a bug in trvs; run it again with TRVS_DEBUG=1, and report what that prints"
        _refuse(MachineFault("INTERNAL_ERROR", repr(failure)[:500], hint))


def _insist_on_utf_8() -> None:
    """Python 3.14 spells names, arguments and text as the locale does, which would move ids.

    Only a new start changes all of them. A program that calls `main` itself is not started again.
    """
    is_command = os.path.basename(sys.argv[0]) in ("trvs", "__main__.py")
    if is_command and sys.getfilesystemencoding() != "utf-8":
        argv = [sys.executable, "-X", "utf8", *sys.orig_argv[1:]]
        os.execve(sys.executable, argv, os.environ | {"PYTHONUTF8": "1"})


def _refuse(refusal: Refusal) -> NoReturn:
    say(str(refusal), err=True)
    say(f"next: {refusal.hint}", err=True)
    _leave(refusal.exit_code)


def _leave(code: int) -> NoReturn:
    """Output that cannot be written is dropped, or Python would change the exit code over it."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(code)
