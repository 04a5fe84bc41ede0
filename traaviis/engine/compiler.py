"""A plan compiled to WebAssembly text: a memory layout, and a `step` with the wiring built in."""

from collections.abc import Iterator
from pathlib import Path

from traaviis.engine.plan import Plan, Pulser

_PAGE = 65_536
_SCRATCH_NUMBERS = 10
# Compile time grows faster than a function does.
_STATEMENTS_PER_FUNCTION = 128
# No run gets this far, so any later tick behaves as this one does.
_NEVER = 1 << 62


class Layout:
    """The addresses of a world's state. The clock is the 8 bytes at 0, and a bit takes a byte."""

    def __init__(self, plan: Plan) -> None:
        self.signals = 8
        self.next = self.signals + 1 + len(plan.pulsers)
        self.cur = self.next + len(plan.feeds)
        self.faults = self.cur + len(plan.feeds)
        end = self.faults + len(plan.orbs)
        quaternions = []
        for width in [s.width for s in plan.spinners] + [orb.width for orb in plan.orbs]:
            quaternions.append((end, _limb_bytes(width)))
            end += 4 * _limb_bytes(width)
        # Each is an address, and the bytes in each of the four lanes there.
        self.rotors = quaternions[: len(plan.spinners)]
        self.poses = quaternions[len(plan.spinners) :]
        self.scratch = end


def compile_plan(plan: Plan, layout: Layout) -> str:
    """Return a module that exports its memory, then a `step` to call once an epoch."""
    widest = max((spinner.width for spinner in plan.spinners), default=0)
    pages = (layout.scratch + _SCRATCH_NUMBERS * _sum_bytes(widest)) // _PAGE + 1
    statements = list(_step(plan, layout))
    starts = range(0, len(statements), _STATEMENTS_PER_FUNCTION)
    return "\n".join(
        [
            f'(module (memory (export "memory") {pages} {pages})',
            f"(global $scratch i32 (i32.const {layout.scratch}))",
            Path(__file__).with_name("motor.wat").read_text("ascii") if plan.spinners else "",
            *(
                f"(func $part{at} {' '.join(statements[at : at + _STATEMENTS_PER_FUNCTION])})"
                for at in starts
            ),
            '(func (export "step")',
            *(f"(call $part{at})" for at in starts),
            "))",
        ]
    )


def _step(plan: Plan, layout: Layout) -> Iterator[str]:
    yield "(i64.store (i32.const 0) (i64.add (i64.load (i32.const 0)) (i64.const 1)))"
    for address, pulser in enumerate(plan.pulsers, layout.signals + 1):
        yield f"(i32.store8 {_constants(address)} {_fires(pulser)})"
    for spinner, (rotor, stride) in zip(plan.spinners, layout.rotors, strict=True):
        pose, fault = layout.poses[spinner.orb][0], layout.faults + spinner.orb
        shape = (spinner.width, spinner.fraction, stride, _sum_bytes(spinner.width))
        turn = f"(call $turn {_constants(rotor, pose, fault, *shape)})"
        yield f"(if (i32.load8_u {_constants(layout.signals + spinner.feed)}) (then {turn}))"
    yield f"(memory.copy {_constants(layout.cur, layout.next, len(plan.feeds))})"
    for address, feed in enumerate(plan.feeds, layout.next):
        source = layout.signals + feed
        if source >= layout.next:
            # What that cell's `next` was before this step is now its `cur`.
            source += layout.cur - layout.next
        yield f"(i32.store8 {_constants(address)} (i32.load8_u {_constants(source)}))"


def _fires(pulser: Pulser) -> str:
    tick = "(i64.load (i32.const 0))"
    if pulser.period:
        tick = f"(i64.rem_u {tick} (i64.const {min(pulser.period, _NEVER)}))"
    return f"(i64.eq {tick} (i64.const {min(pulser.phase, _NEVER)}))"


def _constants(*values: int) -> str:
    return " ".join(f"(i32.const {value})" for value in values)


def _limb_bytes(bits: int) -> int:
    return (bits + 31) // 32 * 4


def _sum_bytes(width: int) -> int:
    """Room for a signed sum of four products. Two limbs at least, as `$divide` reads pairs."""
    return max(8, _limb_bytes(2 * width + 2))
