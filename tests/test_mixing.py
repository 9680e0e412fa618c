"""The chains' diagnostics, against ArviZ."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.signal import lfilter

from nestwise.inference.bayes.diagnostics import diagnose


def simulated_chains(chains, draws, memory):
    return lfilter([1], [1, -memory], np.random.default_rng(draws).normal(size=(chains, draws)))


@pytest.mark.parametrize(
    "values",
    [
        simulated_chains(4, 1000, 0),
        simulated_chains(4, 1000, 0.95),
        simulated_chains(3, 400, -0.6),
        simulated_chains(2, 20, 0.3),
        simulated_chains(4, 500, 0.5).round(),
        np.exp(3 * simulated_chains(8, 300, 0.7)),
        simulated_chains(4, 600, 0.5) * np.arange(1, 5)[:, None],
    ],
    ids=["independent", "slow", "antithetic", "short", "tied", "skewed", "unequal spreads"],
)
def test_diagnostics_match_arviz(values):
    tail = array_stats.ess(values, method="tail", prob=(0.05, 0.95))
    np.testing.assert_allclose(
        diagnose(values[..., None])[0], [array_stats.rhat(values), array_stats.ess(values), tail]
    )


def test_chains_that_stay_apart_fail_and_a_nan_gives_no_diagnostics():
    apart = simulated_chains(4, 500, 0) + 3 * np.arange(4)[:, None]
    broken = np.where(np.arange(500) == 7, np.nan, apart)
    first, second = diagnose(np.stack([apart, broken], axis=2))
    assert first[0] > 2 and first[1] == pytest.approx(array_stats.ess(apart), rel=0.01)
    assert np.isnan(second).all()
