"""Simulated power, by the number and size of clusters."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.ticker import MaxNLocator

from nestwise.report.naming import stored_names
from nestwise.report.plots import canvas
from nestwise.report.plots.canvas import Plot


def power(table: pd.DataFrame, factors: Sequence[str]) -> Plot:
    """Power against the first factor that varies: a line per level of the second, and a panel per parameter."""
    x, *others = [name for name in factors if table[name].nunique() > 1] or factors[:1]
    panels = list(table.assign(name=stored_names(table)).groupby("name", sort=False))
    plot, axes = canvas.grid(len(panels), 2.8, sharey=True)
    handles = {}
    for ax, (name, rows) in zip(axes, panels, strict=True):
        for position, (level, line) in enumerate(rows.groupby(others[0]) if others else [("", rows)]):
            line = line.sort_values(x)
            style = canvas.look(position)
            [handles[str(level)]] = ax.plot(line[x], line["power"], **style)
            ax.fill_between(line[x], line["lower"], line["upper"], color=style["color"], alpha=0.2, linewidth=0)
        ax.set_ylim(0, 1.02)
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
        canvas.title(ax, str(name), 84 // min(len(panels), 3))
    canvas.label_edges(axes, x, "Power (simulated)")
    if others:
        canvas.legend(plot, list(handles.values()), handles, others[0])
    return plot.finished("Power in simulated data, with 95% Monte Carlo intervals.")
