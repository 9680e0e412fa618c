"""Factorial analysis of variance of a study's results."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from nestwise.errors import InputError, count, unknown
from nestwise.report.summary import Table


def anova(table: pd.DataFrame, outcome: str, factors: Sequence[str]) -> Table:
    """Every main effect and interaction in a balanced table, with η², its share of the total variation.

    With one row a cell the highest interaction serves as error; with more, the variation within cells does.
    Factors with a single level are left out.
    """
    for name in (outcome, *factors):
        if name not in table:
            raise unknown("column", name, table.columns)
    coded = {name: pd.factorize(table[name], use_na_sentinel=False) for name in factors}
    coded = {name: found for name, found in coded.items() if len(found[1]) > 1}
    if not coded:
        raise InputError("No factor varies in these results. Run more conditions, or select fewer.")
    names = list(coded)
    shape = tuple(len(levels) for _, levels in coded.values())
    cell = np.ravel_multi_index([codes for codes, _ in coded.values()], shape)
    y = table[outcome].to_numpy(float, na_value=np.nan)
    sizes = np.bincount(cell[np.isfinite(y)], minlength=np.prod(shape))
    if not np.isfinite(y).all() or sizes.min() != sizes.max():
        raise InputError(
            f"The ANOVA needs {outcome} equally often in every cell, and "
            f"{count(int(np.sum(sizes < max(sizes.max(), 1))), 'cell')} of {len(sizes)} fall short. "
            "Finish the run, or select levels at which it is always defined."
        )
    y = y - y.mean()
    means = (np.bincount(cell, y) / sizes).reshape(shape)

    rows = []
    axes = range(len(shape))
    for term in (term for order in axes for term in combinations(axes, order + 1)):
        effect = means.mean(axis=tuple(set(axes) - set(term)), keepdims=True)
        for axis in term:
            effect = effect - effect.mean(axis=axis, keepdims=True)
        df = int(np.prod([shape[axis] - 1 for axis in term]))
        rows.append((":".join(names[axis] for axis in term), df, len(y) * np.mean(effect**2)))
    notes = []
    if len(y) > means.size:
        rows.append(("error", len(y) - means.size, np.sum((y - means.ravel()[cell]) ** 2)))
    elif len(names) > 1:
        notes.append(f"The interaction {rows[-1][0]} serves as error.")
        rows[-1] = ("error", *rows[-1][1:])

    result = pd.DataFrame(rows, columns=["term", "df", "sum_of_squares"])
    mean_square = result.sum_of_squares / result.df
    error = result.term == "error"
    result["F"] = (mean_square / mean_square.iloc[-1]).where(~error & error.any())
    result["p_value"] = fdtrc(result.df, result.df.iloc[-1], result.F)
    result["eta_squared"] = result.sum_of_squares / result.sum_of_squares.sum()
    return Table.of(result, f"ANOVA of {outcome} (simulated data)", notes)
