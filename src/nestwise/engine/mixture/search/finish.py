"""From a rough maximum of a mixture to a precise one, with nodes enough."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nestwise import progress
from nestwise.arrays import Bools, Floats, Ints
from nestwise.engine.mixture.likelihood import COARSE_NOISE, NOISE, Mixture
from nestwise.engine.mixture.search.collapse import collapsed
from nestwise.engine.optimise.ascent import Ascent, Evaluation
from nestwise.engine.optimise.optimum import CollapseError, Optimum, holding, verify
from nestwise.engine.optimise.surface import Surface
from nestwise.engine.quadrature.adaptive import LATTICE, SKIP, greatest_fineness

ACCURACY = 0.005  # of the quadrature, in the log-likelihood
PERSONS = 0.001  # and in a cluster's class sizes, per root of its size
RELATIVE = 5e-4  # and in each cluster's likelihood, for standard errors
ROUNDS = 5
FAR = 0.1  # this far from where a rule was checked, its errors may spoil second derivatives


class Finished(NamedTuple):
    model: Mixture  # with the rule that it needed
    optimum: Optimum
    error: float  # how much finer nodes would move the log-likelihood


def finish(model: Mixture, theta: Floats, held: Bools | None = None) -> Finished:
    """The maximum near theta. Constraints pass from the model to that maximum."""
    if not model.surface:
        return _finish(model, theta, held)
    near = model.surface.nearest(theta)

    def on_equations(surface: Surface) -> Finished:
        found = _finish(replace(model, surface=surface), surface.nearest(near) if surface else near, held)
        return Finished(replace(found.model, surface=None), found.optimum.on(surface), found.error)

    return model.surface.settle(on_equations, lambda found: found.optimum.theta, near)


def _finish(model: Mixture, theta: Floats, held: Bools | None) -> Finished:
    held = np.zeros(len(theta), bool) if held is None else held
    clusters, error = model.people.n_clusters, 0.0
    noise = NOISE * bool(model.effects) * np.clip(clusters / 200, 1, 5)  # the rule's errors add up
    ascent = Ascent(holding(model.evaluate, held), theta[None], COARSE_NOISE * bool(model.effects))
    if not model.exact:
        theta = ascent.run(60, 0.03).theta[0].copy()
        model, error = accurate_at(model, theta)
    tolerance = 1e-10 + noise / 1e4 * np.clip(clusters / 20, 1, 10)
    for rounds_left in range(ROUNDS, -1, -1):
        model, reached, moved, error = _settle(model, ascent, theta, held, noise, tolerance, error)
        reached = model.projected(reached[None])[0]
        if not model.surface:  # equations in the coordinates would not survive it
            model.measurement.balance(model.layout.split(reached[None]))
        progress.step("Computing standard errors")
        cheaper = None if (loose := model.for_errors()) is model else loose.evaluate
        optimum = verify(model.evaluate, reached, model.free(reached) & ~held, model.squared(), noise, cheaper)
        if model.exact or (optimum.converged and moved + np.abs(optimum.theta - reached).max() < 0.03):
            break
        theta = optimum.theta  # it has moved since the rule was checked, and may have climbed into the rule's errors
        finer, error = _refined(model, theta, slack=0.01 * optimum.converged)
        if finer is model and not optimum.converged and rounds_left == ROUNDS and model.effects < 4:
            finer = model.at_fineness(LATTICE)
        if finer is model:
            break
        if not rounds_left:  # the finer rule comes too late, so what it would change is error too
            error += abs(finer.evaluate(theta[None]).value[0] - optimum.value)
            break
        model = finer
    _require_sound(model, optimum.theta)
    return Finished(model, optimum, error)


def accurate_at(model: Mixture, theta: Floats) -> tuple[Mixture, float]:
    """The model with a rule that is accurate at theta, and how much finer nodes would move the log-likelihood."""
    return _refined(model.at_fineness(1 if model.effects < 4 else 0), theta) if model.effects else (model, 0.0)


def _require_sound(model: Mixture, theta: Floats) -> None:
    if collapsed(model, theta[None])[0]:
        raise CollapseError


def _settle(
    model: Mixture, ascent: Ascent, theta: Floats, held: Bools, noise: float, tolerance: float, error: float
) -> tuple[Mixture, Floats, float, float]:
    """Climb from theta, where the rule has that ``error``, and refine the rule whenever the climb ends far away.

    Returns the model, the point reached, how far that is from where the rule was last checked, and its error there.
    """
    for checks_left in range(ROUNDS, -1, -1):
        progress.step("Converging")
        start = _nearer(model, ascent, theta, held, tolerance) if _rough_helps(model) else theta
        ascent.resume(holding(model.evaluate, held), start[None], noise)
        reached = ascent.run(2000 if model.exact else 60, tolerance).theta[0].copy()  # Newton's steps will follow
        _require_sound(model, reached)
        moved = np.abs(reached - theta).max()
        if model.exact or moved < FAR or not checks_left:
            break
        finer, error = _refined(model, reached, slack=0.01)
        if finer is model:
            return model, reached, 0.0, error
        model, theta = finer, reached
    return model, reached, moved, error


def _rough_helps(model: Mixture) -> bool:
    """Whether the rule is dear, yet not so fine that the rough one would mislead."""
    if model.exact or model.effects <= 2:
        return False
    assert model.rule is not None
    return bool(model.rule.fineness.max() <= LATTICE + 1)


def _nearer(model: Mixture, ascent: Ascent, theta: Floats, held: Bools, tolerance: float) -> Floats:
    """Climb on the rough rule first, tilted to have the fine one's gradient at theta."""
    rough, here = model.rough(), model.evaluate(theta[None])
    tilt = (here.gradient - rough.evaluate(theta[None]).gradient)[0]

    def tilted(points: Floats) -> Evaluation:
        value, gradient, curvature = rough.evaluate(points)
        return Evaluation(value + (points - theta) @ tilt, gradient + tilt, curvature)

    ascent.resume(holding(tilted, held), theta[None], 10 * NOISE)
    reached = ascent.run(60, tolerance).theta.copy()
    near = np.abs(reached - theta).max() < 0.1
    return reached[0] if near or model.evaluate(reached).value[0] > here.value[0] else theta


def _refined(model: Mixture, theta: Floats, slack: float = 0.0) -> tuple[Mixture, float]:
    """Give more nodes to the clusters that need them, until finer ones hardly move the log-likelihood.

    An accurate rule is left as it is, unless more than the share ``slack`` of the clusters would change.
    """
    rule = model.rule
    assert rule is not None
    top, levels, weights = greatest_fineness(model.effects, rule.long), rule.fineness, model.people.cluster_weights
    clusters, sizes = np.arange(len(levels)), np.add.reduceat(model.people.weights, model.people.offsets[:-1])
    known = np.full((max(top, LATTICE + 1) + 1, len(levels), 2 + model.membership.classes), np.nan)

    def checks(at: Ints, thorough: bool = False) -> Floats:
        """Each cluster's, at its own level. None is integrated twice."""
        if (unknown := np.isnan(known[at, clusters, 0])).any():
            partial = replace(rule, fineness=np.where(unknown, at, SKIP), thorough=thorough)
            known[at[unknown], unknown] = model.checks(theta, partial)[unknown]
        return known[at, clusters]

    # Two Gauss–Hermite rules can agree and both miss a long tail or a far mode, which a lattice finds.
    least = LATTICE if model.membership.classes > 1 and model.effects < 4 else 0
    stray = checks(np.maximum(levels + 1, least), thorough=True)[:, 1]
    irregular = rule.irregular | _beyond_budget(stray * weights)[0]
    enough = levels if rule.enough is None else rule.enough
    while True:
        progress.step("Checking the integration")
        changes = checks(np.maximum(levels + 1, least)) - checks(levels)
        wanting, error = _beyond_budget(changes[:, 0])
        errors = np.abs(changes[:, 0]) / weights
        # Where a person's class turns sharply with the effects, the value can be right by chance and its slopes wrong.
        sharp = np.abs(changes[:, 2:]).max(axis=1) > PERSONS * np.sqrt(sizes)
        wanting = (wanting & (error > ACCURACY / 3)) | sharp
        irregular |= (errors > 0.02) & (levels > 0) & (model.effects < 4)
        slow = irregular | (errors > 0.001) & (levels > 1) & (model.effects < 4)
        raised = np.maximum(levels + (wanting & (levels + 1 < top)), LATTICE * slow)
        if (raised != levels).mean() <= slack * (error < ACCURACY / 2):
            return model, error
        enough = np.where(sharp | irregular | (errors > RELATIVE), raised, enough)
        levels, model = raised, replace(model, rule=replace(rule, fineness=raised, irregular=irregular, enough=enough))


def _beyond_budget(errors: Floats) -> tuple[Bools, float]:
    """The largest errors, without which the others add up to little; and what all of them add up to."""
    order, beyond = np.argsort(np.abs(errors)), np.zeros(len(errors), bool)
    size = np.maximum(np.abs(np.cumsum(errors[order])), np.sqrt(np.cumsum(errors[order] ** 2)))
    beyond[order] = np.maximum.accumulate(size) > ACCURACY / 8
    return beyond, float(size[-1])
