"""Repeated measures as a stack: each person's rows, padded with zeros to a common length.

W holds the columns of Z, and whatever the clusters' columns U add to their span: usually nothing.
"""

from dataclasses import dataclass

import numpy as np

from nestwise.arrays import Floats, Ints
from nestwise.engine.linear.absorption import Absorbed
from nestwise.engine.numerics.lazy import lazy
from nestwise.engine.numerics.stacks import inner

STRIP = 32  # persons in a vector: several of the processor's, which spreads the cost of the short loops


@dataclass(frozen=True)
class Waves:
    random: Floats  # (1, rows, columns of W, persons)
    fixed: Floats  # (columns of X and then y, rows, persons)
    within: Floats  # (rows, persons) y less the one-class fit's cluster effects, for starts
    group: Ints  # (rows, persons) whose residual variance applies
    counts: Floats  # (groups, persons) how many rows were observed

    keys = None

    @classmethod
    def of(cls, columns: Floats, n_random: int, person: Ints, group: Ints) -> "Waves":
        """From columns [W, X, y, within] (columns, rows) whose rows are sorted by person."""
        n = person[-1] + 1
        n_groups = group.max() + 1
        counts = np.bincount(group * n + person, minlength=n_groups * n).reshape(n_groups, n)
        if counts.max() > len(columns):
            columns, person, group = _compressed(columns, person, group, counts)
        row = np.arange(len(person)) - np.searchsorted(person, np.arange(n))[person]  # within the person
        padded = np.zeros((len(columns), row.max() + 1, n))
        padded[:, row, person] = columns
        groups = np.zeros(padded.shape[1:], int)
        groups[row, person] = group
        random = np.ascontiguousarray(padded[:n_random].swapaxes(0, 1))[None]
        return cls(random, padded[n_random:-1], padded[-1], groups, counts.astype(float))

    @property
    def width(self) -> int:
        return 2 * (self.random.shape[2] + 1) ** 2 + 10

    def take(self, persons: Ints) -> "Waves":
        parts = self.random, self.fixed, self.within, self.group, self.counts
        return Waves(*(part.take(persons, axis=-1) for part in parts))

    @property
    def size(self) -> int:
        return self.group.shape[1]

    @lazy
    def strips(self) -> tuple[Floats, Floats, Floats]:
        """The persons in lanes: [W, X, y] (strips, rows, columns), which group each row is in, and the counts."""
        rows = np.concatenate([self.random[0], self.fixed.swapaxes(0, 1)], axis=1)
        members = self.group[:, None] == np.arange(len(self.counts))[:, None]
        return _in_strips(rows), _in_strips(members), _in_strips(self.counts)

    def one_class(self, root: Floats) -> tuple[Floats, Floats, Floats]:
        """X'V⁻¹X (persons, p, p), X'V⁻¹y (persons, p) and the mean squared misfit, given the cluster's effects."""
        z = np.ascontiguousarray(self.random[:, :, : len(root)])
        rest = np.ascontiguousarray(np.concatenate([self.fixed[:-1], self.within[None]]).swapaxes(0, 1))[None]
        explained = Absorbed(inner(z, z), inner(z, rest), root[None]).explained
        form = (inner(rest, rest) - inner(explained, explained))[0].transpose(2, 0, 1)
        return form[:, :-1, :-1], form[:, :-1, -1], np.maximum(form[:, -1, -1], 0) / self.counts.sum(axis=0)


def _in_strips(values: Floats) -> Floats:
    """From (..., persons) to (strips, ..., STRIP). Persons without rows fill the last."""
    *others, n = values.shape
    strips = -(-n // STRIP)
    padded = np.zeros((*others, strips * STRIP))
    padded[..., :n] = values
    return np.moveaxis(padded.reshape(*others, strips, STRIP), -2, 0).copy()


def _compressed(columns: Floats, person: Ints, group: Ints, counts: Ints) -> tuple[Floats, Ints, Ints]:
    """Replace long series by the few rows of their QR factor, which has the same cross-products."""
    order = np.lexsort((group, person))
    columns = columns[:, order]
    person = person[order]
    group = group[order]
    length = counts[group, person]
    kept = np.ones(len(person), bool)
    for size in np.unique(length[length > len(columns)]):
        rows = np.flatnonzero(length == size).reshape(-1, size)
        factors = np.linalg.qr(columns.T[rows], mode="r")  # (series, columns, columns)
        columns[:, rows[:, : len(columns)]] = np.transpose(factors, (2, 0, 1))
        kept[rows[:, len(columns) :]] = False
    return columns[:, kept], person[kept], group[kept]
