"""Bivariate residuals: which pairs of items depend on each other within the classes."""

from functools import partial
from itertools import combinations, pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nestwise.arrays import Bools, Floats
from nestwise.engine.numerics.compiled import computing
from nestwise.engine.numerics.workers import spread
from nestwise.errors import InputError, some
from nestwise.inference.totals import design_effect
from nestwise.models.lca.model import LatentClassModel
from nestwise.models.mixtures.result import MixtureFit
from nestwise.options import at_least, checked
from nestwise.report.summary import Table

MOST_ITEMS = 300
LARGE = 4  # about the 5% point of χ² on one df


@checked
def bivariate_residuals(fit: MixtureFit, *, bootstrap: int = 0, seed: int | None = None) -> Table:
    """For each pair of items, the association that the classes leave unexplained, largest first.

    A residual is a χ² statistic over its df, and under a survey also over its design effect.

    Parameters
    ----------
    fit
        A fit of ``lca``.
    bootstrap
        If positive, add p-values from so many simulated data sets.
    seed
        The seed of the simulation.
    """
    at_least(0, bootstrap=bootstrap)
    if not isinstance(fit.model, LatentClassModel):
        raise InputError("Bivariate residuals are for fits of lca.")
    names = [*fit.model.coding.categories, *fit.model.coding.continuous]
    if not 2 <= len(names) <= MOST_ITEMS:
        raise InputError(f"Bivariate residuals need between 2 and {MOST_ITEMS} items.")
    residuals, df = _residuals(fit)
    table = pd.DataFrame(combinations(names, 2), columns=["item_1", "item_2"]).assign(residual=residuals, df=df)
    if bootstrap:
        if fit.sample.survey:
            raise InputError("The bootstrap is not valid under a survey design, which simulated data do not reproduce.")
        seeds = np.random.SeedSequence(seed or 0).spawn(bootstrap)
        draws = np.array(spread(partial(_draw, fit), seeds, "Bootstrap draws"))
        table["p_value"] = (1 + (draws >= residuals).sum(axis=0)) / (1 + np.isfinite(draws).sum(axis=0))
    table = table.sort_values("residual", ascending=False, ignore_index=True)
    notes = []
    if large := [f"{row.item_1} with {row.item_2}" for row in table[table["residual"] > LARGE].itertuples()]:
        notes.append(
            f"Residuals above {LARGE} point to local dependence: {some(large)}. Add a class, or merge or drop one "
            "of the items."
        )
    return Table.of(table, "Bivariate residuals", notes)


def _draw(fit: MixtureFit[Any], seed: np.random.SeedSequence) -> Floats:
    search = {"starts": 8} if len(fit.labels()) > 1 else {}
    try:
        return _residuals(fit.refit(fit.simulate(np.random.default_rng(seed)), **search))[0]
    except InputError:
        return np.nan * _residuals(fit)[0]


def _residuals(fit: MixtureFit[LatentClassModel]) -> tuple[Floats, Floats]:
    with computing():
        parts = [_statistics(estimate.model, estimate.optimum.theta) for estimate in fit.estimates]
    return np.mean([part[:, 0] / part[:, 1] for part in parts], axis=0), parts[0][:, 1].astype(int)


def _statistics(model: LatentClassModel, theta: Floats) -> Floats:
    """Pearson's χ² for two categorical items. With a continuous one, the score statistic of a covariance."""
    assert model.posterior is not None
    posterior, weights = model.posterior.classes, model.mixture.people.overall_weights
    found = []
    for a, b in combinations(_items(model, theta), 2):  # categorical items come first
        answered = a.answered & b.answered
        both = weights * answered
        df = max(len(a.values) - 1, 1) * max(len(b.values) - 1, 1)
        if len(b.values) > 1:
            observed = (a.values * both) @ b.values.T
            expected = a.means.T * (posterior @ both) @ b.means
            statistic = ((observed - expected) ** 2 / (expected + 1e-10)).sum()
        else:
            products = _products(a, b, posterior)
            statistic = products @ both @ np.linalg.pinv((products * both) @ products.T) @ (products @ both)
        if model.sample.survey:
            statistic /= design_effect((_products(a, b, posterior) * answered).T, weights, model.weighting)
        found.append((statistic, df))
    return np.array(found)


def _products(a: "_Item", b: "_Item", posterior: Floats) -> Floats:
    """Each person's products of two items' deviations from their class means: (df, persons)."""
    of_a, of_b = ((item.values - item.means[:, :, None])[:, : max(len(item.values) - 1, 1)] for item in (a, b))
    return np.einsum("kn,kan,kbn->abn", posterior, of_a, of_b).reshape(-1, posterior.shape[1])


class _Item(NamedTuple):
    """A categorical item has an indicator for each category, and a continuous one a single column."""

    values: Floats  # (columns, persons)
    means: Floats  # (classes, columns)
    answered: Bools  # (persons,)


def _items(model: LatentClassModel, theta: Floats) -> list[_Item]:
    blocks = model.mixture.layout.split(theta[None])
    answers = model.answers
    indicators = answers.take(np.arange(model.sample.n_persons)).indicators
    probabilities = model.items.probabilities(blocks)[0]
    categorical = [
        _Item(indicators[first:last], probabilities[:, first:last], codes >= 0)
        for (first, last), codes in zip(pairwise(model.items.edges), answers.codes, strict=True)
    ]
    continuous = [
        _Item(np.nan_to_num(values)[None], means[:, None], np.isfinite(values))
        for values, means in zip(answers.values, blocks["means"][0].T, strict=True)
    ]
    return categorical + continuous
