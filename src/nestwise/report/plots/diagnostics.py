"""Checks of a model's assumptions: residuals and random effects."""

from itertools import combinations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import special

from nestwise.arrays import Floats
from nestwise.report.plots import canvas
from nestwise.report.plots.canvas import Plot
from nestwise.report.plots.intervals import whiskers

MOST_POINTS = 3000
EXTREMES = 25
MOST_PAIRED = 3


def residuals(
    fitted: Floats, scores: Floats, labels: tuple[str, str], caption: str, observed: Floats | None = None
) -> Plot:
    """``scores`` are standard normal if the model holds. With ``observed``, calibration replaces their histogram."""
    plot, (trend, normal, spread, last) = canvas.grid(4, 2.5, columns=2)
    for ax, values, name in ((trend, scores, labels[1]), (spread, np.abs(scores), "Absolute residual")):
        drawn = _scatter(ax, fitted, values, "#A8A8A8")
        means = _binned(fitted, values)
        whiskers(ax, means["x"], means, **canvas.look(0, markersize=3.5))
        ax.set(xlabel=canvas.wrap(labels[0], 40), ylabel=name)
    canvas.reference(trend, 0)
    canvas.reference(spread, np.sqrt(2 / np.pi))
    _quantiles(normal, scores, 0, 1)
    normal.set_ylabel(labels[1])
    if observed is None:
        last.hist(scores, int(np.clip(len(scores) ** 0.5, 8, 40)), density=True, color="#C8C8C8", edgecolor="white")
        z = np.linspace(-3.5, 3.5, 141)
        last.plot(z, np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi), color=canvas.INK, linewidth=1)
        last.set(xlabel=labels[1], ylabel="Density")
    else:
        means = _binned(fitted, observed)
        whiskers(last, means["x"], means, **canvas.look(0, markersize=3.5, linestyle=""))
        last.axline((fitted.mean(),) * 2, slope=1, color=canvas.GREY, linewidth=0.8)
        last.set(xlabel=canvas.wrap(labels[0], 40), ylabel="Observed mean")
    names = "(a) Trend", "(b) Normality", "(c) Spread", "(d) Distribution" if observed is None else "(d) Calibration"
    for ax, name in zip((trend, normal, spread, last), names, strict=True):
        canvas.title(ax, name)
    return plot.finished(
        f"{caption} Bold points are means in bins of equal size, ± 2 standard errors. The band in (b) holds 95% of a "
        f"normal sample's values at each rank. {canvas.shown_of(drawn, len(scores), 'rows')}"
    )


def random_effects(levels: dict[str, pd.DataFrame]) -> Plot:
    """For each level, a normal quantile plot of each column of effects, then the first columns against each other."""
    pairs = {unit: list(combinations(range(min(rows.shape[1], MOST_PAIRED)), 2)) for unit, rows in levels.items()}
    n = sum(rows.shape[1] + len(pairs[unit]) for unit, rows in levels.items())
    plot, axes = canvas.grid(n, 2.2 if n > 2 else 2.7)
    free = iter(axes)
    for unit, rows in levels.items():
        names = [canvas.wrap(name, 24) for name in rows]
        values = rows.to_numpy().T
        for name, effects, ax in zip(names, values, free, strict=False):
            _quantiles(ax, effects, effects.mean(), effects.std(ddof=1))
            ax.set_ylabel(name)
            canvas.title(ax, unit, 26)
        for (a, b), ax in zip(pairs[unit], free, strict=False):
            _scatter(ax, values[a], values[b], canvas.COLOURS[0])
            canvas.reference(ax, 0)
            canvas.reference(ax, 0, vertical=True)
            ax.set(xlabel=names[a], ylabel=names[b])
            canvas.title(ax, unit, 26)
    return plot.finished(
        "Predicted random effects against normal quantiles, with pointwise 95% bands"
        f"{', and against each other' * any(pairs.values())}. Predictions are shrunk towards zero, the more so in "
        "small units, so they vary less than the true effects."
    )


def _scatter(ax: Axes, x: Floats, y: Floats, colour: str) -> int:
    """A cloud of points. If it is thinned, the outliers stay. Returns how many were drawn."""
    order = np.argsort(y)
    kept = np.unique(np.r_[canvas.sampled(len(x), MOST_POINTS), order[:EXTREMES], order[-EXTREMES:]])
    _dots(ax, x[kept], y[kept], colour)
    return len(kept)


def _dots(ax: Axes, x: Floats, y: Floats, colour: str) -> None:
    size = np.clip(45 / len(x) ** 0.5, 1.8, 4)
    ax.plot(x, y, "o", color=colour, markersize=size, markeredgewidth=0, zorder=1, rasterized=len(x) > 1000)


def _quantiles(ax: Axes, values: Floats, mean: float, sd: float) -> None:
    n = len(values)
    tails = np.arange(min(n, 4 * EXTREMES))
    ranks = np.unique(np.r_[canvas.spaced(n, 700), tails, n - 1 - tails]) + 1
    # The normal probability of the value of each rank has a beta distribution.
    low, middle, high = (special.ndtri(special.betaincinv(ranks, n + 1 - ranks, p)) for p in (0.025, 0.5, 0.975))
    ax.fill_between(middle, mean + sd * low, mean + sd * high, color="#E2E2E2", linewidth=0, zorder=0)
    ax.plot(middle[[0, -1]], mean + sd * middle[[0, -1]], color=canvas.INK, linewidth=0.8, zorder=0.5)
    _dots(ax, middle, np.sort(values)[ranks - 1], canvas.COLOURS[0])
    ax.set_xlabel("Normal quantile")


def _binned(x: Floats, y: Floats) -> pd.DataFrame:
    """The means of y in bins of x. Equal values of x stay together."""
    edges = np.quantile(x, np.linspace(0, 1, int(np.clip(len(x) // 25, 2, 15)), endpoint=False))
    bins = pd.DataFrame({"x": x, "estimate": y}).groupby(np.searchsorted(edges, x, side="right"))
    means = bins.mean()
    margin = 2 * bins["estimate"].sem()
    return means.assign(lower=means["estimate"] - margin, upper=means["estimate"] + margin)
