"""Opening an environment to outside clients, for any protocol."""

import contextlib
import os
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path

from traaviis.objects.store import Store
from traaviis.plumbing.open_environment import open_environment
from traaviis.plumbing.plan_evaluation import plan_evaluation
from traaviis.runs.environments import Environment
from traaviis.runs.harness import Harness
from traaviis.runs.keeping import OpenEvaluation
from traaviis.runs.serving import EpisodeServer
from traaviis.sandbox.launch import Confinement


@contextlib.contextmanager
def serving(
    store: Store,
    environment: str | Path | Environment,
    *,
    split: str = "all",
    name: str | None = None,
    max_sessions: int = 256,
    idle_seconds: float = 900,
    jobs: int | None = None,
    confinement: Confinement | None = None,
) -> Iterator[EpisodeServer]:
    """Admit an environment, and yield the server that keeps its episodes as `evals/NAME`."""
    opened = open_environment(store, environment)
    with Harness(store, confinement, max_sessions) as harness:
        harness.sandbox.hide(filter(None, [opened.origin]))
        header = plan_evaluation(store, opened, split).header
        header.served, header.runner = True, harness.sandbox.facts()
        with OpenEvaluation.begin(store, header, name) as run:
            scorers = jobs or len(os.sched_getaffinity(0))
            server = EpisodeServer(
                harness,
                opened,
                run,
                max_sessions=max_sessions,
                idle_seconds=idle_seconds,
                scorers=scorers,
            )
            stopping = threading.Event()

            def expire() -> None:
                while not stopping.wait(min(idle_seconds / 4, 5)):
                    try:
                        server.expire()
                    except Exception as failure:
                        warnings.warn(f"idle episodes were not closed: {failure}", stacklevel=1)

            threading.Thread(target=expire, daemon=True).start()
            try:
                yield server
            finally:
                stopping.set()
                server.close_all()
                header.planned = len(run.records)
                run.seal(harness.registry.runtime_context())
