"""Our few statistics, against scipy."""

import itertools

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats

from traaviis.runs.paired import pair, paired_statistics
from traaviis.runs.summary import pass_at, summarize, wilson_interval


def entries(*rewards_by_task):
    return [
        {
            "task_id": f"t{task}",
            "reward": reward,
            "solved": reward == 1,
            "ending": "finished",
            "flooded": False,
        }
        | {"status": "error" if reward is None else "ok"}
        for task, rewards in enumerate(rewards_by_task)
        for reward in rewards
    ]


@given(st.integers(0, 300), st.integers(1, 300))
def test_the_interval_of_a_mean_is_wilsons(solved, failed):
    theirs = stats.binomtest(solved, solved + failed).proportion_ci(method="wilson")
    assert wilson_interval(solved / (solved + failed), solved + failed, (0, 1)) == pytest.approx(
        theirs, abs=1e-12
    )


@given(st.lists(st.integers(-20, 20).map(lambda n: n / 20), min_size=2, max_size=60))
def test_fractional_differences_get_the_paired_t_test(differences):
    assume(len({abs(each) for each in differences if each}) > 1)
    ours, theirs = paired_statistics(differences, 100), stats.ttest_1samp(differences, 0)
    assert (ours["test"], ours["p_value"]) == ("paired_t", pytest.approx(theirs.pvalue))
    assert ours["interval"] == pytest.approx(theirs.confidence_interval(), abs=1e-8)


@pytest.mark.parametrize("shift", [0, 0.001, 0.3])
def test_the_t_test_holds_for_very_many_tasks(shift):
    differences = [(number % 7 - 3) / 10 + shift for number in range(70_000)]
    ours, theirs = paired_statistics(differences, 1), stats.ttest_1samp(differences, 0)
    assert ours["p_value"] == pytest.approx(theirs.pvalue, abs=1e-9)
    assert ours["interval"] == pytest.approx(theirs.confidence_interval(), abs=1e-9)


@given(st.integers(1, 400), st.integers(0, 400), st.integers(0, 9))
def test_pass_and_fail_get_the_exact_sign_test(wins, losses, ties):
    ours = paired_statistics([1] * wins + [-1] * losses + [0] * ties, 1)
    assert (ours["wins"], ours["losses"], ours["ties"]) == (wins, losses, ties)
    assert (ours["test"], ours["p_value"]) == (
        "exact_sign",
        pytest.approx(stats.binomtest(wins, wins + losses).pvalue),
    )


def test_equal_differences_claim_no_certainty():
    least_share = stats.binomtest(7, 7).proportion_ci(method="exact").low
    assert paired_statistics([1] * 7, 1)["interval"] == pytest.approx([2 * least_share - 1, 1])
    assert paired_statistics([0] * 7, 1)["interval"] == pytest.approx(
        [least_share - 1, 1 - least_share]
    )


@given(st.lists(st.booleans(), min_size=1, max_size=7), st.integers(1, 7))
def test_pass_at_k_is_the_share_of_subsets_that_hold_a_pass(attempts, k):
    assume(k <= len(attempts))
    subsets = [any(subset) for subset in itertools.combinations(attempts, k)]
    assert pass_at(k, len(attempts), sum(attempts)) == pytest.approx(sum(subsets) / len(subsets))


def test_repeats_of_one_task_are_one_cluster():
    once, often = entries([1], [0], [1]), entries([1] * 9, [0] * 9, [1] * 9)
    assert summarize(once, 1, (0, 1))["interval"] == summarize(often, 9, (0, 1))["interval"]
    assert summarize(often, 9, (0, 1))["pass_at_k"] == dict.fromkeys(["1", "5", "9"], 0.666667)
    assert (
        pair(entries([0], [0], [0]), often, 1)["paired"]
        == pair(entries([0], [0], [0]), once, 1)["paired"]
    )


def test_a_null_reward_is_unmatched_and_never_zero():
    report = pair(entries([1], [None], [0], [1]), entries([0], [1], [0]), 1)
    assert [row["task_id"] for row in report["flipped"]] == ["t0"]
    assert [row["reason"] for row in report["unmatched"]] == [
        "unscored on the left",
        "absent on the right",
    ]
    assert (report["paired"]["tasks"], report["paired"]["mean_difference"]) == (2, -0.5)
