"""Groupings that are not nested: crossed units, and rows that belong to several."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from nestwise.arrays import Bools, Floats, Ints
from nestwise.data.checks.spellings import is_deliberate, refuse_respelled
from nestwise.data.formula.terms import Group, Multiple
from nestwise.data.frame import Columns
from nestwise.data.groupings import (
    Grouping,
    Level,
    Units,
    count_homes,
    nest,
    one_each,
    parents_of,
    same_units,
    units_of,
)
from nestwise.errors import InputError, count


@dataclass(frozen=True, eq=False)
class Crossed(Grouping):
    """Units whose rows may be anywhere."""

    group: Group
    ids: pd.Index
    ranks: Ints
    matrix: Any = field(repr=False)

    @property
    def membership(self) -> Any:
        return self.matrix

    @classmethod
    def near(cls, units: Units, outer: Units) -> "Crossed":
        """Units that meet one outer unit are numbered together, so that the engine finds them together in memory."""
        met = np.empty(len(units.ids), int)
        met[units.codes] = outer.codes
        ranks = np.argsort(met, kind="stable")
        return cls(units.group, units.ids[ranks], ranks, one_each(np.argsort(ranks)[units.codes], len(ranks)))


@dataclass(frozen=True, eq=False)
class Shared(Crossed):
    """Units of which a row may have several, each with a weight."""

    multiple: Multiple
    single = False

    @classmethod
    def of(cls, multiple: Multiple, columns: Columns) -> "Shared":
        ids = _pooled_ids(multiple, columns)
        matrix = _membership(multiple, columns, ids)
        used = np.bincount(matrix.indices, minlength=len(ids)) > 0
        ids = ids[used].rename(multiple.name)
        return cls(multiple.ids, ids, np.arange(len(ids)), matrix if used.all() else matrix[:, used], multiple)

    @property
    def name(self) -> str:
        return self.multiple.name

    @property
    def written(self) -> Multiple:
        return self.multiple

    @property
    def columns(self) -> list[str]:
        return self.multiple.columns

    @property
    def exposure(self) -> Floats:
        return self.matrix.power(2).sum(axis=1)

    def lookup(self, values: Floats, columns: Columns) -> Floats:
        absent = [name for name in self.multiple.columns if name not in columns.frame]
        if set(self.group) <= set(absent):
            return np.zeros((len(values), len(columns)))
        if absent:
            raise InputError(
                f"The data have no column {absent[0]!r}. Give all the columns of mm(), or none of its ids."
            )
        for name in self.group:
            refuse_respelled(name, columns.ids(name)[1], self.ids, is_deliberate(columns.frame[name]))
        return (_membership(self.multiple, columns, self.ids) @ values.T).T


def without_units(multiple: Multiple, columns: Columns) -> Bools:
    """The rows whose units are unknown. Columns of weights that are all 0 say that a row has none."""
    unknown = np.logical_and.reduce([columns.missing(name) for name in multiple.ids])
    if names := multiple.columns[len(multiple.ids) :]:
        unknown &= np.logical_or.reduce([columns.numbers(name) != 0 for name in names])
    return unknown


def _pooled_ids(multiple: Multiple, columns: Columns) -> pd.Index:
    found = {name: ids for name in multiple.ids if len(ids := columns.ids(name)[1])}
    if not found:
        raise InputError(f"No row used has an id in {multiple.name}.")
    (first, pooled), *others = found.items()
    for name, ids in others:
        try:
            refuse_respelled(name, ids, pooled, is_deliberate(columns.frame[name]))
        except InputError:
            raise InputError(
                f"{first!r} and {name!r} in mm() store or spell their ids differently, such as {pooled.tolist()[0]!r} "
                f"and {ids.tolist()[0]!r}, so one unit would count as two. Store and spell them alike."
            ) from None
        pooled = pooled.union(ids)
    return pooled


def _membership(multiple: Multiple, columns: Columns, ids: pd.Index) -> Any:
    """An id that is not among ``ids`` takes its share of the weight, but has no column."""
    from scipy.sparse import csr_array

    found = [columns.ids(name) for name in multiple.ids]
    present = np.array([codes >= 0 for codes, _ in found])
    units = np.array([np.append(ids.get_indexer(own), -1)[codes] for codes, own in found])
    if multiple.weights is None:
        weights = present / np.maximum(present.sum(axis=0), 1)
    else:
        slots = zip(multiple.ids, multiple.weights, present, strict=True)
        weights = np.array([_weights(columns, *slot) for slot in slots])
    slot, row = np.nonzero((units >= 0) & (weights > 0))
    return csr_array((weights[slot, row], (row, units[slot, row])), (len(columns), len(ids)))


def _weights(columns: Columns, ids: str, weight: str | float, present: Bools) -> Floats:
    if not isinstance(weight, str):
        return weight * present
    values = columns.numbers(weight)
    if (values < 0).any():
        raise InputError(f"The membership weight {weight!r} is negative in {columns.where(values < 0)}. Correct them.")
    if (blank := present & np.isnan(values)).any():
        raise InputError(
            f"The membership weight {weight!r} is missing beside an id in {ids!r}, in {columns.where(blank)}. Give "
            "the weight, or 0 if that unit has no effect on the row."
        )
    return np.where(present, values, 0.0)


def cross(
    columns: Columns, single: list[Units], multiples: Sequence[Multiple], psu: Group = ()
) -> tuple[Ints, tuple[Level, ...], tuple[Crossed, ...]]:
    """The rows, the level of independent units if there is one, and the groupings, most units first.

    That level is a grouping that holds all the others, or else the sampling units. The rows are sorted into it.
    """
    for inner, outer in combinations(single, 2):
        if len(inner.ids) == len(outer.ids) and parents_of(inner.codes, outer.codes, len(inner.ids)) is not None:
            raise same_units(inner.name, outer.name)
    found = [Crossed.near(units, single[-1]) for units in single]
    found += [Shared.of(multiple, columns) for multiple in multiples]
    found.sort(key=lambda grouping: -len(grouping))
    if len({grouping.name for grouping in found}) < len(found):
        raise InputError("Two mm() terms have the same ids but different weights. Give them the same, or copy the ids.")
    candidates = [*single[-1:], *units_of(columns, [psu] if psu else [])]
    top = next((units for units in candidates if all(_holds(units, grouping) for grouping in found)), None)
    if top is None:
        return columns.rows, (), tuple(found)
    rows, levels = nest(columns, [top])
    order = np.searchsorted(columns.rows, rows)
    return rows, levels, tuple(replace(grouping, matrix=grouping.matrix[order]) for grouping in found)


def _holds(outer: Units, inner: Crossed) -> bool:
    return parents_of(inner.of_rows, inner.by_member(outer.codes), len(inner)) is not None


def describe(groupings: Sequence[Grouping]) -> str:
    """How they cross, with the movers counted."""
    parts = []
    for inner, outer in combinations([grouping for grouping in groupings if grouping.single], 2):
        homes = count_homes(inner.of_rows, outer.of_rows, len(outer))
        if movers := int((homes > 1).sum()):
            parts.append(f"{movers:,} of {len(inner):,} {inner.name} in more than one {outer.name}")
        else:
            parts.append(f"{inner.name} nested in {outer.name}")
    for grouping in groupings:
        if not grouping.single:
            several = int((np.diff(grouping.membership.indptr) > 1).sum())
            parts.append(f"{count(several, 'row')} with more than one of {grouping.name}")
    return "; ".join(parts)
