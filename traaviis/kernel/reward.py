"""The reward engine: from verifier states to a score."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

from traaviis.objects.documents import PROCESS, Reward, Status


class Score(NamedTuple):
    reward: float | None
    status: Status

    @property
    def validity(self) -> str:
        return "valid" if self.status == "ok" else "invalid"


def score(
    reward: Reward,
    states: Mapping[str, str],
    required: Collection[str],
    *,
    trespassed: bool,
    values: Mapping[str, float] | None = None,
) -> Score:
    if trespassed:
        return Score(0.0, "invalid")
    if "error" in states.values():
        return Score(None, "error")
    if any(states[name] == "not_applicable" for name in required):
        return Score(None, "invalid")
    shares = {name: 1.0 for name in states if states[name] == "pass"} | dict(values or {})
    passed = (each.weight * shares[name] for name, each in reward.signals.items() if name in shares)
    caps = (cap.reward_max for cap in reward.caps if states.get(cap.when.signal) == cap.when.state)
    return Score(float(min([math.fsum(passed), *caps])), "ok")


def bounds(reward: Reward) -> tuple[float, float]:
    """Return the least and the most that an episode can score.

    Penalties, events that recur and a grader's own numbers may carry a score beyond these.
    """
    weights = [signal.weight for name, signal in reward.signals.items() if name != PROCESS]
    weights += [max(0.0, rule.reward + rule.share) for rule in reward.transitions]
    least = math.fsum(weight for weight in weights if weight < 0)
    most = math.fsum(weight for weight in weights if weight > 0)
    return min([least, *(cap.reward_max for cap in reward.caps)]), most
