"""The oracle's own admission and mail, and their lines of the film."""

from collections import Counter
from collections.abc import Iterator
from hashlib import sha256
from itertools import groupby

from traaviis.objects.canonical import Document

_CAPACITY = 6
_OPERATIONS = ("SetRotor", "ResetFault", "Send")
_TARGET_ROLES = ("Spinner", "Orb", "Mailbox")

type _Fact = tuple[int, ...]  # writer, sequence, digest, operation, target, four lanes
type Command = tuple[str, str, list[int]]  # operation, target, lanes


class Ledger:
    """Everything that one run has been told, and what came of it."""

    def __init__(self, nodes: dict[str, Document], routes: list[Document]) -> None:
        self._nodes = nodes
        self._routes = routes
        self._targets = [sorted(nodes[role]) for role in _TARGET_ROLES]
        self._facts: set[_Fact] = set()
        self._receipts: dict[_Fact, tuple[int, str]] = {}
        self._full = False
        self._overflowed = False
        self._posted: dict[_Fact, int] = {}
        self._log: list[str] = []
        self._t = 0

    def settle(self, t: int, claims: list[Document]) -> list[Command]:
        """Admit one epoch, and return what the world must do, in order."""
        self._t = t
        self._log = []
        for box in sorted({self._target(fact) for fact in self._posted}):
            self._note("MailboxDeliver", self._posted_to(box, t - 1))
        known = self._facts | set(self._hear(claims))
        if len(known) > _CAPACITY:
            self._full = True
            return []
        self._facts = known
        accepted = sorted(self._decide(), key=lambda fact: (fact[1], fact[0]))
        self._post([fact for fact in accepted if _operation(fact) == "Send"])
        return [
            (_operation(fact), self._target(fact), list(fact[5:]))
            for fact in accepted
            if _operation(fact) != "Send"
        ]

    def lines(self) -> Iterator[str]:
        yield (
            f"admit:policy=admit_candidate_min_firstreceipt_v1,fact_capacity_fault={self._full:d},"
            f"receipt_capacity_fault=0,capacity_fault={self._full or self._overflowed:d}"
        )
        for fact in sorted(self._facts):
            payload = [_operation(fact), self._target(fact)]
            if payload[0] != "ResetFault":
                payload.append(_dotted(fact[5:]))
            yield (
                f"claim:{_event(fact)},digest={fact[2]:02x},pkey={_dotted(fact[3:])},"
                f"payload={':'.join(payload)}"
            )
        for fact, (date, outcome) in sorted(self._receipts.items()):
            yield (
                f"receipt:{_event(fact)},accepted={fact[2]:02x},apkey={_dotted(fact[3:])},"
                f"epoch={date},outcome={outcome}"
            )
        for first, *rivals in self._events():
            yield f"recognition:{_event(first)},state={'disputed' if rivals else 'unambiguous'}"
        if self._nodes["Mailbox"]:
            yield f"admit_mailbox:policy_capable=1,mailbox_capacity_fault={self._overflowed:d}"
        for box, config in self._nodes["Mailbox"].items():
            inbox, coming = (
                ";".join(map(self._message, self._posted_to(box, date)))
                for date in (self._t - 1, self._t)
            )
            yield (
                f"mailbox:{box}:w={config['w']},capacity={config['cap']},"
                f"inbox=({inbox}),next_inbox=({coming})"
            )
        yield from self._log

    def _hear(self, claims: list[Document]) -> Iterator[_Fact]:
        for claim in claims:
            command = (claim["operation"], claim["target"], claim["payload"].get("rotor", []))
            yield self._fact(claim["writer_id"], claim["sequence"], *command)
        for number, route in enumerate(self._routes):
            if self._nodes["Pulser"][route["source_id"]]["clock"][1] == self._t:
                yield self._fact(15, number, "Send", route["mailbox_id"], route["body"])

    def _fact(
        self, writer: int, sequence: int, operation: str, target: str, lanes: list[int]
    ) -> _Fact:
        parts = [operation, target] + ([",".join(map(str, lanes))] if lanes else [])
        digest = int(sha256("|".join(parts).encode()).hexdigest()[-2:], 16)
        code = _OPERATIONS.index(operation)
        place = [*self._targets[code], target].index(target)
        return (writer, sequence, digest, code, place, *(lanes or [0] * 4))

    def _target(self, fact: _Fact) -> str:
        names = self._targets[fact[3]]
        return names[fact[4]] if fact[4] < len(names) else "#?"

    def _events(self) -> list[list[_Fact]]:
        return [list(facts) for _, facts in groupby(sorted(self._facts), key=_event)]

    def _decide(self) -> Iterator[_Fact]:
        for facts in self._events():
            if not self._receipts.keys().isdisjoint(facts):
                continue
            if self._nodes["Mailbox"] and facts[1:]:
                self._log.append(
                    f"ledger:MailboxReject,{_event(facts[0])},epoch={self._t},"
                    f"reason=equivocal_send,candidates=({';'.join(map(_fingerprint, facts))})"
                )
            elif objection := self._objection(facts[0]):
                self._receipts[facts[0]] = (self._t, f"Rejected({objection})")
            else:
                self._receipts[facts[0]] = (self._t, "Applied")
                yield facts[0]

    def _objection(self, fact: _Fact) -> str | None:
        role = _TARGET_ROLES[fact[3]]
        config = self._nodes[role].get(self._target(fact))
        if config is None:
            return f"unknown_{role.lower()}"
        if role != "Spinner":
            return None
        if not config["configurable"]:
            return "not_configurable"
        fits = min(fact[5:]) >= 0 and max(fact[5:]) < 2 ** config["w"]
        return None if fits else "rotor_out_of_range"

    def _post(self, sends: list[_Fact]) -> None:
        load = Counter(map(self._target, sends))
        if any(count > self._nodes["Mailbox"][box]["cap"] for box, count in load.items()):
            self._overflowed = True
            return
        self._posted |= dict.fromkeys(sends, self._t)
        for box in load:
            self._note("MailboxEnqueue", self._posted_to(box, self._t))

    def _posted_to(self, box: str, date: int) -> list[_Fact]:
        return sorted(
            fact for fact, day in self._posted.items() if day == date and self._target(fact) == box
        )

    def _note(self, entry: str, sends: list[_Fact]) -> None:
        self._log += [
            f"ledger:{entry},mailbox={self._target(send)},epoch={self._t},msg={self._message(send)}"
            for send in sends
        ]

    def _message(self, send: _Fact) -> str:
        return f"w15.s{send[1]}.{_fingerprint(send)}->{self._target(send)}[{_dotted(send[5:])}]"


def _operation(fact: _Fact) -> str:
    return _OPERATIONS[fact[3]]


def _event(fact: _Fact) -> str:
    return f"w={fact[0]},s={fact[1]}"


def _fingerprint(fact: _Fact) -> str:
    return f"{fact[2]:02x}.{_dotted(fact[3:])}"


def _dotted(numbers: tuple[int, ...]) -> str:
    return ".".join(map(str, numbers))
