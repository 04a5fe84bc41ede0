"""The engine that ships with traaviis. Each method imports only the parts that it needs."""

from typing import TYPE_CHECKING

from traaviis.engine import VERSION
from traaviis.engine.protocol import Check, run_key
from traaviis.objects.canonical import Document
from traaviis.objects.once import Once
from traaviis.objects.refusal import UsageFault

if TYPE_CHECKING:
    from traaviis.engine.world import World


class Embedded:
    version: str = VERSION

    def __init__(self) -> None:
        self._runs: Once[Document] = Once(keep=4)
        self._checks: Once[Check] = Once(keep=48)

    def info(self) -> Document:
        from traaviis.engine.verifiers import NAMES, availability

        problems = {name: availability(name) for name in NAMES}
        return {
            "engine": "embedded",
            "engine_version": self.version,
            "api_version": "1",
            "engine_dir": None,
            "native_available": problems["native"] is None,
            "oracle_available": problems["oracle"] is None,
            "verifier_problems": {name: why for name, why in problems.items() if why},
        }

    def available(self, name: str) -> bool:
        from traaviis.engine.verifiers import NAMES, availability

        return name in NAMES and availability(name) is None

    def lower(self, source: str) -> Document:
        from traaviis.engine.profiles import lower_any

        world = lower_any(source)
        return {
            "ok": True,
            "result_version": "forge.lower-result.v1",
            "engine_version": self.version,
            "semantic_artifact_id": world.id,
            "diagnostics": [],
            "error": None,
            "formatted": world.formatted,
            "graph": world.graph,
            "rotor_init": getattr(world, "rotor_init", {}),
            "provenance": getattr(world, "provenance", []),
        }

    def identify(self, source: str) -> str:
        from traaviis.engine.profiles import lower_any

        return lower_any(source).id

    def run(self, source: str, scenario: Document | None) -> Document:
        return self._runs.get(run_key(source, scenario), lambda: self._run(source, scenario))

    def scenario_id(self, source: str, scenario: Document | None) -> str:
        from traaviis.engine.scenario import scenario_id

        return scenario_id(self._admit(source, scenario)[1])

    def film_texts(self, source: str, scenario: Document | None) -> list[str]:
        from traaviis.engine.verifiers import films

        return list(films("reference", *self._admit(source, scenario)))

    def check(self, name: str, source: str, scenario: Document | None) -> Check:
        key = name, run_key(source, scenario)
        return self._checks.get(
            key, lambda: self._check(name, source, scenario), lambda c: c.state != "unavailable"
        )

    def _world(self, source: str) -> World:
        from traaviis.engine.profiles import lower_any
        from traaviis.engine.world import World

        if not isinstance(world := lower_any(source), World):
            hint = "make it a task and use `trvs eval`; `trvs show FILE` draws it"
            raise UsageFault(
                "WRL_NOT_RUNNABLE", "a world with a map takes actions, not scenarios", hint
            )
        return world

    def _admit(self, source: str, scenario: Document | None) -> tuple[World, Document]:
        from traaviis.engine.scenario import check_scenario, default_scenario
        from traaviis.engine.world import require_runnable

        world = self._world(source)
        scenario = default_scenario(world) if scenario is None else scenario
        check_scenario(world, scenario)
        require_runnable(world, scenario["initial_runtime"]["numeric_faults"])
        return world, scenario

    def _run(self, source: str, scenario: Document | None) -> Document:
        from traaviis.engine.fold import Fold, film_hash
        from traaviis.engine.scenario import scenario_id

        world, scenario = self._admit(source, scenario)
        fold = Fold(world, scenario["initial_runtime"]["numeric_faults"])
        rows = []
        for epoch in scenario["epochs"]:
            film = film_hash(fold.step(epoch["claims"]))
            rows.append({**fold.row(), "label": epoch["label"], "film": film})
        return {
            "ok": True,
            "semantic_artifact_id": world.id,
            "scenario_digest": scenario_id(scenario),
            "reducer": "reference",
            "epochs": rows,
        }

    def _check(self, name: str, source: str, scenario: Document | None) -> Check:
        from traaviis.engine.fold import film_hash
        from traaviis.engine.verifiers import NotApplicable, Unavailable, films

        world, scenario = self._admit(source, scenario)
        try:
            return Check("ran", [film_hash(text) for text in films(name, world, scenario)], None)
        except NotApplicable as why:
            return Check("not_applicable", None, str(why))
        except Unavailable as why:
            return Check("unavailable", None, str(why))
