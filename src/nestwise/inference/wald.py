"""Wald tests of several coefficients at once."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import special

from nestwise.arrays import Floats
from nestwise.data.expressions import short_name
from nestwise.errors import InputError, unknown
from nestwise.inference.covariance import Quantities
from nestwise.vocabulary import COEFFICIENTS

TESTED = tuple(block for block in COEFFICIENTS if block != "contextual")  # which is between less within


def joint_test(values: Floats, root: Floats, df: float, design: bool = True) -> dict[str, float]:
    """The F test that values with covariance root root' are zero.

    A design-based covariance rests on few degrees of freedom, so the statistic is referred to Hotelling's
    distribution: (df − q + 1) W / (df q) is F(q, df − q + 1).
    """
    scale = np.linalg.norm(root, axis=1) + 1e-300
    axes, sizes, _ = np.linalg.svd(root / scale[:, None], full_matrices=False)
    kept = sizes > 1e-6
    with np.errstate(over="ignore"):  # an error of zero makes the statistic infinite
        chi2 = float((((values / scale) @ axes[:, kept] / sizes[kept]) ** 2).sum())
    q = int(kept.sum())
    left = df - (q - 1) if design else df
    if left <= 0 or not q:
        return {"chi2": chi2, "F": np.nan, "df": q, "df_error": np.nan, "p_value": np.nan}
    statistic = chi2 / q * (left / df if np.isfinite(df) else 1)
    p_value = float(special.fdtrc(q, left, statistic) if np.isfinite(df) else special.chdtrc(q, chi2))
    return {"chi2": chi2, "F": statistic, "df": q, "df_error": left, "p_value": p_value}


def wald_test(found: Quantities, terms: Sequence[str], block: str | None, design_df: float) -> pd.DataFrame:
    """A term stands for all its columns, in every class: ``region`` for ``region[T.b]`` and the rest."""
    if not terms:
        raise InputError("Name the terms to test, as in fit.wald('x', 'z').")
    blocks = TESTED if block is None else (block,)
    tested = [label.term or "" if label.block in blocks else None for label in found.labels]
    names = [{_factors(term), _factors(whole_term(term))} if term else set() for term in tested]
    for term in terms:
        if not any(_factors(term) in known for known in names):
            raise unknown("term", term, dict.fromkeys(map(whole_term, filter(None, tested))))
    chosen = np.array([not known.isdisjoint(map(_factors, terms)) for known in names])
    if block is None and any(label.block == "contextual" and label.term in terms for label in found.labels):
        raise InputError(
            "A contextual predictor has three effects. Say which: block='within', 'between' or 'contextual'."
        )
    if found.undetermined[chosen].any() or not np.isfinite(found.root[chosen]).all():
        raise InputError("Some of these coefficients have no standard error, so they cannot be tested. See the notes.")
    test = joint_test(found.values[chosen], found.root[chosen], found.df[chosen].min(), np.isfinite(design_df))
    return pd.DataFrame([test], pd.Index([", ".join(terms)], name="terms"))


def _factors(term: str) -> frozenset[str]:
    return frozenset(map(short_name, term.split(":")))


def whole_term(column: str) -> str:
    """``region`` for ``region[T.b]``."""
    return re.sub(r"\[.*?\]", "", column)
