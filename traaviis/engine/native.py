"""The native verifier: clocks, signals and arithmetic run as machine code."""

import functools
from collections.abc import Collection, Iterator

import wasmtime

from traaviis.engine.admission import Admission
from traaviis.engine.compiler import Layout, compile_plan
from traaviis.engine.film import Camera
from traaviis.engine.plan import Lanes, Plan
from traaviis.objects.canonical import Document


@functools.cache
def _engine() -> wasmtime.Engine:
    config = wasmtime.Config()
    # By default it starts a pool of threads, and reserves 4 GiB of addresses for each run.
    config.parallel_compilation = False
    config.memory_reservation = 0
    return wasmtime.Engine(config)


@functools.lru_cache(16)
def _module(text: str) -> wasmtime.Module:
    return wasmtime.Module(_engine(), text)


class Machine:
    """One run of a compiled plan. Python only copies values in and out of its memory."""

    def __init__(self, plan: Plan, faults: Collection[str]) -> None:
        self._plan = plan
        self._layout = layout = Layout(plan)
        self._store = store = wasmtime.Store(_engine())
        module = _module(compile_plan(plan, layout))
        memory, epoch = wasmtime.Instance(store, module, []).exports(store).by_index
        assert isinstance(memory, wasmtime.Memory) and isinstance(epoch, wasmtime.Func)
        # The memory has a fixed size, so it never moves.
        self._memory = memoryview(memory.get_buffer_ptr(store)).cast("B")
        self._run_epoch = functools.partial(epoch, store)
        for spinner, place in zip(plan.spinners, layout.rotors, strict=True):
            self._write(place, spinner.rotor)
        for index, orb in enumerate(plan.orbs):
            self._write(layout.poses[index], orb.pose)
            self._memory[layout.faults + index] = int(orb.name in faults)
        # Clocks run one ahead, so their wires are loaded before the first epoch.
        self._run_epoch()

    def films(self, batches: list[list[Document]]) -> Iterator[str]:
        admission = Admission(self._plan)
        camera = Camera(self._plan, admission)
        for epoch, claims in enumerate(batches, 1):
            admission.admit(epoch, claims)
            for index, rotor in admission.set_rotors.items():
                self._write(self._layout.rotors[index], rotor)
            for index in admission.reset_faults:
                self._memory[self._layout.faults + index] = 0
            self._run_epoch()
            yield camera.film(epoch, self)

    @property
    def rotors(self) -> list[Lanes]:
        return list(map(self._read, self._layout.rotors))

    @property
    def poses(self) -> list[Lanes]:
        return list(map(self._read, self._layout.poses))

    @property
    def faults(self) -> bytes:
        return self._bytes(self._layout.faults, len(self._plan.orbs))

    @property
    def cur(self) -> bytes:
        return self._bytes(self._layout.cur, len(self._plan.feeds))

    @property
    def next(self) -> bytes:
        return self._bytes(self._layout.next, len(self._plan.feeds))

    def _bytes(self, address: int, count: int) -> bytes:
        return bytes(self._memory[address : address + count])

    def _read(self, place: tuple[int, int]) -> Lanes:
        address, stride = place
        data = self._bytes(address, 4 * stride)
        starts = range(0, len(data), stride)
        return tuple([int.from_bytes(data[at : at + stride], "little") for at in starts])

    def _write(self, place: tuple[int, int], lanes: Lanes) -> None:
        address, stride = place
        data = b"".join(lane.to_bytes(stride, "little") for lane in lanes)
        self._memory[address : address + len(data)] = data
