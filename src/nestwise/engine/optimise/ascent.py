"""Quasi-Newton ascent from many starts at once.

Each start runs its own limited-memory BFGS with its own line search, and one call of the objective
serves them all. The objective also returns a rough diagonal curvature. For mixtures that is the
complete-data information, so the first steps resemble EM and later ones accelerate it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nestwise.arrays import Floats, Ints
from nestwise.engine.numerics.compiled import kernel, subkernel

MEMORY = 24
RUNNING, ARRIVED, STALLED = 0, 1, 2
VALUE, STEP, SLOPE, BOOST = range(4)
STATUS, PAIRS, REFUSALS = range(3)


class Evaluation(NamedTuple):
    value: Floats  # (starts,)
    gradient: Floats  # (starts, parameters)
    curvature: Floats  # (starts, parameters); infinite for a parameter that is held fixed


Objective = Callable[[Floats], Evaluation]


class Ascent:
    """The state of every start.

    ``noise`` is how far values may disagree with gradients. With ``lockstep`` the objective always gets
    one point per start, so that each start may have data of its own.
    """

    def __init__(self, objective: Objective, starts: Floats, noise: float = 0.0, lockstep: bool = False) -> None:
        self.objective, self.noise, self.lockstep = objective, noise, lockstep
        self.theta = np.array(starts, dtype=float, order="C")
        n, size = self.theta.shape
        self._vectors = np.zeros((n, 3, size))  # gradient, inverse curvature, direction
        self._pairs = np.empty((n, MEMORY, 2 * size + 1))  # a step, the change of gradient it made, and their product
        self._numbers = np.tile([-np.inf, 0.0, 0.0, 1.0], (n, 1))
        self._counts = np.zeros((n, 3), dtype=np.int64)
        self._trial = self.theta.copy()

    @property
    def value(self) -> Floats:
        return self._numbers[:, VALUE]

    @property
    def finished(self) -> Floats:
        return self._counts[:, STATUS] != RUNNING

    def resume(self, objective: Objective, starts: Floats, noise: float) -> None:
        """Go on from nearby points, on a nearly equal objective, with what has been learnt of the curvature."""
        self.objective, self.noise, self._trial[:] = objective, noise, starts
        self._numbers[:], self._counts[:, STATUS] = [-np.inf, 0.0, 0.0, 1.0], RUNNING

    def run(self, steps: int, tolerance: float, among: Ints | None = None) -> "Ascent":
        """Climb until the predicted gain is under ``tolerance``, for at most ``steps`` evaluations."""
        active = np.arange(len(self.theta)) if among is None else among
        status = self._counts[:, STATUS]
        status[(status == ARRIVED) & (self._numbers[:, SLOPE] > tolerance)] = RUNNING
        for _ in range(steps):
            active = active[status[active] == RUNNING]
            if not len(active):
                break
            if self.lockstep:
                value, gradient, curvature = (part[active] for part in self.objective(self._trial))
            else:
                value, gradient, curvature = map(np.ascontiguousarray, self.objective(self._trial[active]))
            state = self.theta, self._trial, self._vectors, self._pairs, self._numbers, self._counts
            _advance(active, value, gradient, curvature, *state, tolerance, self.noise)
        return self


@subkernel
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@subkernel
def _aim(vectors: Floats, pairs: Floats, stored: int, shares: Floats) -> None:
    """Set the direction to the BFGS inverse Hessian times the gradient."""
    gradient, inverse, direction = vectors[0], vectors[1], vectors[2]
    size, used = np.uint64(len(gradient)), min(stored, MEMORY)
    for i in range(size):
        direction[i] = gradient[i]
    for back in range(used):
        slot, total = (stored - 1 - back) % MEMORY, 0.0
        for i in range(size):
            total += pairs[slot, i] * direction[i]
        shares[back] = share = total / pairs[slot, -1]
        for i in range(size):
            direction[i] -= share * pairs[slot, size + i]
    scale = 1.0
    if used:
        slot, length = (stored - 1) % MEMORY, 0.0
        for i in range(size):
            length += pairs[slot, size + i] ** 2 * inverse[i]
        scale = min(pairs[slot, -1] / length, 10.0)
    for i in range(size):
        direction[i] *= scale * inverse[i]
    for back in range(used - 1, -1, -1):
        slot, total = (stored - 1 - back) % MEMORY, 0.0
        for i in range(size):
            total += pairs[slot, size + i] * direction[i]
        share = shares[back] - total / pairs[slot, -1]
        for i in range(size):
            direction[i] += share * pairs[slot, i]


@kernel
def _advance(
    active: Ints,
    values: Floats,
    gradients: Floats,
    curvatures: Floats,
    theta: Floats,
    trial: Floats,
    vectors: Floats,
    pairs: Floats,
    numbers: Floats,
    counts: Ints,
    tolerance: float,
    noise: float,
) -> None:
    """Accept or refuse each active start's trial point, and choose its next one."""
    size, shares = theta.shape[1], np.empty(MEMORY)
    for row in range(len(active)):
        s = active[row]
        gradient, inverse, direction = vectors[s, 0], vectors[s, 1], vectors[s, 2]
        step, slope = numbers[s, STEP], numbers[s, SLOPE]
        gain, slope_there = values[row] - numbers[s, VALUE], _dot(gradients[row], direction)
        finite = abs(values[row]) + abs(slope_there) < np.inf
        # Within the noise of the values, the slopes at both ends decide.
        level = gain >= -noise - 1e-13 * abs(values[row]) and slope_there > -0.8 * slope
        if finite and (gain >= 1e-4 * step * slope or level):
            if step > 0 and slope - slope_there > 1e-6 * slope:
                pair = pairs[s, counts[s, PAIRS] % MEMORY]
                for i in range(size):
                    pair[i], pair[size + i] = step * direction[i], (gradient[i] - gradients[row, i]) * (inverse[i] > 0)
                pair[-1] = _dot(pair[:size], pair[size:])
                counts[s, PAIRS] += 1
                numbers[s, BOOST] = 1.0
            elif step > 0:  # the slope grew: stride out
                numbers[s, BOOST] = min(3 * numbers[s, BOOST], 1e4)
            for i in range(size):
                theta[s, i], gradient[i], inverse[i] = trial[s, i], gradients[row, i], 1 / curvatures[row, i]
            numbers[s, VALUE], counts[s, REFUSALS] = values[row], 0
        elif step == 0 or (counts[s, REFUSALS] >= 8 and counts[s, PAIRS] == 0):
            counts[s, STATUS] = STALLED
            continue
        elif counts[s, REFUSALS] >= 8:
            counts[s, PAIRS], counts[s, REFUSALS], numbers[s, BOOST] = 0, 0, 1.0
        else:
            peak = 0.5 * step * slope / (step * slope - gain) if finite else 0.0
            counts[s, REFUSALS] += 1
            step *= min(max(peak, 0.1), 0.5)
        if counts[s, REFUSALS] == 0:
            _aim(vectors[s], pairs[s], counts[s, PAIRS], shares)
            numbers[s, SLOPE], step = _dot(gradient, direction), numbers[s, BOOST]
            for i in range(size):
                step = min(step, max(1.0, 0.5 * abs(theta[s, i])) / abs(direction[i]))
            if not numbers[s, SLOPE] > tolerance:
                counts[s, STATUS] = ARRIVED
        numbers[s, STEP] = step
        for i in range(size):
            trial[s, i] = theta[s, i] + step * direction[i]
