"""The means of a variable in its clusters."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nestwise.arrays import Floats, Ints
from nestwise.data.frame import Columns
from nestwise.data.ids import identify, recognise

ROUNDING = 1e-13  # means that differ by less than this share of the largest value are equal


@dataclass(frozen=True, eq=False)
class ClusterMeans:
    group: tuple[str, ...]
    ids: pd.Index
    means: Floats

    @classmethod
    def of(cls, values: Floats, columns: Columns, group: tuple[str, ...]) -> tuple["ClusterMeans", Ints]:
        """Of values by row, under the rows' weights. Also gives each row's cluster."""
        cluster, ids = identify(columns, group)
        return cls(group, ids, _means(values, cluster, columns.weights())), cluster

    def overriding(self, other: "ClusterMeans", columns: Columns, cluster: Ints) -> Floats:
        """For the rows that ``other`` was taken over: these means in the clusters that have one, and else its own."""
        if self.ids.equals(other.ids):
            return self.means[cluster]
        known = recognise(columns, self.group, self.ids)
        return np.where(known >= 0, self.means[known], other.means[cluster])


def _means(values: Floats, cluster: Ints, weights: Floats) -> Floats:
    """What is constant, within clusters or between them, stays so exactly. Rounding would pass for a predictor."""
    origins = np.empty(cluster.max() + 1)
    origins[cluster] = values
    means = origins + np.bincount(cluster, weights * (values - origins[cluster])) / np.bincount(cluster, weights)
    if np.ptp(means) <= ROUNDING * np.abs(values).max():
        means[:] = means[0]
    return means
