"""What all figures share: their size, their panels, and looks that survive greyscale."""

import io
import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, MaxNLocator

from nestwise.arrays import Ints
from nestwise.text import visible

WIDTH = 7.0  # inches: a journal's two columns
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#000000", "#CC79A7", "#E69F00", "#56B4E9")  # Okabe and Ito's
MARKERS = "os^DvPX<>h*"
DASHES = ("-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)), (0, (8, 2)), (0, (3, 1, 1, 1, 1, 1)))
FILLS = ("#5AA5D2", "#FBE3B5", "#8CD0B8", "#E88B45", "#F4F4F4", "#D9A0C0", "#A6A6A6")
HATCHES = ("", "///", "..", "\\\\\\", "xx", "--", "||", "oo")
INK = "#222222"
GREY = "#8A8A8A"
Area = Figure | SubFigure
Style = dict[str, Any]


class Plot(Figure):
    """A figure that needs no display or pyplot, and shows in a notebook. ``caption`` says how to read it."""

    caption = ""

    @classmethod
    def sized(cls, height: float, width: float = WIDTH) -> Self:
        return cls(figsize=(width, height), layout=ConstrainedLayoutEngine(w_pad=0.07, h_pad=0.06))

    def finished(self, caption: str) -> Self:
        """Add the caption, and have every label drawn as it is written, never as mathematics."""
        self.caption = visible(" ".join(caption.split()))
        for axis in (axis for ax in self.axes for axis in (ax.xaxis, ax.yaxis)):
            if isinstance(formatter := axis.get_major_formatter(), FuncFormatter):  # it writes the labels at each draw
                axis.set_ticklabels([visible(str(formatter(at)), keep="\n") for at in axis.get_majorticklocs()])
        for text in self.findobj(Text):
            if text.get_text():
                text.set(text=visible(text.get_text(), keep="\n"), parse_math=False, usetex=False)
        return self

    def _repr_png_(self) -> bytes:
        out = io.BytesIO()
        self.savefig(out, format="png", dpi=110)
        return out.getvalue()


def look(position: int, **changes: Any) -> Style:
    """The colour, marker and dashes of a series."""
    return {
        "color": COLOURS[position % len(COLOURS)],
        "marker": MARKERS[position % len(MARKERS)],
        "linestyle": DASHES[position % len(DASHES)],
        "markersize": 5,
        **changes,
    }


def fill(position: int) -> Style:
    """The colour and hatching of an area."""
    colour = FILLS[position % len(FILLS)]
    hatch = HATCHES[position % len(HATCHES)]
    return {"facecolor": colour, "hatch": hatch, "edgecolor": "#444444", "linewidth": 0.6}


def panels(parent: Area, n: int = 1, columns: int = 1, **options: Any) -> list[Axes]:
    """So many axes, row by row. The lowest of each column keeps its tick labels."""
    axes = list(parent.subplots(math.ceil(n / columns), columns, squeeze=False, **options).flat)
    for spare in axes[n:]:
        spare.remove()
    for ax in axes[:n]:
        ax.spines[["top", "right"]].set_visible(False)
        ax.tick_params(labelsize="small")
    for ax in axes[:n][-columns:]:
        ax.tick_params(labelbottom=True)
    return axes[:n]


def grid(n: int, height: float, columns: int = 3, **options: Any) -> tuple[Plot, list[Axes]]:
    """A figure of ``n`` panels, each so high, in rows that are filled as evenly as can be."""
    rows = math.ceil(n / columns)
    columns = math.ceil(n / rows)
    plot = Plot.sized(rows * height + 0.7, WIDTH if columns > 1 else 5.0)
    axes = panels(plot, n, columns, **options)
    for ax in axes if columns > 2 else ():
        ax.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    return plot, axes


def label_edges(axes: Sequence[Axes], x: str, y: str) -> None:
    """Label the x axis of the lowest panels, and the y axis of the leftmost."""
    layout = axes[0].get_gridspec()
    columns = layout.ncols if layout else 1
    for ax in axes[-columns:]:
        ax.set_xlabel(wrap(x, 76 // columns))
    for ax in axes[::columns]:
        ax.set_ylabel(wrap(y, 30))


def title(ax: Axes, text: str, width: int = 60) -> None:
    ax.set_title(wrap(text, width), fontsize="medium" if width > 30 else "small")


def legend(parent: Area, handles: Sequence[Any], labels: Iterable[str], heading: str | None = None) -> None:
    """A legend below the panels, in as many columns as fit."""
    texts = [wrap(label, 44) for label in labels]
    longest = max(len(line) for text in texts for line in text.split("\n"))
    rows = math.ceil(len(texts) / max(1, int(parent.bbox.width / parent.dpi * 14) // (longest + 10)))
    box = parent.legend(
        handles,
        ["label"] * len(texts),  # matplotlib would drop those that begin with an underscore
        loc="outside lower center",
        ncols=math.ceil(len(texts) / rows),
        frameon=False,
        fontsize="small",
        title=heading,
        title_fontsize="small",
        handlelength=2.8,
        handleheight=1.1,
    )
    for entry, text in zip(box.get_texts(), texts, strict=True):
        entry.set_text(text)


def reference(ax: Axes, value: float, *, vertical: bool = False) -> Artist:
    return (ax.axvline if vertical else ax.axhline)(value, color=GREY, linewidth=0.8, zorder=0.5)


def name_rows(ax: Axes, labels: Sequence[str], width: int = 34) -> None:
    """Name the rows 0, 1, … from the top down."""
    ax.set_yticks(range(len(labels)), [wrap(label, width) for label in labels])
    ax.set_ylim(len(labels) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)


def row_height(labels: Iterable[str], series: int = 1, width: int = 34) -> float:
    """The inches that a row needs, for its label and for its series side by side."""
    lines = max(wrap(label, width).count("\n") + 1 for label in labels)
    return max(0.13 + 0.14 * lines, 0.1 + 0.1 * series)


def wrap(text: str, width: int) -> str:
    return textwrap.fill(visible(text, keep="\t\r\n"), width, max_lines=4, placeholder=" …")


def dodge(position: int, series: int, step: float) -> float:
    """The shift that sets one series beside the others."""
    return (position - (series - 1) / 2) * min(step, 0.7 / series)


def spaced(n: int, most: int) -> Ints:
    """At most so many positions, evenly spaced, with the first and the last."""
    return np.linspace(0, n - 1, min(n, most)).round().astype(int)


def sampled(n: int, most: int) -> Ints:
    """At most so many positions, at random but always the same."""
    return np.sort(np.random.default_rng(0).choice(n, min(n, most), replace=False))


def shown_of(shown: int, total: int, noun: str) -> str:
    """The sentence that owns up to thinning, if there was any."""
    return f"{shown:,} of the {total:,} {noun} are shown." * (shown < total)
