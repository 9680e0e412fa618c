"""Newton's ascent, for objectives so costly that a good guess at the information pays."""

from collections.abc import Callable

import numpy as np

from nestwise.arrays import Floats

MOST_STEPS = 40  # what is left after these is for the quasi-Newton climb that verifies a maximum
MOST_HALVINGS = 8
ROUNDING = 1e-13  # the relative error of a value
RIDGE = 1e-10  # relative to the diagonal; keeps a step finite where the information is singular


def newton(
    objective: Callable[[Floats], tuple[float, Floats]],
    information: Callable[[Floats], Floats],
    theta: Floats,
    tolerance: float,
) -> tuple[Floats, float]:
    """The point reached, and its value. ``information`` is only asked for where the objective was last taken."""
    value, gradient = objective(theta)
    matrix = None
    for _ in range(MOST_STEPS if np.isfinite(value) else 0):
        if matrix is not None and gradient @ _step(matrix, gradient) < 2 * tolerance:
            break
        matrix = information(theta)
        step = _step(matrix, gradient)
        step /= max((np.abs(step) / np.maximum(np.abs(theta), 1)).max(), 1)
        for _ in range(MOST_HALVINGS):
            found = objective(theta + step)
            if found[0] >= value - ROUNDING * abs(value):
                break
            step /= 2
        else:
            break
        theta = theta + step
        value, gradient = found
    return theta, value if np.isfinite(value) else -np.inf


def _step(information: Floats, gradient: Floats) -> Floats:
    scale = 1 / np.sqrt(np.abs(information.diagonal()) + RIDGE)
    sizes, axes = np.linalg.eigh(np.nan_to_num(information * scale * scale[:, None]))
    return scale * (axes @ (axes.T @ (scale * gradient) / (np.abs(sizes) + RIDGE)))
