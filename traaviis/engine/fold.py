"""The reference fold: a world advanced one epoch at a time."""

from collections.abc import Sequence
from hashlib import sha256

from traaviis.engine.admission import Admission, Fact
from traaviis.engine.film import ADMIT_POLICY, Camera, recognition
from traaviis.engine.interpreter import Interpreter
from traaviis.engine.limits import MAX_FACTS
from traaviis.engine.scenario import check_claims, check_epoch_count, check_room_for_routes
from traaviis.engine.world import World, require_runnable
from traaviis.objects.canonical import Document


def film_hash(text: str) -> str:
    """Return the bare SHA-256 of one epoch's film."""
    return sha256(text.encode()).hexdigest()


class Fold:
    """One run of a world. `faults` names the orbs that start with their fault set."""

    def __init__(self, world: World, faults: Sequence[str] = ()) -> None:
        require_runnable(world, faults)
        self.epoch = 0
        self._plan = world.plan
        self._admission = Admission(self._plan)
        self._state = Interpreter(self._plan, set(faults))
        self._camera = Camera(self._plan, self._admission)

    def step(self, claims: list[Document]) -> str:
        """Run one epoch and return its film. Bad claims are refused, and change nothing."""
        epoch = self.epoch + 1
        check_epoch_count(epoch)
        check_claims(claims, epoch)
        if self._plan.sends:
            check_room_for_routes(claims, epoch, len(self._plan.sends.get(epoch, ())))
        self._admission.admit(epoch, claims)
        self._state.step(epoch, self._admission.set_rotors, self._admission.reset_faults)
        self.epoch = epoch
        return self._camera.film(epoch, self._state)

    def row(self) -> Document:
        """Return the state as a run reports it, with the whole admission record."""
        motion = self._motion()
        return {
            "t": self.epoch,
            **motion,
            "rotor": list(self._state.rotors[0]) if self._state.rotors else None,
            "pose": list(self._state.poses[0]) if self._state.poses else None,
            "fault": self._state.faults[0] if self._state.faults else 0,
            "admit": self._admit(),
        }

    def view(self) -> Document:
        """Return what an agent observes."""
        admission = self._admission
        view = {
            "epoch": self.epoch,
            **self._motion(),
            # Doors are the first cells.
            "doors": dict(zip(self._plan.doors, self._state.cur, strict=False)),
            "claims_left": MAX_FACTS - admission.fact_count,
            "capacity_fault": admission.capacity_fault,
            "receipts": [
                {"writer": fact.writer, "sequence": fact.sequence, "outcome": outcome}
                for fact, _, outcome in admission.receipts.values()
            ],
        }
        if self._plan.mailboxes:
            view["mailboxes"] = {
                box.name: {
                    "inbox": _bodies(admission.inbox, index),
                    "next_inbox": _bodies(admission.next_inbox, index),
                }
                for index, box in enumerate(self._plan.mailboxes)
            }
        return view

    def _motion(self) -> Document:
        plan, state = self._plan, self._state
        return {
            "rotors": dict(zip(plan.spinner_index, map(list, state.rotors), strict=True)),
            "poses": dict(zip(plan.orb_index, map(list, state.poses), strict=True)),
            "faults": dict(zip(plan.orb_index, state.faults, strict=True)),
        }

    def _admit(self) -> Document:
        plan, admission = self._plan, self._admission
        return {
            "policy": ADMIT_POLICY,
            "fact_capacity_fault": admission.fact_fault,
            "receipt_capacity_fault": 0,
            "capacity_fault": admission.capacity_fault,
            "facts": [
                {
                    "writer": fact.writer,
                    "sequence": fact.sequence,
                    "digest": fact.digest,
                    "payload_key": fact.key,
                    "payload": fact.payload,
                }
                for facts in admission.events.values()
                for fact in facts
            ],
            "receipts": [
                {
                    "writer": fact.writer,
                    "sequence": fact.sequence,
                    "accepted_digest": fact.digest,
                    "accepted_payload_key": fact.key,
                    "accepted_epoch": epoch,
                    "outcome": outcome,
                }
                for fact, epoch, outcome in admission.receipts.values()
            ],
            "recognition": [
                {"writer": writer, "sequence": sequence, "state": recognition(facts)}
                for (writer, sequence), facts in admission.events.items()
            ],
            "epoch_control": {
                "set_rotor": {
                    plan.spinners[index].name: list(rotor)
                    for index, rotor in sorted(admission.set_rotors.items())
                },
                "reset_fault": sorted({plan.orbs[index].name for index in admission.reset_faults}),
            },
        }


def _bodies(sends: list[Fact], mailbox: int) -> list[list[int]]:
    return [list(send.lanes) for send in sends if send.index == mailbox]
