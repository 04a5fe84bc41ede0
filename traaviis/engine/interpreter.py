"""The reference world step: a plan interpreted with Python's integers."""

from collections.abc import Collection

from traaviis.engine.plan import Lanes, Plan


class Interpreter:
    """The bits, rotors and poses of one run."""

    def __init__(self, plan: Plan, faults: Collection[str]) -> None:
        self._plan = plan
        self.rotors = [spinner.rotor for spinner in plan.spinners]
        self.poses = [orb.pose for orb in plan.orbs]
        self.faults = [int(orb.name in faults) for orb in plan.orbs]
        self.cur = self.next = [0] * len(plan.feeds)
        # Clocks run one ahead, so their wires are loaded before the first epoch.
        self.step(0, {}, [])

    def step(self, epoch: int, set_rotors: dict[int, Lanes], reset_faults: list[int]) -> None:
        plan = self._plan
        for index, rotor in set_rotors.items():
            self.rotors[index] = rotor
        for index in reset_faults:
            self.faults[index] = 0
        ahead = epoch + 1
        fires = [int((ahead % p.period if p.period else ahead) == p.phase) for p in plan.pulsers]
        signals = [0, *fires, *self.next]
        self.cur, self.next = self.next, [signals[feed] for feed in plan.feeds]
        for spinner, rotor in zip(plan.spinners, self.rotors, strict=True):
            if signals[spinner.feed]:
                orb = spinner.orb
                self.poses[orb], clamped = _turn(
                    rotor, self.poses[orb], spinner.width, spinner.fraction
                )
                self.faults[orb] |= clamped


def _turn(rotor: Lanes, pose: Lanes, width: int, fraction: int) -> tuple[Lanes, int]:
    """Return the fixed-point quaternion product, and 1 if any lane was clamped."""
    sign = 1 << width - 1
    a, b, c, d, e, f, g, h = [(lane ^ sign) - sign for lane in rotor + pose]
    lanes, clamped = [], 0
    for exact in (
        a * e - b * f - c * g - d * h,
        a * f + b * e + c * h - d * g,
        a * g - b * h + c * e + d * f,
        a * h + b * g - c * f + d * e,
    ):
        value = exact >> fraction if exact >= 0 else -(-exact >> fraction)
        if not -sign <= value < sign:
            value, clamped = sign - 1 if value > 0 else -sign, 1
        lanes.append(value % (2 * sign))
    return tuple(lanes), clamped
