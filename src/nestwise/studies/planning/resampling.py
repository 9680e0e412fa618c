"""Predictors for a planned sample, drawn from those of an existing one."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from nestwise.arrays import Floats, Ints
from nestwise.data.sample import Sample
from nestwise.data.stored import as_array
from nestwise.engine.numerics.runs import runs
from nestwise.errors import InputError


@dataclass(frozen=True, eq=False)
class Resampler:
    """Draws clusters, and members within each. A member keeps all of its rows, such as a person's waves.

    Every cluster is drawn once before any is drawn again, and likewise every member, so that a balanced
    design stays balanced. Data without clusters count as one cluster.
    """

    frame: pd.DataFrame  # sorted into its units
    members: Ints  # runs of members, by cluster
    rows: Ints  # runs of rows, by member
    ids: tuple[tuple[str, Ints], ...]  # for each level, its column and each row's unit
    clustered: bool

    @classmethod
    def of(cls, sample: Sample) -> "Resampler":
        inner = sample.levels[:-1] if sample.clusters else sample.levels
        below = inner[-1] if inner else None
        rows = below.offsets if below else np.arange(len(sample.rows) + 1)
        members = sample.clusters.children(below) if sample.clusters else np.array([0, len(rows) - 1])
        ids = []
        for position, level in enumerate(sample.levels):
            taken = {*sample.variables, *(name for outer in sample.levels[position + 1 :] for name in outer.group)}
            if not (free := [name for name in level.group if name not in taken]):
                raise InputError(f"{level.name!r} is both an id and a predictor. Use a copy of it as the predictor.")
            ids.append((free[-1], level.of_rows))
        return cls(rows_of(sample), members, rows, tuple(ids), sample.clusters is not None)

    def __call__(self, rng: np.random.Generator, clusters: int | None = None, size: int | None = None) -> pd.DataFrame:
        """``clusters`` clusters of ``size`` members, with ids of their own. None leaves either as it is."""
        present = len(self.members) - 1
        chosen = _evenly(rng, np.array([present]), clusters or present)[0]
        first = self.members[chosen]
        sizes = np.diff(self.members)[chosen]
        member = runs(first, sizes) if size is None else (first[:, None] + _evenly(rng, sizes, size)).ravel()
        lengths = np.diff(self.rows)[member]
        rows = runs(self.rows[member], lengths)
        new_member = np.repeat(np.arange(len(member)), lengths)
        ids = {
            name: np.cumsum(np.diff(unit[rows], prepend=-1).astype(bool) | np.diff(new_member, prepend=-1).astype(bool))
            for name, unit in self.ids
        }
        if self.clustered:
            ids[self.ids[-1][0]] = np.repeat(np.arange(len(chosen)) + 1, size or sizes)[new_member]
        columns = {name: ids[name] if name in ids else array.take(rows) for name, array in self._arrays.items()}
        return pd.DataFrame(columns, copy=False)

    @cached_property
    def _arrays(self) -> dict[Any, Any]:
        return {name: as_array(column) for name, column in self.frame.items()}

    def copies(self, rng: np.random.Generator, times: int) -> pd.DataFrame:
        """Every cluster so many times, each with all its members, and with at least so many."""
        sizes = np.diff(self.members)
        return self(rng, times * len(sizes), max(times, int(sizes.max())))


@dataclass(frozen=True, eq=False)
class CrossedResampler:
    """Keeps who meets whom. Only independent units, if there are any, can be drawn without changing that."""

    frame: pd.DataFrame
    top_rows: Ints | None
    ids: dict[str, Floats]  # codes by row, the same in all the columns of one mm()

    @classmethod
    def of(cls, sample: Sample) -> "CrossedResampler":
        frame = rows_of(sample)
        shared = {name for grouping in sample.crossed if not grouping.single for name in grouping.group}
        names = dict.fromkeys(name for grouping in (*sample.crossed, *sample.levels) for name in grouping.group)
        columns = {name: sample.columns.ids(name) for name in names if name not in sample.variables}
        pooled = pd.Index([own for name, (_, ids) in columns.items() if name in shared for own in ids]).unique()
        ids = {
            name: np.append(pooled.get_indexer(own), np.nan)[codes] if name in shared else codes.astype(float)
            for name, (codes, own) in columns.items()
        }
        return cls(frame, sample.top_rows if sample.levels else None, ids)

    def __call__(self, rng: np.random.Generator, clusters: int | None = None, size: int | None = None) -> pd.DataFrame:
        if size or (clusters and self.top_rows is None):
            raise InputError(
                f"The groupings cross, so {'size' if size else 'clusters'} does not say who would meet whom. Leave it "
                "out to keep the design as it is; or give the formula, and as data a function of (rng, clusters, size) "
                "that draws the ids and predictors."
            )
        if not clusters or self.top_rows is None:
            return self.frame.copy()
        chosen = _evenly(rng, np.array([len(self.top_rows) - 1]), clusters)[0]
        lengths = np.diff(self.top_rows)[chosen]
        rows = runs(self.top_rows[chosen], lengths)
        apart = 1 + max(np.nanmax(codes) for codes in self.ids.values())
        shift = np.repeat(apart * np.arange(clusters), lengths)
        drawn = self.frame.take(rows).reset_index(drop=True)
        return drawn.assign(**{name: codes[rows] + shift for name, codes in self.ids.items()})

    def copies(self, rng: np.random.Generator, times: int) -> pd.DataFrame:
        return pd.concat([self.frame] * times, ignore_index=True)


def resampler(sample: Sample) -> Resampler | CrossedResampler:
    return CrossedResampler.of(sample) if sample.crossed else Resampler.of(sample)


def rows_of(sample: Sample) -> pd.DataFrame:
    """The rows in use, sorted into their units."""
    frame = sample.frame.take(sample.rows).reset_index(drop=True)
    frame.attrs = {}
    return frame


def _evenly(rng: np.random.Generator, sizes: Ints, wanted: int) -> Ints:
    """For each size, ``wanted`` positions below it, going round a random order: (sizes, wanted)."""
    starts = np.cumsum(sizes) - sizes
    owner = np.repeat(np.arange(len(sizes)), sizes)
    shuffled = np.argsort(owner + rng.random(len(owner))) - starts[owner]
    return shuffled[starts[:, None] + np.arange(wanted) % sizes[:, None]]
