"""Joining a Ray cluster, or starting one on loopback."""

import contextlib
import logging
import os
import secrets
import sys

from traaviis.objects.refusal import MachineFault, extra_missing

# As in the marker of the `ray` extra.
_NEWEST_PYTHON = (3, 14)

# Ray reads these as it is imported.
_ALWAYS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
# Despite its name, this is what keeps a cluster on loopback on Linux too.
_ON_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "token"}


def connected(address: str) -> contextlib.ExitStack:
    """Return what disconnects again. A connection that the program already has is used as it is."""
    local = {**_ON_LOOPBACK, "RAY_AUTH_TOKEN": secrets.token_hex(32)} if address == "local" else {}
    for name, value in (_ALWAYS | local).items():
        os.environ.setdefault(name, value)
    try:
        import ray
    except ImportError as cause:
        if sys.version_info[:2] > _NEWEST_PYTHON:
            python = "Python {}.{}".format(*_NEWEST_PYTHON)
            raise MachineFault(
                "EXTRA_MISSING",
                f"--ray needs {python}: Ray has no build for a later one",
                f"in the traaviis checkout, with {python}, run: pip install '.[ray]'",
            ) from cause
        raise extra_missing("ray", "--ray") from cause
    stack = contextlib.ExitStack()
    if ray.is_initialized():
        return stack
    try:
        ray.init(
            address,
            log_to_driver=False,
            logging_level=logging.ERROR,
            include_dashboard=False if local else None,
        )
    except Exception as cause:
        raise MachineFault(
            "CLUSTER_UNREACHABLE",
            f"cannot join the Ray cluster {address!r}: {' '.join(str(cause).split())[:400]}",
            "check the address and RAY_AUTH_TOKEN; Ray and Python must match the cluster's",
        ) from cause
    # Ray announces a lost node on standard output, where our JSON goes, and has no public switch.
    ray._private.worker._worker_logs_enabled = False
    stack.callback(ray.shutdown)
    return stack
