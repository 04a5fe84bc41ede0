"""The parts of a task's document that every substrate has: its words, its reward, its policy."""

from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import to_builtins

from traaviis.formats.env_toml import AnyTask, RewardSource, read_reward, read_toml
from traaviis.objects.canonical import Document, parse
from traaviis.objects.documents import PROCESS, WORLD, Signal, TaskSpec, WorldSpec
from traaviis.objects.refusal import Disagreement, Unsupported
from traaviis.objects.store import Transaction

if TYPE_CHECKING:
    from traaviis.engine.grid.world import GridWorld
    from traaviis.engine.world import World

_CONTRACTS = {"finding_completeness": "finding"}

# A grader's task may itself ask for a `result.json`.
_OUT_OF_THE_WAY = {"result_path": ".trvs-result.json", "patch_path": ".trvs-candidate.patch"}
# They earn nothing, and always run: if one disagrees, the episode has no score.
_WORLD_CHECKS = dict.fromkeys(("reference", "native", "oracle"), 0.0)


def task_basics(
    task: AnyTask, profile: str, transaction: Transaction, writable: list[str] | None = None
) -> Document:
    policy = {
        "policy_version": "traaviis.agent-run-policy.v2",
        "command_mode": "argv",
        "shell": False,
        "timeout_seconds": whole_if_possible(task.timeout),
        "environment": task.environment or None,
        "writable_paths": writable,
        **(_OUT_OF_THE_WAY if getattr(task, "grader", None) else {}),
    }
    return {
        "task_spec_version": "traaviis.task.v1",
        "substrate_profile": profile,
        "instructions": {"objective": task.objective},
        "agent_run_policy": stated(policy),
        **reward_binding(task.reward, profile, transaction),
    }


def reward_binding(reward: RewardSource, profile: str, transaction: Transaction) -> Document:
    """Store a reward, and return the keys that bind a task to it."""
    required = set(reward.signals if reward.required is None else reward.required)
    weights, signals = reward.signals, {}
    if profile == WORLD:
        weights, required = _WORLD_CHECKS | weights, required | {"reference"}
    if reward.transitions:
        weights, required = weights | {PROCESS: 1.0}, required | {PROCESS}
    for name, given in weights.items():
        signal = given if isinstance(given, Signal) else Signal(given)
        contract = f"{profile.partition('.')[0]}.{_CONTRACTS.get(name, name)}.v1"
        signals[name] = {"verifier": signal.verifier or contract, "weight": signal.weight}
    document = {
        "reward_spec_version": "traaviis.reward.v1",
        "substrate_profile": profile,
        "signals": signals,
        "caps": to_builtins(reward.caps) or None,
        "aggregation": "process" if reward.transitions else "terminal",
        "transitions": to_builtins(reward.transitions) or None,
    }
    return {
        "reward_id": transaction.put_document("rew", stated(document)),
        "verifier_plan": {
            "required": sorted(required),
            "not_applicable": sorted(set(reward.not_applicable)),
        },
    }


def read_reward_file(file: Path, profile: str, transaction: Transaction) -> Document:
    """Store the reward in a TOML or JSON file, and return the keys that bind a task to it."""
    is_toml = file.suffix == ".toml"
    table = read_toml(file) if is_toml else parse(file.read_bytes(), file, "ENV_MALFORMED")
    table.pop("reward_id", None)
    return reward_binding(read_reward(table.get("reward", table), file), profile, transaction)


def world_of(spec: TaskSpec, where: object) -> tuple[World | GridWorld, WorldSpec]:
    """Return a task's world, which must be the one that its subject names."""
    from traaviis.engine.profiles import lower_any

    if spec.world is None:
        raise Unsupported(
            "SUBSTRATE_NOT_EVALUABLE", f"{where} has no goal", "pack it from an env.toml"
        )
    world = lower_any(spec.world.source)
    if spec.subject != {"semantic_artifact_id": world.id}:
        raise Disagreement("REOPEN_SUBJECT_ID", f"{where} holds another world", "pack it again")
    return world, spec.world


def whole_if_possible(value: float | None) -> float | None:
    return int(value) if value is not None and value.is_integer() else value


def stated(document: Document) -> Document:
    """Defaults are never written in."""
    return {key: value for key, value in document.items() if value is not None}
