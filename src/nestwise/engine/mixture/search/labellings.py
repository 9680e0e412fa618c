"""Constraints on single classes end their exchangeability, so each way to number a solution's classes is a start."""

from itertools import permutations, product
from math import perm
from typing import NamedTuple

import numpy as np

from nestwise.arrays import Floats, Ints
from nestwise.engine.mixture.search.settings import SETTINGS
from nestwise.engine.mixture.search.starts import WITHOUT_CLASSES, Starter


class Named(NamedTuple):
    """The classes that constraints single out, in the engine's order."""

    classes: tuple[int, ...] = ()
    cluster_classes: tuple[int, ...] = ()


NONE_NAMED = Named()


def labellings(starter: Starter, solutions: Floats, named: Named, most: int) -> Floats:
    """Starts from solutions without the constraints. Of too many, those nearest to the constraints are kept."""
    model = starter.model
    membership = model.membership
    orders = _orders(membership.classes, named.classes, starter.rng)
    cluster_orders = _orders(membership.cluster_classes, named.cluster_classes, starter.rng)
    pairs = list(product(orders, cluster_orders))[1 : SETTINGS.most_labellings]
    starts = [solutions]
    for theta in solutions[: max(1, most // len(pairs))] if pairs else ():
        posterior = model.posterior(theta)
        shares = starter.by_pattern(posterior.classes)
        for first in range(0, len(pairs), most):
            own, of_clusters = zip(*pairs[first : first + most], strict=True)
            divided = starter.divided(shares[np.array(own)], posterior.cluster_classes[np.array(of_clusters)])
            starts.append(starter.inherit(divided, model.layout.split(theta[None]), WITHOUT_CLASSES))
    points = starter.off_zero(np.vstack(starts))
    if len(points) <= most:
        return points
    return points[np.argsort(np.linalg.norm(model.projected(points) - points, axis=1))[:most]]


def _orders(classes: int, named: tuple[int, ...], rng: np.random.Generator) -> list[Ints]:
    """For each place, the class that takes it. The first order changes nothing."""
    if perm(classes, len(named)) > SETTINGS.most_labellings:
        return [np.arange(classes), *(rng.permutation(classes) for _ in range(SETTINGS.most_labellings))]
    others = [k for k in range(classes) if k not in named]
    orders = []
    for chosen in permutations([*named, *others], len(named)):
        order = np.empty(classes, int)
        order[list(named)] = chosen
        order[others] = [k for k in range(classes) if k not in chosen]
        orders.append(order)
    return orders
