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
    def of(cls, values: Floats, columns: Columns, group: tuple[str, ...]) -> tuple["ClusterMeans", Floats]:
        """Of values by row, under the rows' weights. Also gives each row its cluster's mean."""
        cluster, ids = identify(columns, group)
        means = _means(values, cluster, columns.weights())
        return cls(group, ids, means), means[cluster]

    def where_known(self, columns: Columns, otherwise: Floats) -> Floats:
        """For other rows: these means, in the clusters that are among these."""
        cluster = recognise(columns, self.group, self.ids)
        return np.where(cluster >= 0, self.means[cluster], otherwise)


def _means(values: Floats, cluster: Ints, weights: Floats) -> Floats:
    """What is constant, within clusters or between them, stays so exactly. Rounding would pass for a predictor."""
    origins = np.empty(cluster.max() + 1)
    origins[cluster] = values
    means = origins + np.bincount(cluster, weights * (values - origins[cluster])) / np.bincount(cluster, weights)
    if np.ptp(means) <= ROUNDING * np.abs(values).max():
        means[:] = means[0]
    return means
