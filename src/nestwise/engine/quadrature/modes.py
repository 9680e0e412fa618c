"""The peaks of a cluster's posterior, and the frame in which nodes are laid around them.

A frame is the Cholesky factor of a precision matrix.
"""

from math import sqrt

import numpy as np

from nestwise.arrays import Floats, Ints
from nestwise.engine.numerics.compiled import subkernel
from nestwise.engine.numerics.simd.lanes import lanes
from nestwise.engine.numerics.simd.vectors import WIDTH, Lanes, anywhere, filled, lane, where
from nestwise.engine.quadrature.integrand import NODES, Integrand, expand

DEPTH = 15.0  # what lies further under the highest log density is ignored


@subkernel
def _newton_step(precision: Lanes, slope: Lanes, least: Lanes) -> Lanes:
    """Overwrite both with a frame and the step. Returns the step's squared length in SDs.

    Pivots are kept above a part of those of the frame ``least``. On a flat top the curvature vanishes,
    and nodes laid by it would be far too wide.
    """
    size, length = len(slope), filled(0.0)
    for a in range(size):
        for b in range(a + 1):
            entry = precision[a, b]
            for c in range(b):
                entry -= precision[a, c] * precision[b, c]
            if b < a:
                precision[a, b] = entry / precision[b, b]
            else:
                precision[a, a] = sqrt(max(max(abs(entry), 0.4), 0.2 * least[a, a] * least[a, a]))
        for b in range(a):
            slope[a] -= precision[a, b] * slope[b]
        slope[a] /= precision[a, a]
        length += slope[a] * slope[a]
    for a in range(size - 1, -1, -1):
        for b in range(a + 1, size):
            slope[a] -= precision[b, a] * slope[b]
        slope[a] /= precision[a, a]
    return length


@subkernel
def _seed(integrand: Integrand, seed: Lanes, dims: int) -> tuple[Lanes, Lanes]:
    """The peak and the frame that the posterior would have if the rows' classes were known to mix in a blend.

    A seed holds that blend, and then a push from the peak.
    """
    mode, frame, classes = np.zeros(dims, seed.dtype), np.zeros((dims, dims), seed.dtype), len(seed) - dims
    for a in range(dims):
        frame[a, a] = 1.0
    for f in range(1, len(integrand.pairs)):
        total, a, b = filled(0.0), integrand.pairs[f, 0] - 1, integrand.pairs[f, 1] - 1
        for k in range(classes):
            total += seed[k] * integrand.totals[k, f]
        if a < 0:
            mode[b] += total
        else:
            frame[b, a] -= total * (1 + (a == b))
    _newton_step(frame, mode, np.zeros((dims, dims), seed.dtype))
    for a in range(dims):
        mode[a] += seed[classes + a]
    return mode, frame


@subkernel
def _climb(integrand: Integrand, start: Lanes, sharp: Lanes, tolerance: float) -> tuple[Lanes, Lanes, Lanes]:
    """Newton's method from a seed whose frame is ``sharp``. Returns the mode, its frame and its height.

    A lane that has arrived stays, so that it does not depend on its neighbours.
    """
    dims, kind = len(start), start.dtype
    point, step, slope = np.empty(dims + 1, kind), np.zeros(dims, kind), np.empty(dims, kind)
    frame, precision = np.zeros((dims, dims), kind), np.zeros((dims, dims), kind)
    point[0] = 1.0
    for a in range(dims):
        point[1 + a] = start[a]
    best, length = filled(-np.inf), filled(0.0)
    going = best < 0
    for _ in range(60):
        height = expand(integrand, point, slope, precision)
        overshot = going & (height < best)
        onward, shrink = going & ~overshot, filled(1.0)
        best, length = where(onward, height, best), where(onward, _newton_step(precision, slope, sharp), length)
        for a in range(dims):
            shrink = min(shrink, 1.5 / abs(slope[a]))
        for a in range(dims):
            step[a] = where(onward, shrink * slope[a], step[a] * 0.5)
            point[1 + a] += where(onward, step[a], where(overshot, -step[a], 0.0))
            for b in range(a + 1):
                frame[a, b] = where(onward, precision[a, b], frame[a, b])
        going = overshot | (onward & (length > tolerance))
        if not anywhere(going):
            break
    return point[1:], frame, best + min(length, tolerance) / 2


@subkernel
def along(x: Floats, origin: Floats, frame: Lanes, a: int) -> float:
    """Coordinate a of x, in the SDs of the first lane's frame."""
    total = 0.0
    for b in range(a, len(x)):
        total += lane(frame[b, a], 0) * (x[b] - origin[b])
    return total


@subkernel
def peaks(
    integrand: Integrand, seeds: Floats, members: Ints, survey: bool, tolerance: float, narrow: bool, ends: Floats
) -> tuple[Lanes, Lanes, Lanes, float]:
    """The first seed's mode, its frame, the greatest height, and the density at other modes relative to that one.

    A ``survey``, of one cluster, tries all of its ``seeds`` (batch, seeds, any). The first rows of ``ends`` get the
    modes, and the last the seeds. A ``narrow`` frame is at least as fine as if the classes were known.
    """
    dims, tried = ends.shape[1], seeds.shape[1] if survey else 1
    abreast, seed = WIDTH if integrand.dealt == NODES else 1, np.empty((seeds.shape[2], WIDTH))
    mode, frame = lanes(np.empty((dims, WIDTH))), lanes(np.empty((dims, dims, WIDTH)))
    top, main, stray, n_modes = -np.inf, 0.0, 0.0, 0
    for first in range(0, tried, abreast):
        for position in range(WIDTH):
            for c in range(len(seed)):
                seed[c, position] = seeds[members[position], min(first + position % abreast, tried - 1), c]
        start, sharp = _seed(integrand, lanes(seed), dims)
        found, curved, heights = _climb(integrand, start, sharp, tolerance)
        if not survey:
            return found, curved, heights, 0.0
        for b in range(dims if first == 0 else 0):
            mode[b] = lane(found[b], 0)
            source = sharp if narrow and lane(sharp[b, b], 0) > lane(curved[b, b], 0) else curved
            for a in range(b, dims):
                frame[a, b] = lane(source[a, b], 0)
        for position in range(min(abreast, tried - first)):
            for a in range(dims):
                ends[n_modes, a] = lane(found[a], position)
                ends[len(ends) - 1 - first - position, a] = lane(start[a], position)
            fresh = n_modes == 0 or lane(heights, position) > top - DEPTH
            for other in range(n_modes):
                distance = 0.0
                for a in range(dims):
                    distance += along(ends[n_modes], ends[other], frame, a) ** 2
                fresh &= distance > 1
            if fresh:
                main = main if n_modes else lane(heights, position)
                stray += np.exp(min(lane(heights, position) - main, 0.0)) if n_modes else 0.0
                top, n_modes = max(top, lane(heights, position)), n_modes + 1
    for spare in range(n_modes, tried):
        for a in range(dims):
            ends[spare, a] = ends[0, a]
    return mode, frame, filled(top), stray
