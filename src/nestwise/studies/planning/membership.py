"""The classes of new clusters and persons."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from scipy.special import softmax

from nestwise.arrays import Floats, Ints
from nestwise.data.formula.design import Design
from nestwise.data.sample import Sample
from nestwise.engine.quadrature.adaptive import grid
from nestwise.studies.planning.values import Values, distribution

NEVER = 1e-300  # the share of an empty class, so that it has a logit


@dataclass(frozen=True, eq=False)
class Membership:
    design: Design
    logits: Floats  # (cluster classes, classes, columns)
    cluster_design: Design
    cluster_logits: Floats  # (cluster classes, columns)
    reach: Floats  # (classes, draws) of a cluster's normal effects on the logits
    reference: int
    cluster_reference: int

    @classmethod
    def of(cls, classes: Any, values: Values) -> "Membership":
        """``classes`` is the structural part of a fitted mixture."""
        ks, ms = (range(1, len(labels) + 1) for labels in (classes.labels, classes.cluster_labels))
        design, cluster_design = classes.predictors.design, classes.cluster_predictors.design
        reference = classes.labels.reference
        reach = np.zeros((len(ks), 0))
        if classes.membership.effects:
            reach = values.reach(classes.cluster_name, ["membership"], len(ks))[:, 0]
            reach[reference] = 0
        if len(design.names) > 1:
            cells = product(ms, ks, design.names)
            logits = np.reshape([values.get("membership", t, k=k, m=m) for m, k, t in cells], (len(ms), len(ks), -1))
        else:
            block = "share_within" if len(ms) > 1 else "share"
            shares = np.array([[values.get(block, k=k, m=m, default=1) for k in ks] for m in ms])
            logits = _intercepts(distribution(shares, "shares of the classes"), reach)[..., None]
        if len(cluster_design.names) > 1:
            theirs = np.array([[values.get("cluster_membership", t, m=m) for t in cluster_design.names] for m in ms])
        else:
            shares = np.array([values.get("cluster_share", m=m, default=1) for m in ms])
            theirs = np.log(distribution(shares, "shares of the cluster classes") + NEVER)[:, None]
        return cls(design, logits, cluster_design, theirs, reach, reference + 1, classes.cluster_labels.reference + 1)

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of cluster classes and classes."""
        return self.logits.shape[:2]

    def draw(self, sample: Sample, rng: np.random.Generator) -> tuple[Ints, Ints, Ints]:
        """Each cluster's class; then each person's cluster class, and their class. All count from 0."""
        persons, top = sample.persons, sample.clusters
        own = sample.by_unit(persons, [], "predictor")
        theirs = sample.by_unit(top or persons, [], "predictor")
        cluster = np.repeat(np.arange(len(theirs)), np.diff(top.children(persons)) if top else 1)
        m = choose(softmax(self.cluster_design.matrix(theirs).T @ self.cluster_logits.T, axis=1), rng)
        effects = rng.standard_normal((len(theirs), self.reach.shape[1])) @ self.reach.T
        logits = np.einsum("nkc,cn->nk", self.logits[m[cluster]], self.design.matrix(own)) + effects[cluster]
        return m, m[cluster], choose(softmax(logits, axis=1), rng)


def choose(probabilities: Floats, rng: np.random.Generator) -> Ints:
    """One column for each row."""
    return (probabilities[:, :-1].cumsum(axis=1) <= rng.random(len(probabilities))[:, None]).sum(axis=1)


def _intercepts(shares: Floats, reach: Floats) -> Floats:
    """The logits that give these shares (cluster classes, classes), averaged over the normal effects."""
    logits = target = np.log(shares + NEVER)
    if reach.any():
        nodes, weights = grid(*[15 if reach.shape[1] < 2 else 5] * reach.shape[1])
        for _ in range(200):
            logits = logits + target - np.log(weights @ softmax(logits[:, None] + nodes @ reach.T, axis=2) + NEVER)
    return logits
