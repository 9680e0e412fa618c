"""The residual options of ``lmm`` and ``growth``, applied to a sample."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from nestwise.arrays import Floats, Ints
from nestwise.data.frame import plain
from nestwise.data.groupings import Grouping
from nestwise.data.learnt import recall
from nestwise.data.sample import Sample
from nestwise.engine.linear.correlations import Autoregressive, Correlation, Spacing, Unstructured
from nestwise.engine.linear.residuals import Whitening
from nestwise.engine.numerics.codes import distinct
from nestwise.errors import InputError, count, some
from nestwise.inference.model import Freedom
from nestwise.notes import Code, Note
from nestwise.parameters.blocks import Block
from nestwise.parameters.names import Label, Range
from nestwise.parameters.residuals import Correlations, Decay

CorrelationKind = Literal["ar1", "unstructured"]

BLOCK = "residual_correlation"
MOST_GROUPS = 60
MOST_TIMES = 20  # of unstructured correlations, which then number 190
SAME_TIME = 1e-9  # relative to the range of the times; a smaller difference is rounding
NEAR_UNIT = 3  # a median lag within this factor of the unit of time leaves rho easy to read
NO_CORRELATION = 0.01  # at the median lag; a few close pairs can give so much where the others are negative
PERFECT = 1e-5  # a row with less of its variance left, given the earlier ones, is a copy of them


def residual_columns(by: str | None, kind: CorrelationKind | None, time: str | None) -> list[str]:
    """The columns that the options name."""
    if kind and not time:
        raise InputError(f"residual_correlation={kind!r} needs time=, the column that says when each row was measured.")
    return [name for name in (by, time) if name]


@dataclass(frozen=True, eq=False)
class ResidualGroups:
    """The rows that share a residual variance."""

    column: str | None
    of_rows: Ints
    names: tuple[str | None, ...]

    @classmethod
    def of(cls, sample: Sample, column: str | None) -> "ResidualGroups":
        if column is None:
            return cls(None, np.zeros(len(sample.rows), int), (None,))
        codes, values = sample.columns.categories(column)
        if len(values) > MOST_GROUPS:
            raise InputError(
                f"residual_by={column!r} has {len(values):,} values, and the limit is {MOST_GROUPS}. Give a column of "
                "groups, or one that numbers the waves, not the exact times."
            )
        if len(values) == 1:
            raise InputError(f"residual_by={column!r} has one value, so it would have no effect. Leave it out.")
        return cls(column, codes, _names(values))

    def labels(self, latent_class: Any = None, share: float = 1.0) -> list[Label]:
        return [
            Label("residual", None, latent_class, None, name, Range.VARIANCE, rows * share)
            for name, rows in zip(self.names, np.bincount(self.of_rows), strict=True)
        ]

    @property
    def indicators(self) -> Floats:
        return _indicators(self.of_rows)

    def sentences(self) -> list[str]:
        return [f"The residual variance differed by {self.column}."] if self.column else []


@dataclass(frozen=True, eq=False)
class SerialCorrelation:
    """How the residuals of one person are correlated over time."""

    persons: Grouping
    column: str
    times: Any  # (rows,) numbers, or codes
    engine: Correlation

    @staticmethod
    def of(sample: Sample, kind: CorrelationKind | None, column: str | None) -> "SerialCorrelation | None":
        """The persons are the lowest units."""
        if not kind or not column:
            return None
        persons = sample.groupings[0]
        if not persons.single:
            raise InputError(
                f"Residuals are correlated within the grouping that has the most units, and here that is "
                f"{persons.name}, of which a row has several. Name the persons as person=."
            )
        if len(persons) == len(sample.rows):
            raise InputError(
                f"Every {persons.name!r} has one row, so no residuals can be correlated. Check that the data have a "
                "row per measurement, or leave residual_correlation out."
            )
        return (_Autoregressive if kind == "ar1" else _Unstructured).prepare(sample, column)

    def block(self, places: Ints) -> Block:
        raise NotImplementedError

    def freedoms(self, groups: ResidualGroups) -> list[Freedom]:
        raise NotImplementedError

    @property
    def description(self) -> str:
        raise NotImplementedError

    def sentences(self) -> list[str]:
        return [f"The residuals' correlations were {self.description}."]

    def notes(self, psi: Floats) -> list[Note]:
        return []

    def learnt(self) -> dict[Any, Any]:
        return {}

    def correlated(self, psi: Floats, noise: Floats) -> Floats:
        """Standard normal noise, given these correlations."""
        return Whitening(self.engine, psi[None], np.zeros(len(noise), int), np.ones((1, 1))).coloured(noise)

    def require_regular(self, psi: Floats) -> None:
        """Refuse a fit that has run to a singular matrix."""
        if not np.abs(self.engine.table(psi[None])[0]).max() < PERFECT**-0.5:
            raise InputError(
                "Some residuals are perfectly correlated, and there the likelihood has no maximum. Check that no value "
                f"of {self.column!r} repeats the outcomes of another, and that enough persons have them all; or use a "
                "simpler residual_correlation."
            )

    def require_equal_weights(self, weights: Floats) -> None:
        """The rows' weights (sets, rows), given their persons'."""
        if not all(map(self.persons.is_constant, weights if weights.strides[1] else ())):
            name = self.persons.name
            raise InputError(
                f"Correlated residuals are weighted a whole {name} at a time, but the weights or their replicates "
                f"differ between the rows of one {name}. Give one weight per {name}, as in "
                f"cluster_weight={{{name!r}: ...}}, or leave residual_correlation out."
            )


@dataclass(frozen=True, eq=False)
class _Autoregressive(SerialCorrelation):
    engine: Autoregressive

    @classmethod
    def prepare(cls, sample: Sample, column: str) -> SerialCorrelation:
        persons = sample.groupings[0]
        times = sample.columns.numbers(column)
        _require_distinct(sample, column, times)
        engine = Autoregressive.of(persons.of_rows, times, recall(sample.frame, Spacing))
        return cls(persons, column, times, engine)

    def learnt(self) -> dict[Any, Any]:
        return {Spacing: Spacing(self.engine.step, self.engine.in_waves)}

    @property
    def _shown_lag(self) -> float | None:
        """The time between waves, or else a round lag near the median; none where rho says as much."""
        step = self.engine.step
        if self.engine.in_waves:
            return None if (lag := float(f"{step:.5g}")) == 1 else lag
        return None if 1 / NEAR_UNIT < step < NEAR_UNIT else float(f"{step:.1g}")

    def block(self, places: Ints) -> Block:
        step = self.engine.step
        label = Label(BLOCK, range=Range.CORRELATION if self.engine.in_waves else Range.DECAY)
        labels = [label._replace(term="rho", step=step)]
        if lag := self._shown_lag:
            labels.append(label._replace(term=f"lag {lag:.12g}", step=step / lag, derived=True))
        return Decay(labels, places, self.engine)

    def freedoms(self, groups: ResidualGroups) -> list[Freedom]:
        clock = np.array([np.ones(len(self.times)), (self.times - self.times.mean()) / self.times.std()])
        return [Freedom("autoregression", clock, self.persons)]

    @property
    def description(self) -> str:
        kind = "AR(1)" if self.engine.in_waves else "continuous-time AR(1)"
        return f"{kind} over {self.column}, within each {self.persons.name}"

    def notes(self, psi: Floats) -> list[Note]:
        r = self.engine.correlations(psi)[0]
        if not self.engine.in_waves and r < NO_CORRELATION:
            text = (
                "The residuals show next to no positive autocorrelation, and at uneven times rho cannot be negative. "
                "Leave residual_correlation out, or give the wave's number as time."
            )
        elif r < 0 and (lag := self._shown_lag):
            text = f"rho is negative: the correlation changes its sign with every {lag:g} of {self.column}."
        else:
            return []
        return [Note(Code.AUTOCORRELATION, text, self.column)]


@dataclass(frozen=True, eq=False)
class _Unstructured(SerialCorrelation):
    engine: Unstructured
    names: tuple[str, ...]

    @classmethod
    def prepare(cls, sample: Sample, column: str) -> SerialCorrelation:
        persons = sample.groupings[0]
        codes, values = sample.columns.categories(column)
        if len(values) > MOST_TIMES:
            raise InputError(
                f"time={column!r} has {len(values):,} values, and the limit for unstructured correlations is "
                f"{MOST_TIMES}. Give a column that names the visits, not the exact times, or use 'ar1'."
            )
        _require_distinct(sample, column, codes)
        found = cls(persons, column, codes, Unstructured.of(persons.of_rows, codes), _names(values))
        patterns = found.engine.patterns
        together = (patterns.T @ patterns)[found.engine.pairs]
        if apart := [f"{a} and {b}" for (a, b), seen in zip(found._pairs, together, strict=True) if not seen]:
            raise InputError(
                f"No {persons.name} has both of these values of {column!r}, so their correlation cannot be estimated: "
                f"{some(apart)}. Merge such times, or use residual_correlation='ar1'."
            )
        return found

    @cached_property
    def _pairs(self) -> list[tuple[str, str]]:
        return [(self.names[earlier], self.names[later]) for later, earlier in zip(*self.engine.pairs, strict=True)]

    def block(self, places: Ints) -> Block:
        labels = [Label(BLOCK, term=",".join(pair), range=Range.CORRELATION) for pair in self._pairs]
        return Correlations(labels, places, self.engine)

    def freedoms(self, groups: ResidualGroups) -> list[Freedom]:
        """It holds AR(1); and a person's random effects, if it can take up what they add to the variances."""
        person = self.persons
        times = _indicators(self.times)
        found = [Freedom("correlation", times, person), Freedom("autoregression", times, person, implied=True)]
        if distinct(self.times, groups.of_rows).max() == self.times.max():  # the time decides the group
            one_each = len(groups.names) == len(times)
            found.append(
                Freedom("covariance", times if one_each else np.ones((1, len(self.times))), person, implied=True)
            )
        return found

    @property
    def description(self) -> str:
        return f"unstructured over {len(self.names)} values of {self.column}, within each {self.persons.name}"


def _names(values: pd.Index) -> tuple[str, ...]:
    return tuple(str(plain(value)) for value in values)


def _indicators(codes: Ints) -> Floats:
    return np.eye(codes.max() + 1)[:, codes]


def _require_distinct(sample: Sample, column: str, times: Floats) -> None:
    persons = sample.groupings[0]
    person = persons.of_rows
    order = np.lexsort((times, person))
    repeats = (np.diff(person[order]) == 0) & (np.diff(times[order]) <= SAME_TIME * np.ptp(times))
    if repeats.any():
        ids = persons.ids[np.unique(person[order[1:][repeats]])]
        raise InputError(
            f"A value of {column!r} is repeated within {count(len(ids), 'value')} of {persons.name!r} ({some(ids)}), "
            f"and two residuals at one time would be perfectly correlated. Keep one row per {persons.name} and "
            f"{column}; or, if the rows are of different persons, name the column that tells them apart as person=."
        )
