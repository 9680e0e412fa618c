"""Ids that may start afresh in each larger unit, and so may not mean what the formula says."""

import re
from collections.abc import Collection, Sequence
from itertools import permutations

import numpy as np
import pandas as pd

from nestwise.arrays import Ints
from nestwise.data.groupings import Grouping, Units
from nestwise.errors import InputError
from nestwise.notes import Code, Note

# Ids that count afresh fill each outer unit from the start and stop early. Missing cells of a crossed design fall
# anywhere.
MOST_GAPS = 0.25  # the share of ids that an outer unit may skip before its last
EARLY_STOPS = 2  # how many times the share of gaps must be missing at the ends
LONGEST = 10  # how many times the mean length the mean id can be, if a few outer units are very large
LEAST_SHORT = 0.1  # the share of outer units that must stop early


def check_repeated_ids(found: list[Units], universal: Collection[str]) -> tuple[Note, ...]:
    """Ids such as pupil 1, 2, … in every school would, as written, make all pupils 1 one person.

    That is refused if they count to different lengths. Otherwise they look just like items that every subject saw.
    """
    notes: dict[frozenset[str], Note] = {}
    for inner, outer in permutations(found, 2):
        if len(inner.group) > 1 or inner.group[0] in (*universal, *outer.group):
            continue
        if (lengths := _lengths(inner, outer)) is None:
            continue
        a, b = inner.name, outer.name
        nested = f"write (1 | {b.replace(':', '/')}/{a}), or {b}:{a} for {a} in a term of its own"
        if _stop_early(*lengths):
            raise InputError(
                f"The {a!r} ids count afresh in each {b!r}, to different lengths, which has two readings. If each {b} "
                f"has units of its own, they are nested: {nested}. If an id means the same unit in every {b}, they "
                f"are crossed: write (1 | C({a}))."
            )
        if outer.name not in universal:
            text = f"An id in {a} was taken to mean the same unit in every {b}. If the ids start afresh, {nested}."
            pair = frozenset((a, b))
            if pair in notes:
                text = (
                    f"{a} and {b} were taken to cross, so an id means the same unit everywhere. If the ids of one "
                    f"start afresh in the other, write (1 | {b}/{a}) or (1 | {a}/{b}), the larger units first."
                )
            notes[pair] = Note(Code.REPEATED_IDS, f"{text} If they do not, (1 | C({a})) says so.", a)
    return tuple(notes.values())


def check_shared_ids(groupings: Sequence[Grouping]) -> tuple[Note, ...]:
    """The same doubt for the ids in mm(). It is never a refusal, since mm() has no way to write either reading."""
    notes = []
    for inner, outer in permutations(groupings, 2):
        if inner.single or not outer.single:
            continue
        members = Units(inner.group, inner.of_rows, inner.ids)
        if _lengths(members, Units(outer.group, inner.by_member(outer.of_rows), outer.ids)):
            text = (
                f"An id in {inner.name} was taken to mean the same unit in every {outer.name}. If the ids start "
                f"afresh, join the id of the {outer.name} to each, in every column of mm()."
            )
            notes.append(Note(Code.REPEATED_IDS, text, inner.name))
    return tuple(notes[-1:])


def _lengths(inner: Units, outer: Units) -> tuple[Ints, float] | None:
    """If the inner ids count upwards in each outer unit: how far in each, and the share of them that is skipped."""
    n_inner, n_outer = len(inner.ids), len(outer.ids)
    if np.bincount(inner.codes).max() < (1 - MOST_GAPS) * n_outer or (places := _counting(inner.ids)) is None:
        return None
    if (
        len(inner.codes) < (1 - MOST_GAPS) * n_outer * places[inner.codes].mean() / LONGEST
    ):  # too few rows to count so far
        return None
    pairs = pd.unique(outer.codes * n_inner + inner.codes)
    last = np.zeros(n_outer, int)
    np.maximum.at(last, pairs // n_inner, places[pairs % n_inner])
    gaps = 1 - len(pairs) / last.sum()
    return (last, gaps) if gaps < MOST_GAPS else None


def _stop_early(last: Ints, gaps: float) -> bool:
    ends = 1 - last.mean() / last.max()
    short = (last < last.max()).sum()
    return bool(ends > EARLY_STOPS * gaps and short > max(1, LEAST_SHORT * len(last)))


def _counting(ids: pd.Index) -> Ints | None:
    """The place of each id, from 1, if they are letters or numbers, perhaps after one word, as in P01."""
    if ids.dtype.kind in "iu":
        return (ids - ids.min() + 1).to_numpy(int)
    parts = [re.fullmatch(r"(\D*)(\d{1,9})|(|.*[\W\d_])([A-Za-z])", str(own)) for own in ids]
    matches = [part for part in parts if part]
    if len(matches) < len(parts) or len({(part[1], part[3]) for part in matches}) > 1:
        return None
    numbers = np.array([int(part[2]) if part[2] else ord(part[4]) for part in matches])
    return numbers - numbers.min() + 1
