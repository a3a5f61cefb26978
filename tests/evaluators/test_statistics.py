import itertools
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import cohen_kappa_score

from benchmarks import spot_checks
from evaluators.statistics import corrected_pass_rate, detect_regression, pass_rate
from evaluators.statistics.agreement import Agreement
from evaluators.statistics.intervals import compute_stratified_rate, pool_samples
from evaluators.statistics.regression import compute_min_detectable_drop, is_flaky
from evaluators.statistics.student_t import compute_t_quantile, compute_t_tail, estimate_mean_difference
from tests.support.data import get_shared_data_path, read_jsonl
from tests.support.messages import raises_error


def parse_run(outcomes):
    """1 passed, 0 failed, and anything else was not graded."""
    return {index: outcome == "1" for index, outcome in enumerate(outcomes) if outcome in "01"}


@pytest.mark.parametrize(("broke", "fixed"), [(0, 0), (5, 0), (6, 0), (16, 3), (3, 16), (700, 620), (40, 40)])
def test_one_baseline_run_gives_mcnemars_test(broke, fixed):
    regression = detect_regression(
        [parse_run("1" * broke + "0" * fixed + "10")], parse_run("0" * broke + "1" * fixed + "10")
    )
    p_drop, p_gain = (stats.binom.sf(count - 1, broke + fixed, 0.5) for count in (broke, fixed))
    status = "regressed" if p_drop <= 0.025 else "improved" if p_gain <= 0.025 else "unchanged"
    assert (regression.status, regression.broke, regression.fixed) == (status, broke, fixed)
    assert regression.p_value == pytest.approx(p_gain if status == "improved" else p_drop)


def test_seven_baseline_runs_give_a_poisson_binomial_total():
    rng = random.Random(1)
    runs = [{case: rng.random() < 0.8 - 0.1 * (run_index == 7) for case in range(80)} for run_index in range(8)]
    pass_rates = [np.mean([outcomes[case] for outcomes in runs]) for case in range(80)]
    expected = stats.poisson_binom(pass_rates).cdf(sum(runs[-1].values()))
    assert detect_regression(runs[:-1], runs[-1]).p_value == pytest.approx(expected)


@pytest.mark.slow
@given(st.lists(st.text("01", min_size=6, max_size=6), min_size=3, max_size=5), st.booleans())
def test_groups_and_confirmations_match_exhaustive_enumeration(run_outcomes, is_confirmed):
    current_count = 2 if is_confirmed else 1
    units = [[outcomes[index : index + 2].count("1") for outcomes in run_outcomes] for index in (0, 2, 4)]
    totals = [
        sum(map(sum, assignment))
        for assignment in itertools.product(*(itertools.combinations(unit, current_count) for unit in units))
    ]
    observed = sum(sum(unit[-current_count:]) for unit in units)
    runs, groups = list(map(parse_run, run_outcomes)), {case: case // 2 for case in range(6)}
    regression = detect_regression(
        runs[:-current_count], runs[-current_count], groups, runs[-1] if is_confirmed else None
    )
    as_extreme = [total >= observed if regression.status == "improved" else total <= observed for total in totals]
    assert regression.p_value == pytest.approx(np.mean(as_extreme))


def test_broke_and_fixed_count_against_the_majority_and_the_latest_run_breaks_a_tie():
    regression = detect_regression([parse_run("1010-"), parse_run("1001-"), parse_run("01---")], parse_run("01001"))
    assert (regression.broke, regression.fixed) == (2, 1)


def test_only_cases_graded_on_both_sides_count():
    assert detect_regression([], parse_run("11")).status == "not_comparable"
    assert detect_regression([parse_run("11--")], parse_run("--00")).status == "not_comparable"
    assert detect_regression([{"a": True, "b": None}], {"a": None, "b": False}).status == "not_comparable"
    assert detect_regression(
        [parse_run("1-"), parse_run("11"), parse_run("1-")], parse_run("00")
    ).p_value == pytest.approx(1 / 4 * 1 / 2)


def test_cases_in_one_group_count_as_one_unit():
    history, current = [parse_run("1" * 40)] * 7, parse_run("0" * 10 + "1" * 30)
    assert detect_regression(history, current).status == "regressed"
    regression = detect_regression(history, current, {case: case // 10 for case in range(40)})
    assert (regression.status, regression.broke, regression.p_value) == ("unchanged", 10, 1 / 8)


def test_a_group_keeps_its_history_when_a_case_is_added():
    history = [parse_run("11-")] * 6 + [parse_run("111")]
    assert detect_regression(history, parse_run("000"), dict.fromkeys(range(3), "passage")).p_value == 1 / 8


def test_a_confirmation_decides_at_the_stricter_level():
    history, regressed_run = [parse_run("1" * 20)] * 7, parse_run("00" + "1" * 18)
    assert detect_regression(history, regressed_run).status == "regressed"
    assert detect_regression(history, regressed_run, confirmation=history[0]).status == "unchanged"
    assert detect_regression(history, regressed_run, confirmation=regressed_run).p_value == pytest.approx(1 / 36**2)


def test_minimum_detectable_drop():
    all_passed = parse_run("1" * 20)
    assert [compute_min_detectable_drop([all_passed] * runs, all_passed) for runs in (1, 7)] == [6, 2]
    assert compute_min_detectable_drop([parse_run("111")], parse_run("111")) is None
    rng = random.Random(0)
    rates = [1] * 144 + [0] * 16 + [rng.uniform(0.3, 0.9) for _ in range(40)]
    run_count = [{case: rng.random() < rate for case, rate in enumerate(rates)} for _ in range(8)]
    # The simulation catches ten broken cases a little over four times in five.
    assert compute_min_detectable_drop(run_count[:7], run_count[7]) in (9, 10, 11)


def test_one_failure_is_not_flaky():
    assert [is_flaky(parse_run(outcomes).values()) for outcomes in ("11011111", "11011110")] == [False, True]


@pytest.mark.parametrize("degrees_of_freedom", [*range(1, 20), 500, 50_001])
def test_student_t_matches_scipy(degrees_of_freedom):
    expected = stats.t(degrees_of_freedom)
    for t in (-6, -2.5, 0, 0.7, 2.5, 9):
        assert compute_t_tail(t, degrees_of_freedom) == pytest.approx(expected.sf(t), abs=1e-12)
    for probability in (0.025, 0.5, 0.6, 0.975, 0.9995):
        assert compute_t_quantile(probability, degrees_of_freedom) == pytest.approx(expected.ppf(probability), rel=1e-8)


@pytest.mark.parametrize("cases", [2, 3, 5, 6, 30, 500])
def test_paired_interval_matches_the_t_test(cases):
    differences = np.random.default_rng(cases).normal(size=cases)
    interval = estimate_mean_difference([[difference] for difference in differences])
    expected = stats.ttest_1samp(differences, 0).confidence_interval()
    assert interval.high - interval.low == pytest.approx(expected.high - expected.low, rel=1e-8)
    assert interval.value == pytest.approx(differences.mean())
    assert estimate_mean_difference([[difference] * 3 for difference in differences]).high == pytest.approx(
        interval.high
    )


def test_kappa_matches_scikit_learn():
    verdicts, labels = [1, 1, 1, 0, 0, 1, 0, 1], [1, 0, 1, 0, 1, 1, 1, 1]
    agreement = Agreement.from_verdicts(zip(map(bool, verdicts), map(bool, labels), strict=True))
    assert (agreement.wrong_passes, agreement.wrong_failures) == (1, 2)
    assert agreement.kappa == pytest.approx(cohen_kappa_score(verdicts, labels))
    assert Agreement(right_passes=3).kappa is None


def test_pass_rate_has_the_wilson_interval():
    expected, rate = stats.binomtest(163, 200).proportion_ci(method="wilson"), pass_rate(163, 200)
    assert (rate.low, rate.high) == pytest.approx(tuple(expected))


def test_the_corrected_rate_weights_each_verdict_by_its_size():
    judged = [True] * 900 + [False] * 100
    rate = corrected_pass_rate(
        judged, {index: index > 0 for index in range(10)} | {index: index < 905 for index in range(900, 910)}
    )
    assert rate.low < rate.value == pytest.approx(0.9 * 0.9 + 0.1 * 0.5)
    unaudited_passes = corrected_pass_rate(judged, dict.fromkeys(range(900, 1000), False))
    assert (unaudited_passes.low, unaudited_passes.high) == pytest.approx((0, 0.9))
    fully_audited = corrected_pass_rate([True, False], {0: False, 1: True})
    assert (fully_audited.low, fully_audited.value, fully_audited.high) == (0.5, 0.5, 0.5)


def test_pooled_labels_are_weighted_by_their_runs_row_counts():
    # Seventeen runs with ten false failures, and three outages with 98 true ones.
    passes = pool_samples([(90, [True] * 2)] * 17 + [(2, [True] * 2)] * 3)
    failures = pool_samples([(10, [True] * 2)] * 17 + [(98, [False] * 2)] * 3)
    assert compute_stratified_rate(passes, failures).value == pytest.approx(0.853)
    assert failures.audited_count < 15


@pytest.mark.parametrize(
    ("judged", "audited", "code"),
    [([], {}, "statistics.no_rows"), ([True], {1: True}, "statistics.index"), ([True], {-1: True}, "statistics.index")],
)
def test_the_corrected_rate_rejects_missing_rows(judged, audited, code):
    with raises_error(code):
        corrected_pass_rate(judged, audited)


@pytest.mark.slow
def test_interval_from_fifty_spot_checks_covers_the_true_rate():
    coverage, width = spot_checks.measure_coverage(read_jsonl(get_shared_data_path("labelled/evouna_nq.jsonl")))
    assert coverage >= 0.93
    assert width < 0.20
