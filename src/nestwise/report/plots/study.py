"""A Monte Carlo study's performance, by condition and method."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from nestwise.errors import InputError, unknown
from nestwise.report.naming import stored_names
from nestwise.report.plots import canvas
from nestwise.report.plots.canvas import Plot
from nestwise.report.plots.intervals import whiskers
from nestwise.report.selection import rows_where

MOST_PANELS = 36
TARGETS = {"bias": 0.0, "relative_bias": 0.0, "se_relative_bias": 0.0, "coverage": 0.95}
CAPITALS = {"rmse", "mse", "sd", "se"}


def performance(
    table: pd.DataFrame, measure: str, factors: Sequence[str], x: str | None, where: Mapping[str, Any]
) -> Plot:
    """A measure against the factor ``x``: a line per method, and a panel per parameter and other condition.

    ``table`` is a study's performance or its scores, and ``where`` selects its rows.
    """
    rows = _selected(table, measure, where)
    varying = [name for name in factors if rows[name].nunique(dropna=False) > 1]
    if x is not None and x not in factors:
        raise unknown("condition", x, factors)
    x = x or max(varying, key=lambda name: rows[name].nunique(), default="method")
    keys = [name for name in varying if name != x]
    titles = [", ".join(f"{name} = {value}" for name, value in row.items()) for row in rows[keys].to_dict("records")]
    several = rows["name"].nunique() > 1
    rows = rows.assign(conditions=titles or "")
    parts = [part for _, named in rows.groupby("name", sort=False) for part in named.groupby("conditions", sort=False)]
    if len(parts) > MOST_PANELS:
        raise InputError(
            f"The plot would have {len(parts):,} panels, and the limit is {MOST_PANELS}. Choose a parameter, as in "
            f"term='x', or levels of the conditions."
        )
    inner = rows[keys[-1]].nunique() if keys else 3
    columns = inner if 2 <= inner <= 4 else 3
    plot, axes = canvas.grid(len(parts), 2.0 if len(parts) > 2 else 2.8, columns, sharex=True, sharey=not several)
    levels = pd.Index(rows[x].unique())
    methods = list(rows["method"].unique())
    handles = {}
    levels = levels.sort_values() if levels.dtype.kind in "iuf" else levels
    for ax, (conditions, part) in zip(axes, parts, strict=True):
        for position, method in enumerate(methods):
            own = part[part["method"] == method]
            own = own.assign(place=levels.get_indexer(own[x])).sort_values("place")
            places = own["place"] + canvas.dodge(position, len(methods), 0.05) * (x != "method")
            style = canvas.look(list(table["method"].unique()).index(method), linewidth=1.1)
            handles[method] = whiskers(ax, places, own, **style)
        if measure in TARGETS:
            canvas.reference(ax, TARGETS[measure])
        ticks = [str(level) for level in levels]
        crowded = len(ticks) * (max(map(len, ticks)) + 1) > 80 / min(columns, len(parts))
        ax.set_xticks(range(len(ticks)), ticks, rotation=40 * crowded, ha="right" if crowded else "center")
        ax.set_xlim(-0.4, len(ticks) - 0.6)
        lines = [part["name"].iloc[0] * several, conditions]
        ax.set_title("\n".join(canvas.wrap(line, 84 // columns) for line in lines if line), fontsize="small")
    label = " ".join(word.upper() if word in CAPITALS else word for word in measure.split("_"))
    label = label[:1].upper() + label[1:]
    canvas.label_edges(axes, x, label)
    canvas.legend(plot, list(handles.values()), handles, "Simulated data")
    subject = f" of {rows['name'].iloc[0]}" * (not several and bool(rows["name"].iloc[0]))
    return plot.finished(f"{label}{subject} in simulated data, ± 1.96 Monte Carlo standard errors.")


def _selected(table: pd.DataFrame, measure: str, where: Mapping[str, Any]) -> pd.DataFrame:
    """The chosen rows, each with a ``name``, and the measure as an estimate with an interval."""
    table = rows_where(table, where)
    if f"{measure}_mcse" in table:
        value = table[measure]
        error = table[f"{measure}_mcse"]
        names = stored_names(table)
    else:
        table = table[table["measure"] == measure]
        value = table["value"]
        error = table["mcse"]
        names = ["" if pd.isna(g) else str(g) for g in table["group"]]
    value = value.astype(float)
    margin = 1.96 * error.astype(float)
    rows = table.assign(name=names, estimate=value, lower=value - margin, upper=value + margin)[value.notna()]
    if rows.empty:
        raise InputError(f"The selection leaves no value of {measure!r} to plot.")
    if measure in ("coverage", "power"):
        return rows.assign(lower=rows["lower"].clip(0, 1), upper=rows["upper"].clip(0, 1))
    return rows
