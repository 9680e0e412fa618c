"""Random draws for the samplers, in the type of a given number or array: floats or vectors."""

from math import log, sqrt

import numpy as np

from nestwise.engine.numerics.compiled import subkernel
from nestwise.engine.numerics.simd.lanes import lanes, numbers, view
from nestwise.engine.numerics.simd.vectors import WIDTH, Lanes, width, with_lane


@subkernel
def normal(rng: np.random.Generator, like: Lanes) -> Lanes:
    for position in range(width(like)):
        like = with_lane(like, position, rng.standard_normal())
    return like


@subkernel
def gamma(rng: np.random.Generator, like: Lanes, shape: float) -> Lanes:
    for position in range(width(like)):
        like = with_lane(like, position, rng.standard_gamma(shape))
    return like


@subkernel
def normals(rng: np.random.Generator, like: Lanes) -> Lanes:
    """Standard normal draws in the shape of an array. Marsaglia's polar method makes them a vector at a time."""
    groups = -(-numbers(like).size // (2 * WIDTH))  # pairs of vectors
    out = np.empty(like.size + 2 * WIDTH, like.dtype)
    points = view(numbers(out), 0, (2, groups * WIDTH))  # in the unit disc
    kept = 0
    while kept < groups * WIDTH:
        x, y = 2 * rng.random() - 1, 2 * rng.random() - 1
        points[0, kept] = x
        points[1, kept] = y
        kept += (x * x + y * y > 0) & (x * x + y * y < 1)
    pairs = lanes(view(points, 0, (2, groups, WIDTH)))
    for g in range(groups):
        square = pairs[0, g] * pairs[0, g] + pairs[1, g] * pairs[1, g]
        factor = sqrt(-2 * log(square) / square)
        pairs[0, g] *= factor
        pairs[1, g] *= factor
    return view(out, 0, like.shape)
