"""The search for a mixture's highest maximum.

Simpler models are fitted first, lightly, and half of the starts extend their solutions. If the starts
that run to the end disagree, the surface has many peaks, and further rounds rearrange the best solution.
"""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from nestwise.arrays import Floats
from nestwise.engine.mixture.likelihood import Mixture
from nestwise.engine.mixture.search.finish import finish
from nestwise.engine.mixture.search.race import Race, race
from nestwise.engine.mixture.search.starts import Starter, duplicated
from nestwise.engine.optimise.optimum import CollapseError, Optimum
from nestwise.engine.quadrature.adaptive import LATTICE

PILOT = 12_000  # with more patterns than this, the starts race on a sample
MORE_ROUNDS = 3
MOST_COLLAPSES = 8  # of the best maxima, before the search gives up
FEW = 1500  # persons


@dataclass(frozen=True)
class Search:
    """What the search did."""

    starts: int = 1
    finished: int = 1  # starts that were run to convergence
    recurrences: int = 1  # how many of those reached the maximum that is reported
    collapsed: int = 0
    spare: bool = False  # a class fits only noise, which has many peaks
    integration_error: float = 0.0
    peaks: int = 1  # distinct maxima that came close to the best

    @classmethod
    def of(cls, found: Race) -> "Search":
        return cls(found.starts, len(found.values), found.recurrences, found.collapsed, found.spare, peaks=found.peaks)

    @property
    def doubtful(self) -> bool:
        """Whether so few starts agree that a higher maximum may well exist."""
        return self.starts > 1 and self.recurrences < min(max(3, self.finished / 3), max(self.finished, 2), 10)


def default_starts(model: Mixture) -> int:
    """Fewer where a start needs quadrature, except among few persons, a handful of whom can make a peak."""
    extra = model.membership.classes + model.membership.cluster_classes - 3
    full = 30 + 20 * extra
    fewer = 12 + 8 * extra if model.measurement.effects else 20 + 12 * extra if model.effects else full
    return int(np.clip(fewer * FEW / len(model.people.weights), fewer, full))


def maximise(
    model: Mixture, rng: np.random.Generator, starts: int | None = None, given: Floats | None = None
) -> tuple[Mixture, Optimum, Search]:
    """The best maximum from so many automatic starts, or from the given ones."""
    model = model.at_fineness(0)
    if given is None and model.membership.classes * model.membership.cluster_classes == 1:
        given = Starter(model, rng).fresh(1)
    if given is not None and len(given) == 1:
        return _best_of(model, given, None)
    if given is not None:
        found = race(model, given, len(given))
        return _best_of(model, found.maxima, found)
    small = sum(shard.size for shard in model.shards) <= PILOT
    pilot = model if small else replace(model, people=model.people.thinned(PILOT * 2 // 3, rng)).at_fineness(0)
    found = _explore(pilot, rng, starts or default_starts(model), final=True, rounds=0 if starts else MORE_ROUNDS)
    maxima = found.maxima if small or len(found.maxima) < 2 else race(model, found.maxima[:6], 2).maxima
    return _best_of(model, maxima, found)


def _best_of(model: Mixture, maxima: Floats, found: Race | None) -> tuple[Mixture, Optimum, Search]:
    """The first of the maxima that does not collapse when it is finished. ``found`` is the race that gave them."""
    search = Search() if found is None else Search.of(found)
    for position, theta in enumerate(maxima[:MOST_COLLAPSES]):
        try:
            fine, optimum, error = finish(model, theta)
        except CollapseError:
            search = replace(search, collapsed=search.collapsed + 1)
            continue
        rivals = maxima[position + 1 : position + 3]
        if len(rivals) and fine.rule and (fine.rule.fineness >= LATTICE).any():
            # Where posteriors are irregular, the race's coarse nodes may have ranked the maxima wrongly.
            again = race(fine, rivals, 1, 0.01)
            with suppress(CollapseError):
                if again.best > optimum.value + again.same:
                    other = finish(model, again.theta[0])
                    if other[1].value > optimum.value:
                        theta, (fine, optimum, error) = again.theta[0], other
        if found and (theta != maxima[0]).any():
            search = replace(search, recurrences=found.recurrences_near(theta))
        return fine, optimum, replace(search, integration_error=error)
    raise CollapseError


def _simpler(model: Mixture) -> Mixture | None:
    membership = model.membership
    if membership.effects:
        return replace(model, membership=replace(membership, effects=0))
    if membership.cluster_classes > 1:
        return replace(model, membership=replace(membership, cluster_classes=membership.cluster_classes - 1))
    if membership.classes > 1 and (fewer := model.measurement.fewer_classes()):
        return replace(model, measurement=fewer, membership=replace(membership, classes=membership.classes - 1))
    return None


def _explore(model: Mixture, rng: np.random.Generator, n: int, final: bool, rounds: int = 0) -> Race:
    """Race n starts, after the simpler models. A ``final`` race is run more closely, for up to ``rounds`` more."""
    starter, simpler = Starter(model, rng), _simpler(model)
    if not simpler and model.membership.classes == 1:
        return race(model, starter.fresh(1), 1, 0.3)
    below = None
    if simpler and n > 1:
        cheap = model.effects and not simpler.effects
        below = _explore(simpler, rng, n if cheap else max(6, n // 3), final=False)
    if simpler and below and simpler.membership.classes > 1:
        starts = np.vstack([starter.beyond(simpler, below.maxima[:3], n // 2), starter.fresh(n - n // 2)])
    else:
        starts = starter.fresh(n)
    finishers, tolerance = (max(4, n // 5), 1e-5) if final else (3, 1e-2)
    found = race(model, starts, finishers, tolerance)
    if simpler and below and found:
        found = _set_beside(found, model, below, simpler)
    leaders = min(len(found.values), finishers + 1)
    if found.recurrences >= max(3, 0.8 * leaders) and not found.spare:
        return found
    for _ in range(rounds):  # with longer heats, since a peak that is hard to find is often slow to climb
        best = found.best
        near = starter.around(found.theta[0], n // 2) if found else starts[:0]
        found += race(model, np.vstack([near, starter.fresh(n - len(near))]), finishers, tolerance, steps=20)
        if found.best < best + found.same and not Search.of(found).doubtful:
            break
    return _set_beside(found, model, below, simpler) if rounds and simpler and below and found else found


def _set_beside(found: Race, model: Mixture, below: Race, simpler: Mixture) -> Race:
    """Judge whether the added class is spare, and see to it that the likelihood does not fall."""
    same = duplicated(model, simpler, below.theta[0])[None]
    value = model.evaluate(same).value if model.prior else below.values[:1]  # the prior changes with the classes
    added = model.free(found.theta[0]).sum() - simpler.free(below.theta[0]).sum()
    spare = found.best - value[0] < 2 + 1.5 * added and not model.membership.effects
    inherited = below.spare and model.membership.classes == simpler.membership.classes
    found = replace(found, spare=bool(spare or inherited))
    return found + Race(same, value, found.same, 0, 0) if found.best < value[0] else found
