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
# On a flat top the curvature vanishes, and nodes laid by it would be far too wide. So a pivot is at least:
LEAST_PIVOT = 0.4  # this share of the prior's precision
LEAST_SHARE = 0.2  # and this share of what it would be if the classes were known
MOST_STEPS = 60  # Newton's method needs a few; this ends a climb that does not settle
LONGEST_STEP = 1.5  # along any effect, in prior SDs: further out, the quadratic is not to be trusted


@subkernel
def _newton_step(precision: Lanes, slope: Lanes, least: Lanes) -> Lanes:
    """Overwrite both with a frame and the step. Returns the step's squared length in SDs.

    Pivots are kept above a part of those of the frame ``least``.
    """
    size = len(slope)
    length = filled(0.0)
    for a in range(size):
        for b in range(a + 1):
            entry = precision[a, b]
            for c in range(b):
                entry -= precision[a, c] * precision[b, c]
            if b < a:
                precision[a, b] = entry / precision[b, b]
            else:
                pivot = max(abs(entry), LEAST_PIVOT)
                precision[a, a] = sqrt(max(pivot, LEAST_SHARE * least[a, a] * least[a, a]))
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
    mode = np.zeros(dims, seed.dtype)
    frame = np.zeros((dims, dims), seed.dtype)
    classes = len(seed) - dims
    for a in range(dims):
        frame[a, a] = 1.0
    for f in range(1, len(integrand.pairs)):
        a = integrand.pairs[f, 0] - 1
        b = integrand.pairs[f, 1] - 1
        total = filled(0.0)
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
    dims = len(start)
    kind = start.dtype
    point = np.empty(dims + 1, kind)
    step = np.zeros(dims, kind)
    slope = np.empty(dims, kind)
    frame = np.zeros((dims, dims), kind)
    precision = np.zeros((dims, dims), kind)
    point[0] = 1.0
    for a in range(dims):
        point[1 + a] = start[a]
    best = filled(-np.inf)
    length = filled(0.0)
    going = best < 0  # true in every lane
    for _ in range(MOST_STEPS):
        height = expand(integrand, point, slope, precision)
        overshot = going & (height < best)
        onward = going & ~overshot
        best = where(onward, height, best)
        length = where(onward, _newton_step(precision, slope, sharp), length)
        shrink = filled(1.0)
        for a in range(dims):
            shrink = min(shrink, LONGEST_STEP / abs(slope[a]))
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
    dims = ends.shape[1]
    tried = seeds.shape[1] if survey else 1
    seed_lanes = WIDTH if integrand.dealt == NODES else 1  # how many seeds climb at once
    seed = np.empty((seeds.shape[2], WIDTH))
    mode = lanes(np.empty((dims, WIDTH)))
    frame = lanes(np.empty((dims, dims, WIDTH)))
    top = -np.inf
    first_height = stray = 0.0
    n_modes = 0
    for first in range(0, tried, seed_lanes):
        for position in range(WIDTH):
            for c in range(len(seed)):
                seed[c, position] = seeds[members[position], min(first + position % seed_lanes, tried - 1), c]
        start, sharp = _seed(integrand, lanes(seed), dims)
        found, curved, heights = _climb(integrand, start, sharp, tolerance)
        if not survey:
            return found, curved, heights, 0.0
        if first == 0:
            for b in range(dims):
                mode[b] = lane(found[b], 0)
                too_wide = narrow and lane(sharp[b, b], 0) > lane(curved[b, b], 0)
                source = sharp if too_wide else curved
                for a in range(b, dims):
                    frame[a, b] = lane(source[a, b], 0)
        for position in range(min(seed_lanes, tried - first)):
            for a in range(dims):
                ends[n_modes, a] = lane(found[a], position)
                ends[len(ends) - 1 - first - position, a] = lane(start[a], position)
            height = lane(heights, position)
            fresh = n_modes == 0 or height > top - DEPTH
            for other in range(n_modes):
                distance = 0.0
                for a in range(dims):
                    distance += along(ends[n_modes], ends[other], frame, a) ** 2
                fresh &= distance > 1  # within an SD, it is the same mode
            if fresh:
                if n_modes:
                    stray += np.exp(min(height - first_height, 0.0))
                else:
                    first_height = height
                top = max(top, height)
                n_modes += 1
    for spare in range(n_modes, tried):
        for a in range(dims):
            ends[spare, a] = ends[0, a]
    return mode, frame, filled(top), stray
