"""Process rewards: what each step earns, from the events in its film and from nothing else."""

from collections import defaultdict
from collections.abc import Iterable
from fractions import Fraction
from typing import TYPE_CHECKING

from traaviis.objects.documents import PROCESS, Reward
from traaviis.objects.refusal import Refusal, UsageFault

if TYPE_CHECKING:
    from traaviis.engine.grid.world import GridWorld


class Rubric:
    """Sums are exact, so that 0.2 three times is 0.6, and a refund leaves nothing over."""

    def __init__(self, reward: Reward, world: GridWorld) -> None:
        profile, self._worth = world.profile, defaultdict[str, Fraction](Fraction)
        milestones = profile.milestones(world)
        for rule in reward.transitions:
            if rule.event not in profile.events:
                hint = f"its events are {', '.join(profile.events)}"
                raise _invalid(f"{profile.name} has no event {rule.event[:60]!r}", hint)
            if rule.event not in milestones and (rule.reward > 0 or rule.share):
                cause = f"an agent could repeat `{rule.event}` to farm its reward"
                raise _invalid(cause, f"pay only for {', '.join(milestones)}")
            times = milestones.get(rule.event) or 1
            self._worth[rule.event] += (
                Fraction(repr(rule.reward)) + Fraction(repr(rule.share)) / times
            )

    def worth(self, events: Iterable[str]) -> Fraction | int:
        return sum(self._worth[event] for event in events if event in self._worth)


def require_payable(reward: Reward, world: GridWorld | None) -> None:
    """Refuse a process reward that names no event of its world, or that a loop could farm."""
    if world is not None:
        Rubric(reward, world)
    elif reward.aggregation == "process" or PROCESS in reward.signals:
        raise _invalid("only a world with a map has events", "remove the process reward")


def _invalid(cause: str, hint: str) -> Refusal:
    return UsageFault("REWARD_INVALID", cause, hint)
