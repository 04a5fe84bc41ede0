"""The options that say where a command's work runs."""

import functools
from typing import Any

import click

from traaviis.terminal.options import Callback, jobs_option


def pool_option(function: Callback) -> Callback:
    """Add `-j` and `--ray`, and pass on `jobs` and `pool`."""

    @functools.wraps(function)
    def wrapper(address: str | None, jobs: int | None, **rest: Any) -> Any:
        if address is None:
            return function(pool=None, jobs=jobs, **rest)
        from traaviis.adapters.ray.pool import RayPool

        with RayPool(address, jobs) as pool:
            return function(pool=pool, jobs=None, **rest)

    text = "Run on a Ray cluster: its address, `auto`, or `local` to start one here."
    return jobs_option(click.option("--ray", "address", metavar="ADDRESS", help=text)(wrapper))
