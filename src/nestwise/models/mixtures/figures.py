"""The figures of latent classes: their names with their sizes, and their mix in clusters."""

from typing import Any

import pandas as pd

from nestwise.options import checked
from nestwise.report.naming import class_name
from nestwise.report.plots import classes
from nestwise.report.plots.canvas import Plot


def sized_names(tidy: pd.DataFrame, clusters: bool = False) -> dict[Any, str]:
    """Each class's name with its share, as in ``Class 1 (62%)``."""
    block, key, noun = (
        ("cluster_share", "cluster_class", "Cluster class") if clusters else ("share", "latent_class", "Class")
    )
    rows = tidy[tidy["block"] == block]
    return {
        label: f"{class_name(label, noun)} ({share:.{int(not 0.01 < share < 0.99)}%})"
        for label, share in zip(rows[key], rows["estimate"], strict=True)
    }


@checked
def shares(fit: Any) -> Plot:
    """The share of each class of persons in each cluster class."""
    tidy = fit.tidy()
    clusters, persons = sized_names(tidy, clusters=True), sized_names(tidy)
    table = tidy[tidy["block"] == "share_within"].pivot(
        index="cluster_class", columns="latent_class", values="estimate"
    )
    table = table.loc[list(clusters), list(persons)]
    return classes.mix(pd.DataFrame(table.to_numpy(), list(clusters.values()), list(map(class_name, persons))))
