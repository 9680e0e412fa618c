"""Parameters as users see them: labelled functions of the optimiser's coordinates."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from nestwise.arrays import Floats


class Range(Enum):
    REAL = auto()
    VARIANCE = auto()
    PROPORTION = auto()


class Label(NamedTuple):
    block: str
    group: str | None = None
    latent_class: Any = None
    cluster_class: Any = None
    term: str | None = None
    range: Range = Range.REAL
    units: float = 0.0  # for a variance: how many units it is estimated from
    logit: bool = False  # whether it runs to infinity under separation
    singular: bool = False  # whether it belongs to effects that are perfectly correlated
    pair: tuple[tuple[str, Any], ...] = ()  # for a covariance: the term and the class, if any, of its two effects

    @property
    def key(self) -> tuple[Any, ...]:
        """What tells it from the other parameters: the columns that name a row of ``tidy()``."""
        return self.block, self.group, self.latent_class, self.cluster_class, self.term

    def __str__(self) -> str:
        nouns = {"fixed": "coefficient", "residual": "residual variance", "item": "probability"}
        noun = nouns.get(self.block, self.block.replace("_", " "))
        noun = "covariance" if noun == "variance" and self.range is Range.REAL else noun
        parts = {"of": self.term, "at the level of": self.group, "in class": self.latent_class}
        parts["in cluster class"] = self.cluster_class
        return " ".join([f"the {noun}", *(f"{word} {value}" for word, value in parts.items() if value is not None)])


@dataclass
class Parameters:
    """Collects parameters at a batch of points. The first point is always the estimate."""

    labels: list[Label] = field(default_factory=list)
    columns: list[Floats] = field(default_factory=list)

    def add(self, block: str, values: Floats, **label: Any) -> None:
        self.labels.append(Label(block, **label))
        self.columns.append(values)

    def add_covariance(
        self,
        root: Floats,
        terms: Sequence[str],
        free: Floats,
        units: float,
        classes: Sequence[Any] = (),
        **label: Any,
    ) -> None:
        """Variances, then the covariances that ``free`` marks, from a batch of roots of the matrix.

        ``classes`` gives the class of each effect that has one. A covariance names it as in ``time[2]``.
        """
        names, matrix, tied = [], root @ root.mT, _tied(root[0])
        effects = list(zip_longest(terms, classes))
        for a, (term, own) in enumerate(effects):
            where = label if own is None else label | {"latent_class": own}
            self.add(
                "variance", matrix[:, a, a], term=term, range=Range.VARIANCE, units=units, singular=tied[a], **where
            )
            names.append(term if own is None else f"{term}[{own}]")
        for a, b in zip(*np.nonzero(np.tril(free, -1).T), strict=True):
            self.add(
                "variance",
                matrix[:, a, b],
                term=f"{names[a]},{names[b]}",
                singular=tied[a] or tied[b],
                pair=(effects[a], effects[b]),
                **label,
            )

    @property
    def values(self) -> Floats:
        return np.array(self.columns).T


def _tied(root: Floats) -> list[bool]:
    """The effects that have some variance, and yet are exact combinations of the others."""
    lengths = np.sqrt((root**2).sum(axis=1))
    tied = lengths > 0
    if tied.sum() < 2:
        return [False] * len(root)
    axes, spreads, _ = np.linalg.svd(root[tied] / lengths[tied, None])
    tied[lengths > 0] = (axes[:, spreads < 1e-13] ** 2).sum(axis=1) > 1e-20
    return tied.tolist()
