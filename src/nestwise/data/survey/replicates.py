"""Replicate weights, as factors on each person's full-sample weight."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nestwise.arrays import Floats, Ints
from nestwise.data.sample import Sample
from nestwise.data.survey.description import NO_SURVEY, Survey
from nestwise.errors import InputError, count

METHODS = {
    "fay": "Fay's balanced repeated replication",
    "brr": "balanced repeated replication",
    "jk1": "the delete-one jackknife",
    "jk2": "the paired jackknife, one replicate a zone",
    "jk2-full": "the paired jackknife, two replicates a zone",
}

MOVED = 0.55  # a replicate moves a person whose factor is this share of the usual move away from 1
UNMOVED = 0.05  # a smaller move comes from adjusting the weights anew, and not from resampling
ROUNDING = 0.02  # how far from its base rounding may put the centre of a person's replicates
MISPLACED = 0.002  # the share of the total weight that may lie further off
FEWEST_TO_CHECK = 4  # fewer replicates have no clear centre


class Zones(NamedTuple):
    zone: Ints  # (persons,)
    half: Floats  # (persons,) 1 in the half that is doubled first
    number: int  # those without a usable row count too


@dataclass(frozen=True)
class Replication:
    sample: Sample
    overall: Floats  # (1, persons) the product of the weights in use

    @property
    def survey(self) -> Survey:
        return self.sample.survey or NO_SURVEY

    @property
    def method(self) -> str:
        return self.survey.replicate_method or "jk2-full"

    @property
    def _per_zone(self) -> int:
        return 2 if self.method == "jk2-full" else 1

    def __len__(self) -> int:
        if self.survey.jackknife_zone:
            return self._zones.number * self._per_zone
        return len(self.survey.replicate_weights or [])

    def __str__(self) -> str:
        factor = f" with factor {self.survey.fay}" if self.method == "fay" else ""
        return f"from {len(self)} replicates, by {METHODS[self.method]}{factor}; {self.df} df"

    @property
    def coefficient(self) -> float:
        """What the sum of squared deviations from the full-sample estimate is multiplied by."""
        n = len(self)
        fay = self.survey.fay
        by_method = {"fay": 1 / (n * (1 - fay) ** 2), "brr": 1 / n, "jk1": (n - 1) / n, "jk2": 1.0, "jk2-full": 0.5}
        return by_method[self.method]

    @cached_property
    def df(self) -> int:
        """The sampling units with members, less their strata. Replicate columns show that number as their rank."""
        if self.survey.jackknife_zone:
            return max(len(np.unique(self.unit)) - len(np.unique(self._zones.zone)), 1)
        moves = np.vstack([np.ones(self._moves.shape[1]), self._moves])
        rank = int(np.linalg.matrix_rank(moves @ moves.T, hermitian=True))
        paired = self.method in ("jk2", "jk2-full")
        return max(min(rank - 1, len(self) // self._per_zone if paired else len(self) - 1), 1)

    @cached_property
    def unit(self) -> Ints:
        """Each person's sampling unit: the members of one are moved alike by every replicate."""
        if self.survey.jackknife_zone:
            return 2 * self._zones.zone + self._zones.half.astype(int)
        patterns = np.ascontiguousarray(self._moves.T)
        return np.unique(patterns.view(f"V{len(self)}").ravel(), return_inverse=True)[1]

    @cached_property
    def _moves(self) -> Ints:
        """(replicates, persons): 1 where a replicate raises a person's weight, −1 where it lowers it, and else 0."""
        factors = self._weights / self._base
        changes = factors / factors.mean() - 1
        largest = np.abs(changes).max(axis=0)
        resampled = largest[largest > UNMOVED]
        least = MOVED * np.median(resampled) if len(resampled) else UNMOVED
        return (changes > least).astype(np.int8) - (changes < -least)

    def deviations(self, values: Floats) -> Floats:
        """D with D'D the covariance of the sum of weighted ``values`` (persons, any)."""
        changes = [(self.factors(which) - 1) @ values for which in self.batches()]
        return np.concatenate(changes) * self.coefficient**0.5

    def batches(self) -> list[Ints]:
        """The replicates' numbers, so many at a time that their weights take little memory."""
        step = max(1, 2**20 // len(self.sample.rows))
        return np.split(np.arange(len(self)), range(step, len(self), step))

    def factors(self, which: Ints) -> Floats:
        """(replicates, persons)."""
        if not self.survey.jackknife_zone:
            return self._weights[which] / self._base
        zones = self._zones
        zone, mirrored = np.divmod(which[:, None], self._per_zone)
        doubled = np.where(mirrored, 1 - zones.half, zones.half)
        return np.where(zones.zone == zone, 2 * doubled, 1.0)

    @cached_property
    def _zones(self) -> Zones:
        survey = self.survey
        sample = self.sample
        assert survey.jackknife_zone and survey.jackknife_half
        persons = sample.by_unit(sample.persons, [survey.jackknife_zone, survey.jackknife_half], "design column")
        half = persons.numbers(survey.jackknife_half)
        zone, zones = persons.categories(survey.jackknife_zone)
        if not np.isin(half, (0, 1)).all():
            raise InputError(f"The jackknife column {survey.jackknife_half!r} must hold 0 and 1.")
        return Zones(zone, half, max(sample.frame[survey.jackknife_zone].nunique(), len(zones)))

    @cached_property
    def _weights(self) -> Floats:
        names = self.survey.replicate_weights or []
        weights = np.concatenate([self.sample.weights(self.sample.repeated, name) for name in names])
        if len(faulty := np.flatnonzero(~(weights >= 0).all(axis=1))):
            raise InputError(
                f"The replicate weight {names[faulty[0]]!r} is missing or negative in some rows that are used."
            )
        return weights

    @cached_property
    def _base(self) -> Floats:
        """The weight that is replicated. Replicates must scatter around it, or every one is a different model."""
        name = self.survey.replicate_base
        base = self.sample.weights(self.sample.repeated, name) if name else self.overall
        if not (base > 0).all():
            raise InputError(f"replicate_base {name!r} must be positive in every row that is used.")
        if len(self) < FEWEST_TO_CHECK:
            return base
        gaps = _gaps(self._weights / base, self.method in ("fay", "brr"))
        if np.average(gaps, weights=base[0]) > MISPLACED:
            raise InputError(
                f"The replicate weights are not replicates of {name or 'the product of the weights in use'}: they "
                f"centre on another weight for {count(int((gaps > 0).sum()), 'person')}. Give the overall weight "
                "that they replicate as replicate_base, or as total_weight."
            )
        return base


def _gaps(factors: Floats, half_samples: bool) -> Floats:
    """How far each person's factors (replicates, persons) centre from everyone's, relatively; 0 if within noise.

    Whatever the method, one of three centres is the same for all persons: the mean, the median, or the point midway
    between the raised and the lowered factors. Adjusting each replicate for non-response blurs those two levels.
    """
    mean = factors.mean(axis=0)
    raised = factors > mean
    n_raised = raised.sum(axis=0)
    of_raised = (factors * raised).sum(axis=0)
    high = np.divide(of_raised, n_raised, out=mean.copy(), where=n_raised > 0)
    low = np.divide(
        mean * len(factors) - of_raised, len(factors) - n_raised, out=mean.copy(), where=~raised.all(axis=0)
    )
    median = np.median(factors, axis=0)
    centres = np.array([mean, median, (high + low) / 2])
    usual = np.median(centres, axis=1, keepdims=True)
    with np.errstate(divide="ignore", invalid="ignore"):  # half-samples can have a median of zero
        gaps = np.fmin.reduce(np.abs(centres / usual - 1))
        from_level = np.minimum(np.abs(factors - np.where(raised, high, low)), np.abs(factors - median))
        blur = np.nan_to_num(from_level.mean(axis=0) / mean)
    gaps = np.where(gaps > ROUNDING + blur, gaps, 0)
    if half_samples:  # their signs may have a constant column, which keeps a stratum's halves apart throughout
        swing = np.divide(high - low, mean, out=np.zeros_like(mean), where=mean > 0)
        gaps[swing < np.median(swing) / 2] = 0
    return gaps
