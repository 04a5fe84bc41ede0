"""Admission: claims become facts, facts earn receipts, and receipts command the world."""

from hashlib import sha256

from traaviis.engine.limits import MAX_FACTS, ROUTE_WRITER
from traaviis.engine.plan import Lanes, Plan
from traaviis.objects.canonical import Document

SET_ROTOR, RESET_FAULT, SEND = range(3)
APPLIED = "Applied"


class Fact:
    """A claim as it is stored. Facts with equal `order` are one fact."""

    def __init__(
        self, event: tuple[int, int], kind: int, index: int, known: bool, target: str, lanes: Lanes
    ) -> None:
        operation = ("SetRotor", "ResetFault", "Send")[kind]
        spelled = [str(lane) for lane in lanes]
        hashed, shown = f"{operation}|{target}", f"{operation}:{target if known else '#?'}"
        if lanes:
            hashed += "|" + ",".join(spelled)
            shown += ":" + ".".join(spelled)
        digest = sha256(hashed.encode()).digest()[-1]
        key = (kind, index, *(lanes or (0, 0, 0, 0)))
        self.event = event
        self.writer, self.sequence = event
        self.kind, self.index, self.known, self.lanes = kind, index, known, lanes
        self.order = (*event, digest, *key)
        self.digest = f"{digest:02x}"
        self.key = ".".join(map(str, key))
        self.payload = shown


class Admission:
    """The facts, receipts and mail of one run."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._facts: dict[tuple[int, ...], Fact] = {}
        # Both are kept in film order. A receipt is the accepted fact, its date and its outcome.
        self.events: dict[tuple[int, int], list[Fact]] = {}
        self.receipts: dict[tuple[int, int], tuple[Fact, int, str]] = {}
        self.fact_fault = 0
        self.mailbox_fault = 0
        self.inbox: list[Fact] = []
        self.next_inbox: list[Fact] = []
        # What the latest epoch did, with spinners and orbs given by index.
        self.set_rotors: dict[int, Lanes] = {}
        self.reset_faults: list[int] = []
        self.equivocal: list[list[Fact]] = []

    @property
    def fact_count(self) -> int:
        return len(self._facts)

    @property
    def capacity_fault(self) -> int:
        return self.fact_fault | self.mailbox_fault

    def admit(self, epoch: int, claims: list[Document]) -> None:
        """Take one epoch's checked claims, and the sends of the routes that are due."""
        self.set_rotors, self.reset_faults, self.equivocal = {}, [], []
        self.inbox = sorted(self.next_inbox, key=lambda send: (send.index, send.sequence))
        self.next_inbox = []
        batch = [self._fact(claim) for claim in claims]
        for number, index, body in self._plan.sends.get(epoch, ()):
            name = self._plan.mailboxes[index].name
            batch.append(Fact((ROUTE_WRITER, number), SEND, index, True, name, body))
        if self._store(batch) and len(self.receipts) < len(self.events):
            self._apply(self._issue_receipts(epoch))

    def _fact(self, claim: Document) -> Fact:
        if claim["operation"] == "SetRotor":
            kind, names = SET_ROTOR, self._plan.spinner_index
        else:
            kind, names = RESET_FAULT, self._plan.orb_index
        target = claim["target"]
        index = names.get(target, len(names))
        lanes = tuple(claim["payload"].get("rotor", ()))
        event = (claim["writer_id"], claim["sequence"])
        return Fact(event, kind, index, target in names, target, lanes)

    def _store(self, batch: list[Fact]) -> bool:
        """Store the whole batch, or none of it."""
        facts = self._facts | {fact.order: fact for fact in batch}
        if len(facts) > MAX_FACTS:
            self.fact_fault = 1
            return False
        if len(facts) > len(self._facts):
            self._facts = facts
            self.events = {}
            for _, fact in sorted(facts.items()):
                self.events.setdefault(fact.event, []).append(fact)
        return True

    def _issue_receipts(self, epoch: int) -> list[Fact]:
        applied = []
        for event, facts in self.events.items():
            if event in self.receipts:
                continue
            if len(facts) > 1 and self._plan.mailboxes:
                self.equivocal.append(facts)
                continue
            outcome = self._outcome(facts[0])
            self.receipts[event] = (facts[0], epoch, outcome)
            if outcome == APPLIED:
                applied.append(facts[0])
        self.receipts = dict(sorted(self.receipts.items()))
        return applied

    def _outcome(self, fact: Fact) -> str:
        if not fact.known:
            return f"Rejected(unknown_{'spinner' if fact.kind == SET_ROTOR else 'orb'})"
        if fact.kind == SET_ROTOR:
            spinner = self._plan.spinners[fact.index]
            if not spinner.configurable:
                return "Rejected(not_configurable)"
            if any(lane >> spinner.width for lane in fact.lanes):
                return "Rejected(rotor_out_of_range)"
        return APPLIED

    def _apply(self, applied: list[Fact]) -> None:
        mail: dict[int, list[Fact]] = {}
        for fact in sorted(applied, key=lambda fact: (fact.sequence, fact.writer)):
            if fact.kind == SET_ROTOR:
                self.set_rotors[fact.index] = fact.lanes
            elif fact.kind == RESET_FAULT:
                self.reset_faults.append(fact.index)
            else:
                mail.setdefault(fact.index, []).append(fact)
        if any(len(sends) > self._plan.mailboxes[box].capacity for box, sends in mail.items()):
            self.mailbox_fault = 1
        else:
            self.next_inbox = [send for sends in mail.values() for send in sends]
