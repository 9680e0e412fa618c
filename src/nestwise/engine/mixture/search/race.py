"""Starts race each other: after every few steps the hindmost are dropped, and the leaders run to convergence."""

from dataclasses import dataclass, replace

import numpy as np

from nestwise import progress
from nestwise.arrays import Floats
from nestwise.engine.mixture.likelihood import COARSE_NOISE, Mixture
from nestwise.engine.mixture.search.collapse import collapsed
from nestwise.engine.mixture.search.settings import SETTINGS
from nestwise.engine.optimise.ascent import Ascent
from nestwise.engine.quadrature.adaptive import LATTICE

SAME = 0.005  # log-likelihoods closer than this count as one maximum
CLOSE = 10.0


@dataclass(frozen=True)
class Race:
    theta: Floats  # of the starts that were run to the end, best first
    values: Floats
    same: float  # values closer than this are one maximum
    starts: int
    collapsed: int
    spare: bool = False  # whether some class adds no more to the likelihood than chance would

    @property
    def best(self) -> float:
        return float(self.values.max(initial=-np.inf))

    @property
    def recurrences(self) -> int:
        return int((self.values > self.best - self.same).sum())

    def too_few(self, recurrences: int) -> bool:
        """Whether so few starts agree that a higher maximum may well exist."""
        finished = len(self.values)
        expected = min(max(SETTINGS.least_agreeing, finished / 3), SETTINGS.enough_agreeing)
        return self.starts > 1 and recurrences < min(expected, max(finished, 2))

    @property
    def doubtful(self) -> bool:
        return self.too_few(self.recurrences)

    def recurrences_near(self, theta: Floats) -> int:
        """How many starts reached the maximum that lies nearest to a point."""
        value = self.values[((self.theta - theta) ** 2).sum(axis=1).argmin()]
        return int((np.abs(self.values - value) < self.same).sum())

    @property
    def maxima(self) -> Floats:
        """The distinct ones, best first."""
        return self.theta[np.diff(self.values, prepend=np.inf) < -self.same]

    @property
    def peaks(self) -> int:
        """How many distinct maxima lie close to the best."""
        return int((np.diff(self.values[self.values > self.best - CLOSE], prepend=np.inf) < -4 * self.same).sum())

    def __bool__(self) -> bool:
        """Whether any start came to a sound end."""
        return len(self.values) > 0

    def __add__(self, other: "Race") -> "Race":
        theta, values = np.vstack([self.theta, other.theta]), np.append(self.values, other.values)
        order = np.argsort(-values, kind="stable")
        starts, collapsed = self.starts + other.starts, self.collapsed + other.collapsed
        return replace(self, theta=theta[order], values=values[order], starts=starts, collapsed=collapsed)


def race(model: Mixture, starts: Floats, finishers: int, tolerance: float = 1e-5, steps: int = 8) -> Race:
    """Half of the starts are dropped after every so many ``steps``, until ``finishers`` are left."""
    noise = COARSE_NOISE * bool(model.effects)
    ascent = Ascent(model.evaluate, model.projected(starts), noise)
    alive, sound = np.arange(len(starts)), np.ones(len(starts), bool)
    for heat in range(30):
        ascent.run(steps if heat < 4 else 16, max(tolerance, ascent.noise / 100), alive)
        sound[alive] = ~collapsed(model, ascent.theta[alive], ascent.finished[alive])
        ranked = np.argsort(-np.where(sound, ascent.value, -np.inf), kind="stable")
        ranked = ranked[(sound & np.isfinite(ascent.value))[ranked]]
        quota = len(starts) >> (heat + 1)
        # Some places are kept for starts that are still climbing, which may be bound for a higher peak.
        alive = np.union1d(ranked[: max(finishers, quota)], ranked[~ascent.finished[ranked]][: quota // 2])
        progress.step(f"Searching {model.membership.classes} classes: {len(alive)} of {len(starts)} starts left")
        if ascent.finished[alive].all() or (heat > 12 and ascent.finished[ranked[0]]):
            break
        if noise and heat in (0, 2) and len(ranked):
            ascent.noise = _noise_at(model, ascent.theta[ranked[:1]])
    sound[alive] &= ~collapsed(model, ascent.theta[alive])  # one that is still climbing may be on its way there
    ended = ranked[(ascent.finished[ranked] | np.isin(ranked, alive)) & sound[ranked]]
    theta, values = ascent.theta[ended], ascent.value[ended]
    if ascent.noise > noise and len(ended):  # the rule has led the starts to their peaks, but cannot rank them
        values = (model.at_fineness(LATTICE) if model.effects < 3 else model.finer()).evaluate(theta).value
    order = np.argsort(-values, kind="stable")
    same = max(SAME, noise, ascent.noise / 4, 10 * tolerance)
    return Race(theta[order], values[order], same, len(starts), int((~sound).sum()))


def _noise_at(model: Mixture, theta: Floats) -> float:
    """How far the rule may put values off their gradients. Its error adds up over the clusters."""
    error = abs((model.finer().cluster_values(theta) - model.cluster_values(theta)).sum())
    return max(COARSE_NOISE, min(error / 4, COARSE_NOISE * model.people.n_clusters / 5))
