"""Courier: a factory floor with parcels, a battery, and doors that signals open."""

from collections.abc import Iterable, Iterator

from traaviis.engine.courier import rules
from traaviis.engine.courier.fold import Shift
from traaviis.engine.courier.generator import draw
from traaviis.engine.grid.world import Profile
from traaviis.objects.canonical import Document


def _oracle(world: Document, actions: Iterable[str]) -> Iterator[str]:
    from traaviis.engine.courier.oracle import films

    return films(world, actions)


PROFILE = Profile(
    name=rules.NAME,
    rules=rules.TOLD,
    tiles="#.~",
    roles=rules.ROLES,
    links=rules.LINKS,
    legend=rules.LEGEND,
    events=tuple(rules.EVENTS),
    check=rules.check,
    milestones=rules.milestones,
    start=Shift,
    oracle=_oracle,
    draw=draw,
)
