"""Diagnostics of Markov chains. Each function takes draws (chains, draws) by the title of their panel."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from nestwise.arrays import Floats
from nestwise.report.plots import canvas
from nestwise.report.plots.canvas import Plot

MOST_DRAWS = 300
LAGS = 40
BINS = 256
Draws = dict[str, Floats]


def trace(draws: Draws, remarks: dict[str, str], caption: str) -> Plot:
    length = next(iter(draws.values())).shape[1]
    kept = canvas.spaced(length, MOST_DRAWS)

    def draw(ax: Axes, values: Floats) -> list[tuple[Floats, Floats]]:
        ax.margins(x=0)
        return [(kept + 1, chain[kept]) for chain in values]

    return _by_chain(draws, remarks, draw, ("Draw", "Value"), 0.5).finished(
        "The draws after warm-up. Well-mixed chains overlap and show no trend. "
        f"{canvas.shown_of(len(kept), length, 'draws of each chain')} {caption}"
    )


def autocorrelation(draws: Draws, remarks: dict[str, str], caption: str) -> Plot:
    def draw(ax: Axes, values: Floats) -> list[tuple[Floats, Floats]]:
        n = values.shape[1]
        centred = values - values.mean(axis=1, keepdims=True)
        lags = np.arange(min(LAGS, n // 2) + 1)
        sums = np.fft.irfft(np.abs(np.fft.rfft(centred, 2 * n)) ** 2)[:, lags]
        found = sums / np.where(sums[:, :1] > 0, sums[:, :1], np.nan)
        canvas.reference(ax, 0)
        ax.set_ylim(np.nanmin(found, initial=-0.15) - 0.05, 1.05)
        return [(lags, chain) for chain in found]

    return _by_chain(draws, remarks, draw, ("Lag", "Autocorrelation"), 1.1).finished(
        f"The autocorrelation of each chain. The sooner it reaches zero, the more each draw is worth. {caption}"
    )


def density(draws: Draws, remarks: dict[str, str], caption: str) -> Plot:
    def draw(ax: Axes, values: Floats) -> list[tuple[Floats, Floats]]:
        low, lower, median, upper, high = np.quantile(values, [0.001, 0.025, 0.5, 0.975, 0.999])
        ax.axvspan(lower, upper, color="#ECECEC", zorder=0)
        canvas.reference(ax, median, vertical=True)
        ax.set_yticks([])
        return [_smoothed(chain, low, high) for chain in values]

    plot = _by_chain(draws, remarks, draw, ("Value", "Density"), 1.1)
    for ax in plot.axes:
        ax.set_ylim(bottom=0)
    return plot.finished(
        f"Each chain's posterior density, with the median and the central 95% of all draws (shaded). {caption}"
    )


def _by_chain(
    draws: Draws,
    remarks: dict[str, str],
    draw: Callable[[Axes, Floats], list[tuple[Floats, Floats]]],
    labels: tuple[str, str],
    width: float,
) -> Plot:
    plot, axes = canvas.grid(len(draws), 1.75, columns=2 if len(draws) < 5 else 3)
    chains = len(next(iter(draws.values())))
    styles = [canvas.look(chain, marker="") for chain in range(chains)]
    for ax, (name, values) in zip(axes, draws.items(), strict=True):
        for (x, y), style in zip(draw(ax, values), styles, strict=True):
            ax.plot(x, y, linewidth=width, alpha=0.75, **style)
        ax.set_title(f"{canvas.wrap(name, 30)}\n{remarks[name]}", fontsize="small")
    canvas.label_edges(axes, *labels)
    handles = [Line2D([], [], linewidth=1.2, **style) for style in styles]
    canvas.legend(plot, handles, [f"Chain {chain + 1}" for chain in range(chains)])
    return plot


def _smoothed(values: Floats, low: float, high: float) -> tuple[Floats, Floats]:
    """A Gaussian kernel estimate, reflected at the ends so that a variance gets no mass below zero."""
    counts, edges = np.histogram(values, BINS, (low, high))
    step = edges[1] - edges[0]
    spread = np.ptp(np.quantile(values, [0.25, 0.75])) / 1.34
    kernel = np.exp(-((np.arange(-BINS, BINS + 1) / max(spread * len(values) ** -0.2 / step, 1)) ** 2) / 2)
    smooth = np.convolve(np.pad(counts, BINS, "symmetric"), kernel / kernel.sum(), "valid")
    return edges[:-1] + step / 2, smooth / (len(values) * step)
