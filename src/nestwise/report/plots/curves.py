"""Fitted lines over the data: class trajectories, and slopes within and between clusters."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from nestwise.arrays import Floats
from nestwise.report.plots import canvas
from nestwise.report.plots.canvas import Plot
from nestwise.report.summary import number

MOST_CURVES = 80
MOST_WAVES = 12
MOST_SEGMENTS = 40
MOST_MEANS = 1500


def trajectories(
    curves: pd.DataFrame, observed: pd.DataFrame, labels: tuple[str, str], ticks: Sequence[str], remark: str
) -> Plot:
    """A panel for each column of ``curves``, which is indexed by time.

    ``observed`` has ``person``, ``time``, ``value`` and ``panel``, the position of the person's class.
    ``ticks`` names the times, if they are not numbers.
    """
    n = curves.shape[1]
    drawn = 0
    handles = []
    plot, axes = canvas.grid(n, 3.1 if n < 4 else 2.4, sharex=True, sharey=True)
    marked = list(canvas.spaced(len(curves), MOST_WAVES if len(curves) <= MOST_WAVES else 6))
    for position, (ax, name) in enumerate(zip(axes, curves, strict=True)):
        own = observed[observed["panel"] == position]
        persons = own["person"].unique()
        own = own[own["person"].isin(persons[canvas.sampled(len(persons), MOST_CURVES)])].sort_values("time")
        paths = [rows[["time", "value"]].to_numpy() for _, rows in own.groupby("person")]
        ax.add_collection(LineCollection(paths, colors="#C4C4C4", linewidths=0.5, zorder=1))
        alone = own.drop_duplicates("person", keep=False)
        ax.plot(alone["time"], alone["value"], ".", color="#C4C4C4", markersize=2.5, zorder=1)
        drawn += len(paths)
        for other, (_, curve) in enumerate(curves.items()):
            if other == position:
                handles += ax.plot(curve, linewidth=2.4, markevery=marked, zorder=3, **canvas.look(other))
            else:
                ax.plot(curve, linewidth=1.0, zorder=2, **canvas.look(other, marker=""))
        if n > 1:
            canvas.title(ax, str(name), 34 if n in (2, 4) else 26)
        if ticks:
            ax.set_xticks(curves.index[marked], [ticks[at] for at in marked], rotation=45, ha="right")
        elif len(curves) <= 7 and max(len(f"{time:g}") for time in curves.index) < 5:
            ax.set_xticks(curves.index)
    canvas.label_edges(axes, *labels)
    names = list(curves.columns) if n > 1 else ["Fitted mean"]
    canvas.legend(plot, [*handles, Line2D([], [], color="#B0B0B0", linewidth=0.8)], [*names, "Observed"])
    subject = (
        "Each class's fitted mean trajectory (bold), over the observed curves of the persons most likely to belong to "
        "it, for the times at which they were seen. Thin lines repeat the other classes."
        if n > 1
        else "The fitted mean trajectory, over the observed curves."
    )
    return plot.finished(f"{subject} {remark} {canvas.shown_of(drawn, observed['person'].nunique(), 'persons')}")


@dataclass(frozen=True)
class Slopes:
    """One predictor's slopes, and each cluster's means and spread of the predictor."""

    label: str
    within: float
    between: float
    x: Floats
    y: Floats
    spread: Floats


def slopes(predictors: Sequence[Slopes], outcome: str, unit: str, remark: str) -> Plot:
    """The clusters' means with the line between them, and the slope within some of them."""
    plot, axes = canvas.grid(len(predictors), 3.5, columns=2, sharey=True)
    for ax, one in zip(axes, predictors, strict=True):
        dots = canvas.sampled(len(one.x), MOST_MEANS)
        style: canvas.Style = {
            "color": canvas.INK,
            "markerfacecolor": "white",
            "markeredgewidth": 0.6,
            "markersize": 3.5,
        }
        [means] = ax.plot(one.x[dots], one.y[dots], "o", zorder=2, **style)
        some = dots[np.argsort(one.x[dots])[canvas.spaced(len(dots), MOST_SEGMENTS)]]
        reach = np.outer([-1, 1], one.spread[some])
        within = ax.plot(
            one.x[some] + reach, one.y[some] + one.within * reach, color=canvas.COLOURS[5], linewidth=0.9, zorder=1
        )
        ends = np.array([one.x.min(), one.x.max()])
        line = one.y.mean() + one.between * (ends - one.x.mean())
        [between] = ax.plot(ends, line, color=canvas.COLOURS[0], linewidth=2.6, zorder=3)
        ax.set_xlabel(canvas.wrap(one.label, 40))
        canvas.title(ax, f"Within {number(one.within, 2)}, between {number(one.between, 2)}".replace(" -", " −"))
    for ax in axes[::2]:
        ax.set_ylabel(canvas.wrap(outcome, 40))
    canvas.legend(plot, [means, within[0], between], [f"Mean ({unit})", "Slope within", "Slope between"])
    return plot.finished(
        f"Slopes within and between clusters; their difference is the contextual effect. Thin lines span one SD either "
        f"side of the observed means of {len(some):,} clusters. {remark} "
        f"{canvas.shown_of(len(dots), len(one.x), 'means')}"
    )
