"""Where a mixture's likelihood has no maximum, because a variance can shrink to zero."""

import numpy as np

from nestwise.arrays import Bools, Floats
from nestwise.engine.mixture.likelihood import Mixture
from nestwise.engine.mixture.measurement import FLOOR


def collapsed(model: Mixture, theta: Floats, ended: Bools | bool = True) -> Bools:
    """Whether a class's variance has shrunk onto a few persons, or onto tied values."""
    found = np.zeros(len(theta), bool)
    spread = model.layout.split(theta).get("spread", np.empty((len(theta), 0, 0)))
    variance = FLOOR + spread**2
    narrow = variance < 0.02 * variance.max(axis=1, keepdims=True, initial=0)
    at_floor = variance < 3 * FLOOR
    suspects = np.flatnonzero((narrow.any(axis=(1, 2)) & ended) | at_floor.any(axis=(1, 2)))
    if len(suspects):
        few = model.class_sizes(theta[suspects]) < 10
        wider = theta[suspects]
        model.layout.split(wider)["spread"][at_floor[suspects]] = np.sqrt(30 * FLOOR)
        unbounded = model.evaluate(model.projected(wider)).value < model.evaluate(theta[suspects]).value - 1
        found[suspects] = unbounded | (narrow[suspects].any(axis=2) & few).any(axis=1)
    return found
