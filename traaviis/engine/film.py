"""The film: everything observable after one epoch, as text."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from traaviis.engine.admission import Admission, Fact
from traaviis.engine.plan import Lanes, Plan, Pulser

ADMIT_POLICY = "admit_candidate_min_firstreceipt_v1"
_MOTOR = "policy=forge_motor_widemac_tz_sat_v1,quat4"


class State(Protocol):
    """A stepped world, in the order of its plan's tables."""

    @property
    def rotors(self) -> Sequence[Lanes]: ...
    @property
    def poses(self) -> Sequence[Lanes]: ...
    @property
    def faults(self) -> Sequence[int]: ...
    @property
    def cur(self) -> Sequence[int]: ...
    @property
    def next(self) -> Sequence[int]: ...


class Camera:
    """Writes the films of one run."""

    def __init__(self, plan: Plan, admission: Admission) -> None:
        self._plan = plan
        self._admission = admission
        self._template = "".join(_template(plan))
        self._record = (0, "")

    def film(self, epoch: int, state: State) -> str:
        values = [epoch]
        for rotor in state.rotors:
            values += rotor
        for pose, fault in zip(state.poses, state.faults, strict=True):
            values += pose
            values.append(fault)
        for pulser in self._plan.pulsers:
            values += _countdown(pulser, epoch)
        for bits in zip(state.cur, state.next, strict=True):
            values += bits
        admission = self._admission
        values += (admission.fact_fault, admission.capacity_fault)
        # Receipts and recognitions change only when a fact is stored.
        if self._record[0] != admission.fact_count:
            self._record = (admission.fact_count, "".join(_record(admission)))
        mail = "".join(_mail(self._plan, admission, epoch)) if self._plan.mailboxes else ""
        return self._template % tuple(values) + self._record[1] + mail


def recognition(facts: list[Fact]) -> str:
    """Say whether an event's writer has told one story."""
    return "disputed" if len(facts) > 1 else "unambiguous"


def _template(plan: Plan) -> Iterator[str]:
    def lanes(width: int) -> str:
        return ",".join([f"%0{(width + 3) // 4}x"] * 4)

    yield "FILM v0.7\nt=%d\n"
    for spinner in plan.spinners:
        yield (
            f"spinner:{spinner.name}:{_MOTOR},w={spinner.width},n={spinner.fraction},"
            f"rotor={lanes(spinner.width)},socket={plan.orbs[spinner.orb].name},"
            f"config={'configurable' if spinner.configurable else 'fixed'}\n"
        )
    for orb in plan.orbs:
        yield (
            f"orb:{orb.name}:{_MOTOR},w={orb.width},n={orb.fraction},"
            f"pose={lanes(orb.width)},controller={orb.controller},fault=%d\n"
        )
    for pulser in plan.pulsers:
        yield (
            f"pulser:{pulser.name}:mode={'periodic' if pulser.period else 'once'},"
            f"p={pulser.period or pulser.phase},phase={pulser.phase},armed=0,done=%d,nf=%d\n"
        )
    yield from (f"door:{name}:open=%d,next_open=%d\n" for name in plan.doors)
    yield from (f"relay:{name}:cur_out=%d,next_out=%d\n" for name in plan.relays)
    yield from (f"wire:{name}:cur=%d,nxt=%d\n" for name in plan.wires)
    yield (
        f"admit:policy={ADMIT_POLICY},"
        "fact_capacity_fault=%d,receipt_capacity_fault=0,capacity_fault=%d\n"
    )


def _countdown(pulser: Pulser, epoch: int) -> tuple[int, int]:
    """Return whether the clock is done, and the epochs until it next fires."""
    if pulser.period:
        return 0, (pulser.phase - epoch - 2) % pulser.period + 1
    return (1, -1) if pulser.phase <= epoch + 1 else (0, pulser.phase - epoch - 1)


def _record(admission: Admission) -> Iterator[str]:
    for facts in admission.events.values():
        for fact in facts:
            yield (
                f"claim:w={fact.writer},s={fact.sequence},"
                f"digest={fact.digest},pkey={fact.key},payload={fact.payload}\n"
            )
    for fact, epoch, outcome in admission.receipts.values():
        yield (
            f"receipt:w={fact.writer},s={fact.sequence},"
            f"accepted={fact.digest},apkey={fact.key},epoch={epoch},outcome={outcome}\n"
        )
    for (writer, sequence), facts in admission.events.items():
        yield f"recognition:w={writer},s={sequence},state={recognition(facts)}\n"


def _mail(plan: Plan, admission: Admission, epoch: int) -> Iterator[str]:
    def message(send: Fact) -> str:
        box, body = plan.mailboxes[send.index].name, ".".join(map(str, send.lanes))
        return f"w{send.writer}.s{send.sequence}.{send.digest}.{send.key}->{box}[{body}]"

    def held(sends: list[Fact], index: int) -> str:
        return ";".join(message(send) for send in sends if send.index == index)

    def logged(what: str, sends: list[Fact]) -> Iterator[str]:
        for send in sends:
            box = plan.mailboxes[send.index].name
            yield f"ledger:{what},mailbox={box},epoch={epoch},msg={message(send)}\n"

    yield f"admit_mailbox:policy_capable=1,mailbox_capacity_fault={admission.mailbox_fault}\n"
    for index, box in enumerate(plan.mailboxes):
        yield (
            f"mailbox:{box.name}:w={box.width},capacity={box.capacity},"
            f"inbox=({held(admission.inbox, index)}),"
            f"next_inbox=({held(admission.next_inbox, index)})\n"
        )
    yield from logged("MailboxDeliver", admission.inbox)
    for facts in admission.equivocal:
        candidates = ";".join(f"{fact.digest}.{fact.key}" for fact in facts)
        yield (
            f"ledger:MailboxReject,w={facts[0].writer},s={facts[0].sequence},epoch={epoch},"
            f"reason=equivocal_send,candidates=({candidates})\n"
        )
    yield from logged("MailboxEnqueue", admission.next_inbox)
