"""Git for agent evaluation. The names here are the verbs of `trvs`; each loads on first use."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "Agent": "agents.agent",
    "Confinement": "sandbox.launch",
    "Disagreement": "objects.refusal",
    "Harness": "runs.harness",
    "Limits": "sandbox.launch",
    "RayPool": "adapters.ray.pool",
    "Refusal": "objects.refusal",
    "Store": "objects.store",
    "archive": "porcelain.archive",
    "archive_bundle": "porcelain.archive_bundle",
    "batch": "porcelain.batch",
    "cat_object": "plumbing.cat_object",
    "check": "porcelain.check",
    "checkout_snapshot": "plumbing.checkout_snapshot",
    "compare": "porcelain.compare",
    "diff_worlds": "porcelain.worlds.diff",
    "doctor": "porcelain.doctor",
    "eval_one": "porcelain.eval_one",
    "evaluate": "porcelain.evaluate",
    "fsck": "plumbing.fsck",
    "gc": "plumbing.gc",
    "grade": "porcelain.grade",
    "hash_object": "plumbing.hash_object",
    "import_git": "adapters.git_import",
    "import_harbor": "adapters.harbor_import",
    "import_swebench": "adapters.swebench.importing",
    "init": "porcelain.init",
    "inspect_world": "porcelain.worlds.inspect",
    "log": "porcelain.log",
    "open_environment": "plumbing.open_environment",
    "pack": "porcelain.pack",
    "pack_objects": "plumbing.pack_objects",
    "pull": "plumbing.pull",
    "push": "plumbing.push",
    "replay_world": "porcelain.worlds.replay",
    "rescore": "porcelain.rescore",
    "rev_parse": "plumbing.rev_parse",
    "run_agent": "plumbing.run_agent",
    "run_world": "porcelain.worlds.run",
    "score": "plumbing.score",
    "serving": "adapters.serving",
    "show": "porcelain.show",
    "show_ref": "plumbing.show_ref",
    "unpack_objects": "plumbing.unpack_objects",
    "update_ref": "plumbing.update_ref",
    "verify_bundle": "plumbing.verify_bundle",
    "verify_closure": "plumbing.verify_closure",
    "verify_episodes": "porcelain.verify_episode",
    "verify_eval": "porcelain.verify_eval",
    "verify_world": "porcelain.worlds.verify",
    "with_preset": "agents.presets",
    "world_id": "porcelain.worlds.identify",
    "checkout_environment": "plumbing.checkout_environment",
    "plan_evaluation": "plumbing.plan_evaluation",
    "replay_episodes": "plumbing.replay_episode",
    "write_batch": "plumbing.write_batch",
    "write_environment": "plumbing.write_environment",
    "write_evaluation": "plumbing.write_evaluation",
    "write_report": "porcelain.report",
    "write_snapshot": "plumbing.write_snapshot",
}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'traaviis' has no attribute {name!r}")
    return getattr(import_module(f"traaviis.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
