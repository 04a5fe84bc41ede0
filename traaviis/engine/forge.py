"""A user's own Forge as an engine: its results, remembered and put in our terms."""

import os
import threading
from collections import OrderedDict
from pathlib import Path

from traaviis.engine.forge_process import ForgeProcess, unavailable
from traaviis.engine.lines import require_content
from traaviis.engine.protocol import Check, run_key
from traaviis.objects.canonical import Document
from traaviis.objects.refusal import MachineFault, Refusal, UsageFault

API_VERSION = "1"

_REMEMBERED = 64
_PROBE = "profile forge.world.core.v1\n[orb:ob]\n"
_NATIVE_TROUBLE = ("NATIVE_UNAVAILABLE", "NATIVE_BUILD_FAILED")
_PROMISED = {
    "lower_source": ("semantic_artifact_id", "graph", "diagnostics"),
    "run_source": ("semantic_artifact_id", "scenario_digest", "reducer", "epochs"),
    "verify_source": ("native",),
}


class Forge:
    def __init__(self, folder: str) -> None:
        self._process = ForgeProcess(_locate(folder))
        # Forge's folds are not thread-safe, so calls take turns.
        self._turn = threading.Lock()
        self._results: OrderedDict[tuple[str, str, str], Document] = OrderedDict()
        api = self._process.call("ENGINE_API_VERSION")
        if api != API_VERSION:
            raise unavailable(
                f"the Forge in {folder} has API version {api!r}, and trvs needs {API_VERSION!r}"
            )
        self._info = self._document("engine_info")
        # Even a refusal names both versions.
        probe = self._document("lower_source", _PROBE)
        versions = [probe.get("result_version"), probe.get("engine_version")]
        if not all(versions):
            raise unavailable(f"the Forge in {folder} does not say which version it is")
        self.version = "forge-api-{}/{}/{}".format(api, *versions)

    def info(self) -> Document:
        missing = [name for name in ("native", "oracle") if not self.available(name)]
        return self._info | {
            "engine": "forge",
            "engine_version": self.version,
            "verifier_problems": dict.fromkeys(missing, "Forge has it turned off or not built"),
        }

    def available(self, name: str) -> bool:
        if name == "native" and self._info.get("skip_native"):
            return False
        return name == "reference" or bool(self._info.get(f"{name}_available"))

    def lower(self, source: str) -> Document:
        lowered = _accepted(self._result("lower_source", source, None))
        require_content(source)
        return lowered

    def identify(self, source: str) -> str:
        return str(self.lower(source)["semantic_artifact_id"])

    def run(self, source: str, scenario: Document | None) -> Document:
        self._require_runnable(source, scenario)
        return _accepted(self._result("run_source", source, scenario))

    def scenario_id(self, source: str, scenario: Document | None) -> str:
        known = self._verified(source, scenario).get("scenario_digest")
        return str(known or self.run(source, scenario)["scenario_digest"])

    def film_texts(self, source: str, scenario: Document | None) -> list[str]:
        raise MachineFault(
            "FILM_TEXT_UNAVAILABLE",
            "Forge returns the hashes of films, and never their text",
            "unset TRVS_FORGE_DIR to use the embedded engine",
        )

    def check(self, name: str, source: str, scenario: Document | None) -> Check:
        if name == "reference":
            return Check("ran", self._reference(source, scenario), None)
        self._require_runnable(source, scenario)
        if not self.available(name):
            return Check("unavailable", None, "Forge has it turned off or not built")
        # One call answers for all three verifiers, so the oracle is always asked for.
        result = self._result("verify_source", source, scenario)
        if not result["ok"] and _code(result) in _NATIVE_TROUBLE:
            return Check("unavailable", None, str(result.get("error")))
        _accepted(result)
        if name == "native" and result["native"]:
            return Check("ran", [row["film_native"] for row in result["epochs"]], None)
        if name == "native" or not (oracle := result.get("oracle")):
            return Check("unavailable", None, result.get("message") or "Forge did not run it")
        if "error" in oracle:
            return Check("not_applicable", None, "the world is outside the oracle's domain")
        return Check("ran", self._reference(source, scenario) if oracle["match"] else [], None)

    def _reference(self, source: str, scenario: Document | None) -> list[str]:
        if rows := self._verified(source, scenario).get("epochs"):
            return [row["film_ref"] for row in rows]
        return [row["film"] for row in self.run(source, scenario)["epochs"]]

    def _verified(self, source: str, scenario: Document | None) -> Document:
        """Return what an earlier verification found, which may spare a fold."""
        return self._results.get(("verify_source", *run_key(source, scenario)), {})

    def _require_runnable(self, source: str, scenario: Document | None) -> None:
        """Refuse the worlds on which Forge hangs or disagrees with itself."""
        from traaviis.engine.scenario import check_scenario, default_scenario
        from traaviis.engine.world import lower, require_runnable

        self.lower(source)
        try:
            world = lower(source)
            scenario = default_scenario(world) if scenario is None else scenario
            check_scenario(world, scenario)
        except Refusal:
            return  # What we cannot read is for Forge to judge.
        require_runnable(world, scenario["initial_runtime"]["numeric_faults"])

    def _result(self, call: str, source: str, scenario: Document | None) -> Document:
        key = (call, *run_key(source, scenario))
        if (known := self._results.get(key)) is not None:
            return known
        with self._turn:
            if key not in self._results:
                options = {} if scenario is None else {"scenario": scenario}
                result = self._document(call, source, **options)
                promised = ("ok", *_PROMISED[call]) if result.get("ok") else ("ok",)
                if lacking := [name for name in promised if name not in result]:
                    raise unavailable(f"Forge's {call} returned no {lacking[0]!r}")
                self._results[key] = result
                if len(self._results) > _REMEMBERED:
                    self._results.popitem(last=False)
            return self._results[key]

    def _document(self, call: str, *arguments: object, **options: object) -> Document:
        result = self._process.call(call, *arguments, **options)
        if not isinstance(result, dict):
            raise unavailable(f"Forge's {call} returned no dictionary")
        return result


def _locate(folder: str) -> Path:
    root = Path(os.path.abspath(os.path.expanduser(folder)))
    for place in (root / "forge", root):
        if os.path.isfile(place / "forge_api.py"):
            return place
    raise unavailable(f"TRVS_FORGE_DIR is {folder}, which has no forge_api.py, nor has its forge/")


def _code(failure: Document) -> str:
    return str((failure.get("error_presentation") or {}).get("code") or "FORGE_INTERNAL")


def _accepted(result: Document) -> Document:
    """Forge returns its failures; raise them."""
    if result["ok"]:
        return result
    code, cause = _code(result), str(result.get("error") or "Forge gave no reason")
    if code.startswith("WRL_") or code == "FORGE_INTERNAL":
        cause = cause.removeprefix(f"[{code}] ")
        raise UsageFault(code, cause, "correct the world or its scenario, and try again")
    raise unavailable(f"Forge failed with {code}: {cause}")
