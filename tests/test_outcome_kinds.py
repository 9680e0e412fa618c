"""An outcome that cannot be normal within classes is not split into normal ones. The data are simulated."""

import numpy as np
import pandas as pd
import pytest

import nestwise as nw

RNG = np.random.default_rng(0)
PERSON, TIME = np.repeat(np.arange(300), 4), np.tile(np.arange(4), 300)
FAST = (RNG.random(300) < 0.25)[PERSON]
LEVEL = RNG.normal(size=300)[PERSON] + 0.3 * TIME
SCORE = LEVEL + RNG.normal(0, 0.8, len(TIME))
MIXED = SCORE + FAST * (3 + TIME)


def curves(y, classes=2, formula="y ~ t + (1 | id)"):
    data = pd.DataFrame({"id": PERSON, "t": TIME, "y": y})
    return nw.growth(formula, data, person="id", classes=classes, starts=2 if classes > 1 else None)


def profiles(item, classes=2):
    data = pd.DataFrame({"u": item, "v": MIXED})
    return nw.lca(["u", "v"], data, continuous=["u", "v"], classes=classes, starts=2 if classes > 1 else None)


def doubts(fit):
    return [note for note in fit.notes if "describe that shape" in note]


REFUSED = {
    "0 and 1": (1 * (SCORE > 0), "binary.*binomial"),
    "1 and 2": (1 + (SCORE > 0), "binary"),
    "logical": (SCORE > 1, "binary"),
    "rare events": (RNG.poisson(np.exp(0.5 * LEVEL - 1)), "count.*poisson"),
    "counts": (RNG.poisson(np.exp(0.5 * LEVEL + 1)), "count.*poisson"),
    "counts without zeros": (RNG.poisson(np.exp(0.5 * LEVEL + 3)), "count.*poisson"),
    "overdispersed counts": (RNG.negative_binomial(2, 2 / (2 + np.exp(0.3 * LEVEL + 2))), "count.*poisson"),
    "floor": (np.maximum(SCORE, np.quantile(SCORE, 0.1)), "heaped at its floor: 10%"),
    "floor above a slip": (np.r_[-20, np.maximum(SCORE, 0)[1:]], "heaped at its floor"),
    "floor after arithmetic": (np.maximum(SCORE, -0.3) + LEVEL - LEVEL, "heaped at its floor"),
    "0 and 1 with a slip": (np.r_[-1, 1 * (SCORE > 0)[1:]], "binary"),
    "rounded floor": (np.maximum(np.round(10 + 4 * SCORE), 8), "floor"),
    "ceiling": (np.minimum(80 + 15 * SCORE, 100), "ceiling.* are 100"),
    "zeros or amounts": (np.exp(SCORE) * (LEVEL > 0), "floor"),
    "logged counts": (np.log1p(RNG.poisson(np.exp(0.5 * LEVEL - 1))), "floor"),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_other_kinds_of_outcome_get_one_curve_only(kind):
    y, message = REFUSED[kind]
    with pytest.raises(nw.InputError, match=message):
        curves(y)
    assert not doubts(curves(y, classes=1))


def test_a_heap_between_the_ends_is_noted():
    unchanged = np.where(np.arange(len(MIXED)) % 3 == 0, 0, MIXED)
    for fit in (curves(unchanged), profiles(unchanged)):
        assert "heaped at one value: 33% of its values are 0" in doubts(fit)[0]


def test_computed_outcomes_are_checked_too():
    with pytest.raises(nw.InputError, match="binary"):
        curves(SCORE, formula="I(y > 0) ~ t + (1 | id)")


@pytest.mark.parametrize(
    "y",
    [MIXED, np.round(500 + 100 * MIXED), np.round(20 + 3 * MIXED), RNG.binomial(30, 1 / (1 + np.exp(-0.6 * LEVEL)))],
    ids=["continuous", "scaled", "whole numbers", "number correct"],
)
def test_ordinary_scores_are_fitted_without_a_doubt(y):
    assert not doubts(curves(y))


@pytest.mark.parametrize(
    ("y", "shape"),
    [
        (np.minimum(SCORE, np.quantile(SCORE, 0.95)), "ceiling: 5%"),
        (np.round(2 * (MIXED - MIXED.min())), "skewed like a count"),  # but its skew is that of a small, high class
    ],
    ids=["slight ceiling", "skewed score"],
)
def test_doubtful_scores_are_fitted_with_a_note(y, shape):
    (note,) = doubts(curves(y))
    assert shape in note


@pytest.mark.parametrize(
    ("item", "message"),
    [(np.where(TIME, 1 + 4 * FAST, np.nan), "'u' is binary"), (np.maximum(SCORE, 0), "'u' is heaped at its floor")],
    ids=["binary", "floor"],
)
def test_other_kinds_of_item_make_no_profiles(item, message):
    with pytest.raises(nw.InputError, match=message):
        profiles(item)
    assert profiles(item, classes=1).converged


@pytest.mark.parametrize("rate", [1, 4])
def test_counts_as_items_get_a_note(rate):
    (note,) = doubts(profiles(np.random.default_rng(1).poisson(rate * (1 + FAST))))
    assert "u is skewed like a count" in note


@pytest.mark.parametrize("lowest", [0, 1])
def test_ratings_make_profiles(lowest):
    assert not doubts(profiles(lowest + np.clip(np.round(SCORE + FAST), 0, 4)))
