"""Intervals and significance tests, against SciPy, worked examples and simulation."""

import numpy as np
import pytest
from scipy import stats

from torsor.experiments.statistics import adjust_p_values, compute_interval, compute_paired_test


def test_interval_uses_students_t():
    assert compute_interval([1.0, 2.0, 3.0]) == pytest.approx((2, 4.303 / np.sqrt(3)), abs=1e-3)
    assert compute_interval([0.5]) == (0.5, None)


def test_one_seed_equals_paired_t_test_on_cluster_means():
    first, second = np.random.default_rng(0).random((2, 1, 60))
    expected = stats.ttest_rel(first.reshape(2, 30).mean(0), second.reshape(2, 30).mean(0))
    actual = compute_paired_test(first, second, np.tile(np.arange(30), 2))
    assert actual.p_value == pytest.approx(expected.pvalue)
    assert actual.difference + actual.error == pytest.approx(expected.confidence_interval().high)


def test_variance_of_seeds_alone_equals_welchs_test():
    first, second = np.array([0.3, 0.32, 0.35]), np.array([0.28, 0.31, 0.3, 0.25])
    actual = compute_paired_test(*(np.repeat(means[:, None], 9, 1) for means in (first, second)), np.arange(9))
    assert actual.p_value == pytest.approx(stats.ttest_ind(first, second, equal_var=False).pvalue)


@pytest.mark.parametrize(("effect", "minimum_rate", "maximum_rate"), [(0, 0, 0.07), (0.15, 0.9, 1)])
def test_rejection_rate_with_variance_between_seeds(effect, minimum_rate, maximum_rate):
    rng = np.random.default_rng(0)

    def sample_metrics():
        return rng.normal(0, 0.03, (3, 1)) + rng.normal(0, 0.1, (3, 400)) + rng.normal(0, 0.1, 400)

    tests = [compute_paired_test(sample_metrics() + effect, sample_metrics(), np.arange(400)) for _ in range(300)]
    assert minimum_rate <= np.mean([test.p_value < 0.05 for test in tests]) <= maximum_rate


def test_degenerate_samples_give_no_nan():
    ones = np.ones((2, 4))
    assert compute_paired_test(ones, ones, np.arange(4)) == (0, 0, 1)
    assert compute_paired_test(ones, ones / 2, np.zeros(4, int)) == (0.5, None, None)


def test_holm_adjustment_is_monotone_and_keeps_order():
    assert adjust_p_values([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])
    assert adjust_p_values([0.7, 0.8]) == [1, 1]
    assert adjust_p_values([]) == []
