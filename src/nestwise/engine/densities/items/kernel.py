"""The categorical items' log probabilities and their derivatives, with a lane for each start."""

from math import log

import numpy as np

from nestwise.arrays import Floats, Ints
from nestwise.engine.mixture.measurement import CURVATURE, GRADIENT
from nestwise.engine.numerics.compiled import kernel
from nestwise.engine.numerics.simd.lanes import lanes, numbers
from nestwise.engine.numerics.simd.vectors import filled

TINY = 1e-100  # added to a probability, so that a zero has a finite log


@kernel
def log_probabilities(theta: Floats, edges: Ints, classes: int) -> Floats:
    """(groups, classes, categories), in lanes. The amplitudes are the first parameters."""
    amplitudes = lanes(theta)
    groups = len(theta)
    size = edges[-1]
    logs = np.empty((groups, classes, size), amplitudes.dtype)
    for g in range(groups):
        for k in range(classes):
            for item in range(len(edges) - 1):
                total = filled(0.0)
                for c in range(edges[item], edges[item + 1]):
                    logs[g, k, c] = amplitudes[g, k * size + c] * amplitudes[g, k * size + c]
                    total += logs[g, k, c]
                for c in range(edges[item], edges[item + 1]):
                    logs[g, k, c] = log(logs[g, k, c] / total + TINY)
    return numbers(logs)


@kernel
def add_derivatives(theta: Floats, edges: Ints, given_counts: Floats, out: Floats) -> None:
    """By the amplitudes, from the weight of each class in each category."""
    amplitudes = lanes(theta)
    counts = lanes(given_counts)
    sums = lanes(out)
    groups, classes, size = counts.shape
    for g in range(groups):
        for k in range(classes):
            for item in range(len(edges) - 1):
                count = filled(0.0)
                squares = filled(0.0)
                for c in range(edges[item], edges[item + 1]):
                    count += counts[g, k, c]
                    squares += amplitudes[g, k * size + c] * amplitudes[g, k * size + c]
                rate = count / squares
                for c in range(edges[item], edges[item + 1]):
                    amplitude = amplitudes[g, k * size + c]
                    own = counts[g, k, c] / (amplitude * amplitude + TINY)
                    sums[g, GRADIENT, k * size + c] += 2 * amplitude * (own - rate)
                    sums[g, CURVATURE, k * size + c] += 2 * (own + rate)
