"""Likelihood-ratio tests: whether two fits are nested, and the plain, boundary and scaled tests."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from nestwise.arrays import Floats
from nestwise.engine.numerics.compiled import computing
from nestwise.inference.covariance import Estimate
from nestwise.inference.model import Model
from nestwise.inference.sandwich import design_deviations, influence
from nestwise.parameters.names import Label, Range
from nestwise.vocabulary import ON_OUTCOME


def _key(label: Label, model: Model) -> tuple[Any, ...]:
    """A parameter's identity, however its grouping and its interaction are written."""
    units = {level.name: tuple(np.sort(level.sizes)) for level in model.sample.levels} if label.group else {}
    columns = model.design_columns
    parts = frozenset(
        (frozenset(piece.name for piece in columns[term].pieces) if term in columns else term, latent_class)
        for term, latent_class in label.pair or [(label.term, None)]
    )
    return label.block, units.get(label.group or ""), parts


def _freedoms(estimate: Estimate[Model]) -> set[tuple[Any, ...]]:
    """What is estimated, and what of it differs by class or by wave."""
    found: set[tuple[Any, ...]] = {("model", freedom) for freedom in estimate.model.freedoms()}
    for label in estimate.parameters.labels:
        keys = [_key(label, estimate.model)]
        if label.block == "residual":  # a residual variance for each wave includes one for all
            keys.append(_key(label._replace(term=None), estimate.model))
        differs_by = [by for by in ("latent_class", "cluster_class") if getattr(label, by) is not None]
        found |= {*keys, *((*key, by) for key in keys for by in differs_by)}
    return found


def nested(small: Estimate[Model], large: Estimate[Model]) -> bool:
    if small.model.restrictions() != large.model.restrictions():
        return False
    lacking = _freedoms(small) - _freedoms(large)
    a, b = small.model.mean_design(), large.model.mean_design()
    if a is None or b is None:
        return not lacking
    order_a, order_b = np.argsort(small.model.sample.rows), np.argsort(large.model.sample.rows)
    if not np.allclose(small.model.outcomes()[:, order_a], large.model.outcomes()[:, order_b]):
        return not lacking
    a, b = a[:, order_a], b[:, order_b]  # the span decides, so that x is nested in poly(x, 2)
    spanned = np.allclose(((a @ b.T / b.shape[1]) ** 2).sum(axis=1), 1, atol=1e-8, rtol=0)
    return spanned and all(key[0] in ON_OUTCOME for key in lacking)


def likelihood_ratio(small: Estimate[Model], large: Estimate[Model]) -> dict[str, Any]:
    """A single added variance halves the weight of the last degree of freedom; several make the test cautious."""
    df = large.model.n_params(large.optimum) - small.model.n_params(small.optimum)
    statistic = max(2 * (large.model.loglik(large.optimum) - small.model.loglik(small.optimum)), 0.0)
    known = {_key(label, small.model) for label in small.parameters.labels}
    added = np.array([_key(label, large.model) not in known for label in large.parameters.labels])
    new = [label for label, fresh in zip(large.parameters.labels, added, strict=True) if fresh]
    variances = sum(label.block == "variance" and label.range is Range.VARIANCE for label in new)
    name, efficiency, df_error = "likelihood ratio", 1.0, np.inf
    if large.design_based:
        statistic *= large.model.objective_scale
        with computing():
            scale, efficiency, df_error = _design_effect(small, large, added if added.sum() == df else None)
        if not scale > 0:
            return {"df": df, "test": "no valid scaling; use wald()"}
        name = f"scaled by {scale:.3g}"
        statistic = statistic / scale

    def tail(df: float) -> float:
        if not df:
            return float(statistic < 1e-6)
        return float(special.fdtrc(df * efficiency, min(df_error, 1e9), statistic / df))

    p_value = (tail(df) + tail(df - 1)) / 2 if variances == 1 else tail(df)
    if variances:
        name += ", at the boundary" if variances == 1 else ", cautious at the boundary"
    return {"chi2": statistic, "df": df, "p_value": p_value, "test": name}


def _design_effect(small: Estimate[Model], large: Estimate[Model], added: Floats | None) -> tuple[float, float, float]:
    """The mean design effect of the tested parameters, how even the effects are, and the error df.

    This is Rao and Scott's second-order correction. Where the added parameters cannot be singled out, or
    are on a boundary, it is Satorra and Bentler's difference of traces.
    """
    model, optimum = large.model, large.optimum
    if added is not None:
        naive = replace(large, root=optimum.spectrum.root, replicates=None).parameters.root[added]
        if (np.linalg.norm(naive, axis=1) > 0).all() and not large.parameters.undetermined[added].any():
            whitening = np.linalg.inv(np.linalg.cholesky(naive @ naive.T))
            deviations = whitening @ large.parameters.root[added]
            if large.replicates is None:
                moves = design_deviations(influence(model, optimum), model.weighting.units).T
                deviations = whitening @ replace(large, root=moves).parameters.root[added]
            effects = np.linalg.eigvalsh(deviations @ deviations.T)
            evenness = effects.mean() ** 2 / (effects**2).mean()
            return effects.mean(), evenness, effective_df(deviations, large.df)
    traces = []
    for estimate in (small, large):
        assert estimate.root is not None
        root = estimate.root[estimate.optimum.free]
        traces.append((root * (estimate.optimum.information @ root)).sum())
    df = model.n_params(optimum) - small.model.n_params(small.optimum)
    return (traces[1] - traces[0]) / df, 1.0, large.df


def effective_df(deviations: Floats, design_df: float) -> float:
    """How many degrees of freedom a variance has that is summed from these deviations (any, units).

    Unequal weights let a few units carry the sum, and it is then as noisy as one from far fewer.
    """
    squares = (deviations**2).sum(axis=0)
    return float(min(design_df * len(deviations), squares.sum() ** 2 / (squares**2).sum() * 2))
