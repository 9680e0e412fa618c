"""Performance measures and their Monte Carlo errors.

Each measure is a smooth function of means over replications, so its error is that of the mean of its
influence values. No error assumes that the estimates are normal.
"""

import math
from typing import NamedTuple

import numpy as np

from nestwise.arrays import Bools, Floats

ALPHA = 0.05
MEASURES = (
    "bias",
    "relative_bias",
    "rmse",
    "coverage",
    "mean",
    "empirical_sd",
    "mean_se",
    "se_relative_bias",
    "mse",
    "interval_width",
    "power",
)


class Measure(NamedTuple):
    """A value, and each replication's influence on it."""

    value: float
    influence: Floats

    @property
    def mcse(self) -> float:
        n = len(self.influence)
        return math.sqrt(self.influence @ self.influence / (n * (n - 1))) if n > 1 else math.nan

    def root(self) -> "Measure":
        value = math.sqrt(self.value) if self.value >= 0 else math.nan
        return Measure(value, self.influence / (2 * value) if value else self.influence * 0)

    def over(self, other: "Measure") -> "Measure":
        if not other.value:
            return UNDEFINED
        ratio = self.value / other.value
        if math.isnan(ratio):
            return UNDEFINED
        return Measure(ratio, (self.influence - ratio * other.influence) / other.value)


UNDEFINED = Measure(math.nan, np.empty(0))


def mean(values: Floats, known: Bools | None = None) -> Measure:
    """The mean over the replications where a value is known: by default, where it is finite."""
    known = np.isfinite(values) if known is None else known
    if not (n := np.count_nonzero(known)):
        return UNDEFINED
    value = float(values[known].mean())
    influence = np.where(known, values - value, 0) * len(values) / n
    return Measure(value, influence if n > 1 else influence * math.nan)


def rejections(table: Floats, tests_zero: bool, alpha: float = ALPHA) -> tuple[Bools, Bools]:
    """Which rows of estimate, se, lower, upper and p-value reject zero, and which have a test at all.

    With `tests_zero`, an interval that excludes zero is a rejection where there is no p-value.
    """
    estimate, _, lower, upper, p_value = table.T
    tested = np.isfinite(estimate) & (~np.isnan(p_value) | (~np.isnan(lower) & ~np.isnan(upper) & tests_zero))
    return np.where(np.isnan(p_value), (lower > 0) | (upper < 0), p_value < alpha), tested


def parameter_measures(table: Floats, tests_zero: bool) -> dict[str, float]:
    """`MEASURES` with their errors, from rows of truth, estimate, se, lower, upper and p-value."""
    true_value = _truth(table[:, 0])
    truth, estimate, se, lower, upper, _ = (table := table[np.isfinite(table[:, 1])]).T
    n = len(estimate)
    error = estimate - truth
    interval = ~np.isnan(lower) & ~np.isnan(upper)
    rejected, tested = rejections(table[:, 1:], tests_zero)
    bias = mean(error)
    mse = mean(error**2)
    mean_se = mean(se)
    sd = _sd(estimate if np.isnan(truth).any() else error)
    se_ratio = mean_se.over(sd)
    measures = {
        "bias": bias,
        "relative_bias": bias.over(mean(truth)),
        "rmse": mse.root(),
        "coverage": mean((lower <= truth) & (truth <= upper), interval & ~np.isnan(truth)),
        "mean": mean(estimate),
        "empirical_sd": sd,
        "mean_se": mean_se,
        "se_relative_bias": Measure(se_ratio.value - 1, se_ratio.influence),
        "mse": mse,
        "interval_width": mean(upper - lower, interval & np.isfinite(upper) & np.isfinite(lower)),
        "power": mean(rejected, tested),
    }
    return {
        "truth": true_value,
        **{name: measures[name].value for name in MEASURES},
        **{f"{name}_mcse": measures[name].mcse for name in MEASURES},
        "estimates": n,
        "intervals": int(interval.sum()),
        "tests": int(tested.sum()),
    }


def effect_measures(bias: Floats, mse: Floats) -> dict[str, Measure]:
    """RMSE and SD of the errors in cluster effects, from each replication's mean and mean square."""
    first = mean(bias)
    second = mean(mse)
    variance = max(second.value - first.value**2, 0)
    spread = Measure(variance, second.influence - 2 * first.value * first.influence)
    return {"effect_rmse": second.root(), "effect_sd": spread.root()}


def quintile_kappa(true: Floats, estimated: Floats) -> float:
    """Linearly weighted kappa between true and estimated quintiles.

    Tied true values share the quintile of their middle rank, and the estimates are ranked into groups of
    the same sizes. Tied estimates are spread evenly over the places they share.
    """
    n = len(true)
    quintiles = np.arange(5)
    _, codes, counts = np.unique(true, return_inverse=True, return_counts=True)
    group = (5 * (2 * np.cumsum(counts) - counts) // (2 * n))[codes]
    distance = np.abs(quintiles - np.sort(group)[:, None])  # (places, true quintile)
    _, codes, counts = np.unique(estimated, return_inverse=True, return_counts=True)
    shared = np.add.reduceat(distance, np.cumsum(counts) - counts) / counts[:, None]
    by_chance = distance.mean(axis=0)[group].mean()
    return float(1 - shared[codes, group].mean() / by_chance) if by_chance else math.nan


def _sd(values: Floats) -> Measure:
    n = len(values)
    return mean((values - values.mean()) ** 2 * (n / (n - 1))).root() if n > 1 else UNDEFINED


def _truth(values: Floats) -> float:
    """The mean true value; exactly the value, when it is constant."""
    return float(values[0] + np.mean(values - values[0]))
