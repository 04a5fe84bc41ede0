"""The laws of the kernel, of verifier wiring, and of the reward engine."""

import math
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ANSWER, sh

import traaviis
from traaviis import Agent, Harness, Refusal
from traaviis.kernel import reward
from traaviis.kernel.protocol import Verdict
from traaviis.kernel.registry import Registry
from traaviis.objects.documents import Cap, Condition, Reward, Signal

AGENT = Agent(["sh", "-c", ANSWER])


class Scripted:
    """A verifier that does what the test tells it to."""

    version = "scripted.v1"

    def __init__(self, act=lambda: None):
        self.act = act

    def applies(self, task):
        return True

    def check_task(self, task):
        return None

    def verify(self, task, submission):
        self.act()
        return Verdict("pass")


@pytest.fixture
def task(bench, store):
    return traaviis.pack(store, bench.shell_lab() / "lab").tasks("all")[0]


@pytest.fixture
def harness(store):
    with Harness(store) as opened:
        yield opened


def refused(code):
    return pytest.raises(Refusal, match=rf"\[{code}\]")


def test_unsupported_verbs_and_substrates_are_refused(harness, task):
    kernel = harness.kernel([task])
    session = kernel.start(task)
    for verb in (kernel.observe, kernel.reset, lambda session: kernel.step(session, {})):
        with refused("KERNEL_OPERATION_UNSUPPORTED"):
            verb(session)
    with refused("KERNEL_SUBSTRATE_UNSUPPORTED"):
        harness.kernel([task], "other.v1")
    with refused("KERNEL_TASK_UNIDENTIFIED"):
        harness.kernel(["one"])
    with refused("KERNEL_TASK_UNKNOWN"):
        kernel.start("task-" + "0" * 64)


def test_the_kernel_eval_one_and_eval_give_one_receipt_with_no_session_in_it(bench, harness, task):
    kernel = harness.kernel([task])
    assert kernel.list_tasks() == [task]
    sessions = [kernel.start(task), kernel.start(task)]
    assert len({s for s in sessions if re.fullmatch("session-[0-9a-f]{32}", s)}) == 2
    attempt = traaviis.run_agent(harness, task, AGENT)
    receipts = [kernel.finalize(s, attempt, harness.store.batch()).receipt for s in sessions[::-1]]
    assert receipts == [bench.episode(ANSWER), traaviis.eval_one(harness, task, AGENT)[0]]
    [entry] = traaviis.evaluate(harness, "lab", AGENT).index["episodes"]
    assert entry["episode_id"] == receipts[0]["episode_id"] == traaviis.score(harness, attempt).id


def test_of_racing_finalize_calls_one_scores(harness, task):
    kernel, attempt = harness.kernel([task]), traaviis.run_agent(harness, task, AGENT)
    session = kernel.start(task)
    with ThreadPoolExecutor(8) as pool:
        calls = [
            pool.submit(kernel.finalize, session, attempt, harness.store.batch()) for _ in range(8)
        ]
    codes = [call.exception().code for call in calls if call.exception()]
    assert codes == ["KERNEL_SESSION_STATE"] * 7


def test_a_failed_finalize_is_final(store, task):
    with Harness(store, verifiers={"tests": Scripted(lambda: 1 / 0)}) as harness:
        kernel, attempt = harness.kernel([task]), traaviis.run_agent(harness, task, AGENT)
        session = kernel.start(task)
        with pytest.raises(ZeroDivisionError):
            kernel.finalize(session, attempt, store.batch())
        assert kernel.state(session) == "finalize_failed"
        with refused("KERNEL_SESSION_STATE"):
            kernel.finalize(session, attempt, store.batch())


@pytest.mark.filterwarnings("ignore:there is no verifier")
def test_a_missing_or_unwanted_attempt_leaves_the_session_started(store, harness, task):
    attempt = traaviis.run_agent(harness, task, AGENT)
    with Harness(store, verifiers={}) as bare:
        for used, handed, code in ((harness, None, "MISSING"), (bare, attempt, "UNEXPECTED")):
            kernel = used.kernel([task])
            session = kernel.start(task)
            with refused(f"KERNEL_RUN_RESULT_{code}"):
                kernel.finalize(session, handed, store.batch())
            assert kernel.state(session) == "started"


def test_a_finalizing_session_cannot_be_closed_and_blocks_no_other(store, task):
    entered, released = threading.Event(), threading.Event()

    def hold_the_first():
        if not entered.is_set():
            entered.set()
            assert released.wait(60)

    with Harness(store, verifiers={"tests": Scripted(hold_the_first)}) as harness:
        kernel, attempt = harness.kernel([task]), traaviis.run_agent(harness, task, AGENT)
        slow = kernel.start(task)
        with ThreadPoolExecutor(1) as pool:
            call = pool.submit(kernel.finalize, slow, attempt, store.batch())
            assert entered.wait(60)
            with refused("KERNEL_SESSION_BUSY"):
                kernel.close(slow)
            quick = kernel.finalize(kernel.start(task), attempt, store.batch())
            released.set()
        assert call.result().id == quick.id
        assert [kernel.close(slow), kernel.close(slow)] == [True, False]
        with refused("KERNEL_SESSION_UNKNOWN"):
            kernel.finalize(slow, attempt, store.batch())


def test_the_task_alone_decides_its_verifiers_and_the_report_names_the_registry(bench, harness):
    bench.shell_lab(extra="reward = { patch = 1 }").pack()
    index = traaviis.evaluate(harness, "lab", AGENT).index
    assert index == bench.evaluate(*sh(ANSWER))
    used = bench.object(index["episodes"][0]["episode_id"])["verifier_versions"]
    context = index["runtime_context"]
    assert list(used) == ["patch"]
    assert used["patch"]["implementation"] == context["verifier_versions"]["patch"]
    assert context["wiring"] == "registry"


def test_a_missing_verifier_warns_once_and_if_required_no_agent_runs(bench):
    bench.shell_lab("one", "two", extra="reward = { tests = 1, judge = 1 }").pack()
    result = bench.run("eval", "lab", "--trusted-local", "--agent", "touch", bench / "ran", code=1)
    assert result.err.count("warning: there is no verifier for `judge`") == 1
    assert not (bench / "ran").exists()
    receipt = bench.run("eval-one", "one", "--output=out", *sh(ANSWER), code=1).json
    assert receipt["verification"] == {"judge": "not_applicable"}
    assert (receipt["status"], receipt["reward"], receipt["trace_id"]) == ("invalid", None, None)
    bench.run("verify-episode", f"out/{receipt['episode_id']}")
    optional = 'reward = { tests = 1, judge = 1, required = ["tests"] }'
    assert bench.shell_lab(extra=optional).packed().episode(ANSWER)["reward"] == 1


def test_injected_verifiers_say_so_and_exclude_a_registry(store, task):
    with refused("VERIFIER_WIRING_AMBIGUOUS"):
        Harness(store, registry=Registry({}), verifiers={})
    with Harness(store, verifiers={"tests": Scripted()}) as harness:
        assert traaviis.evaluate(harness, "lab", AGENT).index["runtime_context"] == {
            "registry_version": None,
            "wiring": "caller_supplied",
            "verifiers_available": [],
            "verifier_versions": {},
        }
        with pytest.raises(TypeError):
            traaviis.evaluate(harness, "lab", AGENT, runtime_context={})


signals = st.dictionaries(
    st.sampled_from("abcdef"),
    st.tuples(st.floats(-2, 2), st.sampled_from(["pass", "fail"])),
    min_size=1,
)


@given(signals, st.floats(0, 1))
def test_the_score_is_the_exact_sum_of_what_passed_under_its_caps(table, cap):
    states = {name: state for name, (_, state) in table.items()}
    rubric = Reward({name: Signal(weight) for name, (weight, _) in table.items()})
    total = math.fsum(weight for weight, state in table.values() if state == "pass")
    assert reward.score(rubric, states, states, trespassed=False) == (total, "ok")
    rubric.caps = [Cap(Condition(min(table), "fail"), cap)]
    capped = reward.score(rubric, states, states, trespassed=False).reward
    assert capped == (min(total, cap) if states[min(table)] == "fail" else total)
    assert reward.bounds(rubric)[0] <= capped <= reward.bounds(rubric)[1]


@pytest.mark.parametrize(
    ("states", "trespassed", "expected"),
    [
        ({"a": "error", "b": "not_applicable"}, True, (0.0, "invalid")),
        ({"a": "error", "b": "not_applicable"}, False, (None, "error")),
        ({"a": "pass", "b": "not_applicable"}, False, (None, "invalid")),
        ({"a": "not_applicable", "b": "pass"}, False, (0.2, "ok")),
    ],
)
def test_trespass_then_error_then_a_missing_signal_come_before_the_sum(
    states, trespassed, expected
):
    rubric = Reward({"a": Signal(0.1), "b": Signal(0.2)})
    assert reward.score(rubric, states, ["b"], trespassed=trespassed) == expected


def test_a_harness_works_on_after_a_run_that_it_had_to_stop(harness, task):
    def work(number):
        return 1 / number and traaviis.run_agent(harness, task, Agent(["sleep", "60"]))

    with pytest.raises(ZeroDivisionError):
        harness.each(work, [0, 1])
    assert traaviis.evaluate(harness, "lab", AGENT).exit_code == 0
